"""From values to memory: buffers, who owns them, and when they are freed."""

"""From Python arguments to a compiled program, and from its results back to Python."""

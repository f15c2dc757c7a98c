"""What differentiation needs to know of a function before it starts."""

"""The classical language: rules for the primitives of JAX, control flow and callbacks."""

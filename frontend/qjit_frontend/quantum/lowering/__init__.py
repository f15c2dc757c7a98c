"""From the primitives of a circuit to the `quantum` dialect."""

"""Python to jaxpr to MLIR on tensors. The only package that knows JAX and PennyLane."""

"""A JIT compiler with gradients for PennyLane and JAX programs."""

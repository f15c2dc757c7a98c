"""Jaxpr to MLIR: an engine that knows no primitive, and rules by subject."""

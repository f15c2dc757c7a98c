"""Dialects, analyses and passes, from MLIR on tensors to LLVM IR."""

"""What the passes know of the `quantum` dialect: its optimisations, derivatives and LLVM code."""

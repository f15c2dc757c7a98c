"""Forward mode, whole or split into a primal and a linear half."""

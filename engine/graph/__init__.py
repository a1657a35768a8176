"""Facts, their names, and the arrays that kernels walk."""

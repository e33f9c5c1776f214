"""Compiled kernels for tree ensembles. Importing a module here loads numba or treelite."""

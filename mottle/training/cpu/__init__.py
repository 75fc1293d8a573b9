"""The training step in Numba."""

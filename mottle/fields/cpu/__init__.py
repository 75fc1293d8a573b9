"""The Numba kernels of the hash grid and the ray marcher."""

"""The twins of the solver's CUDA kernels, in Numba. They are the reference, and what a CPU runs."""

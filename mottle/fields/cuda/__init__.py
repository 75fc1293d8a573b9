"""The CUDA kernels of the fields, and the functions that launch them."""

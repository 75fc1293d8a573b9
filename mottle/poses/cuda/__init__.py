"""The solver's kernels in CUDA."""

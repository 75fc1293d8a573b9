"""Compiles, caches and launches CUDA source. Knows nothing of splats."""

"""The rasterizer's stages in Numba."""

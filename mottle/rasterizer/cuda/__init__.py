"""The rasterizer's stages in CUDA."""

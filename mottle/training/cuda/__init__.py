"""The training step in CUDA."""

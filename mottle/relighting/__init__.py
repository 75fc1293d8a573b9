"""Shades Gaussians that have materials under new lights. It knows nothing of training."""

"""Fits Gaussians to a capture."""

"""Initialisation: the first Gaussians and the first exposures."""

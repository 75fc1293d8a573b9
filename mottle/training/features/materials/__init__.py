"""Fits materials and an unknown environment to the photos of a finished scene, whose shape stays as it is."""

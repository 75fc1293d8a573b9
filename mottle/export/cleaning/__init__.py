"""Finds what a scene is better without: floaters, and the surroundings of its subject."""

"""Levels of detail: a tree of leaves, each of which holds its part of a scene at several counts."""

"""Whole runs, their stages and their start."""

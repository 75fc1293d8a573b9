"""Scores on ordinary captures, on and off the camera's path."""

"""COLMAP's sparse models, in binary and in text."""

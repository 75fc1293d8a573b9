"""Colour management: every photo and frame becomes sRGB, through LittleCMS."""

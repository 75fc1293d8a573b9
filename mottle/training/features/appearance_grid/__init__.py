"""A bilateral grid for each photo, and the vignetting of each lens."""

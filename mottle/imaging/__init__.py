"""A picture as a sum of 2D Gaussians, after GaussianImage: fitting, rounding, its file and decoding."""

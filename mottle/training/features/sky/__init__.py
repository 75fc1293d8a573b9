"""The sky, learned apart from the Gaussians."""

"""Density control: which Gaussians go, and where new ones appear. `control` runs any `strategy`."""

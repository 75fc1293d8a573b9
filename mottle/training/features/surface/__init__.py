"""Training for geometry: the terms of `--surface` and `--depths`."""

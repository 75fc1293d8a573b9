"""Training a scene of which the device holds only a part at a time."""

"""Training a static scene a block at a time, so that the device holds only a part of it."""

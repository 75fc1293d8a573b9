"""What a device does before its first run: a self-test and a warm-up."""

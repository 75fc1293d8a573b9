"""Every scene file, read and written. `reading.py` tells a format by its content."""

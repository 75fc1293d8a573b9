"""PLY files: their tables, what their vertices mean, and the plain and compressed scene formats."""

"""One splat file format per module."""

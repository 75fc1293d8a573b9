"""From a trained scene to a file that is shared: edits, baking, and compression to a size."""

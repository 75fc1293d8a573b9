"""A capture on disk becomes views and seed points."""

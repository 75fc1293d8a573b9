"""A capture on disk becomes views and initial points."""

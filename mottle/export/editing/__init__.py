"""A run's one frame and one list of edits, which leave its trained scene as it is."""

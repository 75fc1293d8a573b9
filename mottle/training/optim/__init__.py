"""What the optimizer changes, and how fast: the parameters, their moments and the schedule."""

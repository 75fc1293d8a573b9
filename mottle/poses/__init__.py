"""Camera poses from photos or video alone. `solving.solve_poses` is the entry."""

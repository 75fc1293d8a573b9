"""What pycolmap does for the solver, in a process of its own. Only `child` and `problems` are for this one."""

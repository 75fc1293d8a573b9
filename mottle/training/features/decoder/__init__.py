"""Neural appearance: splatted features, and the small network that turns them into colour."""

"""Published methods that are built on the engine."""

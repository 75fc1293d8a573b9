"""Moving scenes."""

"""The training photos and cameras, as the step reads them."""

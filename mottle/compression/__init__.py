"""Makes a scene smaller: importance, pruning, fine-tuning and the encoder of `.mottle` files."""

"""The built-in features of training. Each is made of the same hooks as a user's own; see feature.py."""

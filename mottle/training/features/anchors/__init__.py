"""`--model anchors`; scene/anchors.py defines the model."""

"""The parts that the training step is made of: its stages, the features' hooks, the optimizer and the recorder."""

"""The folder of a training run: its record, its checkpoint and its logs."""

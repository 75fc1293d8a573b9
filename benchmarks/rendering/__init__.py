"""Drawing, and a training step, beside gsplat."""

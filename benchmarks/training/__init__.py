"""Training's features, optimizers and stages."""

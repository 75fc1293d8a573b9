"""The additive blend of 2D Gaussians: a pixel is the sum of colour times bell, in no order, hiding nothing."""

"""Moving scenes from one camera: static Gaussians, carried by a few hundred anchors."""

"""What a scene is: Gaussians, cameras, spherical harmonics, edits and PLY files."""

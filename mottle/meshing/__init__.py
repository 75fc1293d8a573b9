"""From a scene to triangles: depth maps, their fusion, cleaning and mesh files."""

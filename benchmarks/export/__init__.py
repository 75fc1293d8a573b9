"""Scene files, pages, levels of detail and meshes."""

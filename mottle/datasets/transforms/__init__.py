"""transforms.json, in the dialects of NeRF's Blender scenes, instant-ngp and nerfstudio."""

"""The names by which files are recognised before they are read. Imports no torch."""

SCENE_FILE = "scene.ply"  # in a run folder
SPLAT_IMAGE_MAGIC = b"\x89MOTIMG\n"  # a `.mimg` file, which holds a picture and not a scene

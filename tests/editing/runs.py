"""Run folders that no training has made."""

import math

from mottle import Camera
from mottle.files import owning
from mottle.formats.ply.vertices import write_ply
from mottle.training.run.folder import Run


def ring(count=8, distance=4.0, height=1.0, size=(48, 36)):
    """Level cameras around zero, in a world with +Z up."""
    turns = [2 * math.pi * index / count for index in range(count)]
    places = [(distance * math.cos(turn), distance * math.sin(turn), height) for turn in turns]
    return [Camera.look_at(each, (0, 0, 0), up=(0, 0, 1), width=size[0], height=size[1]) for each in places]


def write_run(folder, gaussians, cameras=None, capture=None):
    named = {f"{index}.png": camera for index, camera in enumerate(cameras or ring())}
    Run((capture or folder / "lost").resolve(), {"background": "black"}, named, []).write(folder)
    with owning(folder):
        write_ply(folder / "scene.ply", gaussians)
    return folder

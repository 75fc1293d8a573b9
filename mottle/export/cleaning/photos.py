"""The photos by which a clean-up judges a scene."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.datasets.capture import Capture, View
from mottle.datasets.photos import load_layers
from mottle.formats.scene_file import SceneFile
from mottle.scene.backgrounds import BACKGROUNDS
from mottle.scene.camera import Camera
from mottle.training.run.folder import Run

LONGEST_SIDE = 480  # pixels


class PosedPhoto(NamedTuple):
    camera: Camera
    color: Tensor  # [H, W, 3] from 0 to 1
    valid: Tensor  # [H, W] 1 where the photo counts, and else 0


@dataclass(frozen=True, eq=False)
class TrainingPhotos:
    views: Sequence[View]
    cameras: Sequence[Camera]  # of each view: as training left it, small, and in the frame of the scene
    background: tuple[float, float, float]

    @staticmethod
    def of(scene: SceneFile, capture: Capture, run: Run | None) -> "TrainingPhotos":
        """Those that `run` trained on. Without a run, all that the capture does not hold out."""
        if run is None:
            views = capture.split(None)[0]
            cameras = [view.camera for view in views]
        else:
            known = training_cameras(run)
            views = [view for view in capture.views if view.name in known]
            cameras = [known[view.name] for view in views]
        small = scene.cameras_in_file_frame(camera.limited_to(LONGEST_SIDE) for camera in cameras)
        return TrainingPhotos(
            views,
            small,
            BACKGROUNDS.get(run.settings.get("background", "") if run else "", BACKGROUNDS["black"]),
        )

    def spread(self, most: int) -> list[int]:
        """The numbers of at most so many views, evenly spaced."""
        return sorted({index * len(self.views) // most for index in range(most)})

    def read(self, most: int, device: torch.device) -> Iterator[PosedPhoto]:
        """Those that `spread` chooses."""
        chosen = self.spread(most)
        size = max(max(camera.width, camera.height) for camera in self.cameras)
        views = [self.views[index] for index in chosen]
        with closing(load_layers(views, max_size=size, background=self.background)) as layers:
            for index, (_, photo) in zip(chosen, layers, strict=True):
                color = torch.tensor(photo.color, device=device) / 255
                valid = (
                    torch.ones_like(color[..., 0]) if photo.keep is None else color.new_tensor(photo.keep > 0)
                )
                yield PosedPhoto(self.cameras[index].resized(color.shape[1], color.shape[0]), color, valid)


def training_cameras(run: Run) -> dict[str, Camera]:
    """By name, with their refined poses."""
    held_out = set(run.held_out)
    return {
        name: camera for name, camera in (run.cameras | run.refined_cameras).items() if name not in held_out
    }

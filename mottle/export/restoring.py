"""Finds again, from the capture, the location that a file for sharing has left out; see `location`."""

import math

import torch
from torch import Tensor

from mottle.datasets.capture import Capture
from mottle.datasets.photos import load_layers
from mottle.errors import InputError
from mottle.export.location import local_frame, mean_position, nearest_grid_point
from mottle.formats.scene_file import SceneFile, WithheldLocation
from mottle.scene.camera import Camera
from mottle.scene.harmonics import base_colors
from mottle.scene.similarity import Similarity, as_float64

_VIEWS, _PHOTO_SIZE = 16, 128
_ROUNDS = ((200, 256), (4000, 1))  # how many Gaussians judge, and how many grid points then remain
_FEWEST_CELLS, _MOST_CELLS = 6, 20  # searched on each side of the first guess
_CELLS_AT_ONCE = 256
_COLOR_TOLERANCE = 0.08  # the distance in RGB within which a Gaussian matches a pixel
_LEAST_AGREEMENT = 6.0  # standard deviations above chance


def restore_location(scene: SceneFile, capture: Capture) -> SceneFile:
    """A scene that `read_scene` read, with the location that its file left out, so that it lines up with `capture`.

    Any other scene is returned as it is.
    """
    if (withheld := scene.withheld_location) is None:
        return scene
    guess = mean_position([view.camera for view in capture.views])
    if withheld.cameras is not None:
        middle = guess
        for _ in range(3):  # the axes of a geocentric scene's local frame depend a little on its zero
            guess = middle - as_float64(withheld.cameras) @ local_frame(guess, withheld.geocentric).rotation
    zero = nearest_grid_point(guess, withheld.grid)
    if withheld.cameras is None or (zero - guess).norm() > 1e-3 * withheld.grid:  # not the export's cameras
        zero = _match_photos(scene, capture, withheld, zero)
    return scene.located(local_frame(zero, withheld.geocentric))


def _match_photos(scene: SceneFile, capture: Capture, withheld: WithheldLocation, guess: Tensor) -> Tensor:
    """The grid point at which the Gaussians' colours best match the pixels that they land on."""
    solid = scene.gaussians[scene.gaussians.opacities >= scene.gaussians.opacities.nanmedian()]
    rows = torch.randperm(len(solid), generator=torch.Generator().manual_seed(0))[: _ROUNDS[-1][0]]
    sample = solid[rows.to(solid.device)].to("cpu")
    local_from_file = (scene.file_from_capture or Similarity()).inverse()
    points = local_from_file(sample.centres().double() + as_float64(sample.origin))
    points = (points @ local_frame(guess, withheld.geocentric).rotation).float()  # from the grid point
    colors = base_colors(sample.sh).clamp(0, 1).float()

    views = capture.views[:: math.ceil(len(capture.views) / _VIEWS)]
    photos = [
        (camera.relative_to(guess.tolist()), torch.from_numpy(photo.color) / 255)
        for camera, photo in load_layers(views, max_size=_PHOTO_SIZE, background=(0.0, 0.0, 0.0))
    ]
    spread = max(float((as_float64(view.camera.position) - guess).abs().max()) for view in capture.views)
    cells = min(_FEWEST_CELLS + math.ceil(spread / withheld.grid), _MOST_CELLS)
    shifts = withheld.grid * torch.cartesian_prod(*[torch.arange(-cells, cells + 1.0)] * 3)
    for judges, remaining in _ROUNDS:
        parts = [
            _agreement(points[:judges], colors[:judges], some, photos)
            for some in shifts.split(_CELLS_AT_ONCE)
        ]
        agreements, best = torch.cat(parts).topk(remaining)
        shifts = shifts[best]
    if agreements[0] < _LEAST_AGREEMENT:
        raise InputError(
            f"The scene's file leaves out its location, and the photos of {capture.path} do not show where it "
            "belongs. Give the capture that it was trained on, or export it again with --keep-location."
        )
    return guess + shifts[0]


def _agreement(points: Tensor, colors: Tensor, shifts: Tensor, photos: list[tuple[Camera, Tensor]]) -> Tensor:
    """[S] for each shift of the points, how many standard deviations above chance their matches with pixels are.

    Chance is what other points' colours achieve there. A hidden point does as well as that, and so does no harm.
    """
    matches = torch.zeros(len(shifts), 2)
    own_and_other = torch.stack([colors, colors.roll(1, dims=0)], dim=1)
    for camera, image in photos:
        pose = camera.camera_from_world.float()
        x, y, z = (points @ pose[:3, :3].T + (shifts @ pose[:3, :3].T + pose[:3, 3])[:, None]).unbind(dim=2)
        u, v = camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy
        seen = (z > 0) & (u >= 0) & (u < camera.width) & (v >= 0) & (v < camera.height)
        shift, row = seen.nonzero(as_tuple=True)
        pixels = image[v[shift, row].long(), u[shift, row].long()]
        distances2 = (own_and_other[row] - pixels[:, None]).square().sum(dim=2)
        matches.index_add_(0, shift, (distances2 < _COLOR_TOLERANCE**2).float())
    own, other = matches.T
    return (own - other) / (own + other + 1).sqrt()

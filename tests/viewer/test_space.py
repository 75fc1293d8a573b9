import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle.scene.edits import transform, transform_camera
from mottle.scene.similarity import Similarity
from mottle.viewer.pictures import Style, draw
from mottle.viewer.space import ViewerSpace
from mottle.viewer.splats import BrowserSplats
from tests.viewer.subjects import alike, ring, subject

MOVES = [
    Similarity.from_euler((70, -20, 160)),
    Similarity.from_euler((0, 90, 0), scale=1e-4),
    Similarity.from_euler((10, 0, 0), (4e5, 5e6, 100), 300.0),
]


def first_picture(gaussians, cameras):
    space = ViewerSpace(gaussians, cameras)
    return draw(gaussians, space.camera_of(space.first_view), Style())


@pytest.mark.parametrize("move", MOVES)
def test_a_scene_opens_the_same_however_it_is_turned_scaled_or_placed(move):
    moved, cameras = transform(subject(), move), [transform_camera(camera, move) for camera in ring()]
    assert alike(first_picture(moved, cameras), draw(subject(), ring()[0], Style()), 50)
    there, here = (
        BrowserSplats.of(moved, ViewerSpace(moved, cameras)),
        BrowserSplats.of(subject(), ViewerSpace(subject(), ring())),
    )
    for column, expected in zip(there, here, strict=True):
        np.testing.assert_allclose(column, expected, atol=1e-4 * abs(expected).max())


def test_viewer_space_has_the_cameras_up_as_z_and_their_subject_at_zero():
    space = ViewerSpace(subject(), ring())
    for camera in ring():
        client_camera = space.client_camera_of(camera)
        assert client_camera.position[2] / math.hypot(*client_camera.position[:2]) == pytest.approx(1.5 / 4)
        np.testing.assert_allclose(client_camera.look_at(), 0, atol=1e-6)


def test_without_cameras_the_first_view_has_minus_y_up_and_holds_the_subject():
    space = ViewerSpace(subject())
    camera = space.camera_of(space.first_view)
    assert camera.camera_from_world[1, 1] > 0.9
    picture = first_picture(subject(), ())
    assert picture.any(axis=2).mean() > 0.1
    assert not picture[:, :100].any()


def test_splats_fit_half_precision_and_undrawable_ones_are_left_out():
    gaussians = subject(6)
    space = ViewerSpace(gaussians)
    gaussians = replace(
        gaussians, log_scales=torch.tensor([1e-4, 1e-2, 1e6, 1, 1, 1]).log()[:, None].repeat(1, 3)
    )
    gaussians.means[3], gaussians.rotations[4], gaussians.sh[5] = math.nan, 0, math.inf
    covariances = BrowserSplats.of(gaussians, space).covariances
    assert len(covariances) == 3
    np.testing.assert_allclose(covariances[:, 0, 0].astype(np.float16), covariances[:, 0, 0], rtol=0.01)

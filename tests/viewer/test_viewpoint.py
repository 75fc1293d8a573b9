import math
from dataclasses import replace

import pytest
import torch

from mottle.scene.edits import transform
from mottle.scene.framing import UP, estimate_frame
from mottle.scene.similarity import Similarity, as_float64
from mottle.viewer.viewpoint import viewing_frame
from tests.viewer.subjects import ring, subject


def place(*, ground=True):
    """Thins out with distance, as a trained scene does. A third of it lies flat, facing -Y."""
    gaussians = subject(3000)
    distances = gaussians.means.norm(dim=1, keepdim=True)
    gaussians = replace(gaussians, means=gaussians.means * (3 * distances).exp() / distances)
    if ground:
        gaussians.rotations[:1000] = torch.tensor([1.0, 0, 0, 0])
        gaussians.log_scales[:1000] = torch.tensor([0.1, 0.01, 0.1]).log()
    return gaussians


def degrees_between(a, b):
    return math.degrees(math.acos(min(1, as_float64(a) @ as_float64(b))))


def test_a_leaning_place_is_levelled_and_seen_from_within():
    lean = Similarity.from_euler((25, 0, 15), (4e5, 0, 0))
    leaning = transform(place(), lean)
    frame = viewing_frame(leaning)
    assert degrees_between(frame.up, lean.rotation @ as_float64(UP)) < 1
    assert frame.forward @ frame.up == pytest.approx(0, abs=1e-9)
    assert frame.radius < estimate_frame(leaning).radius / 2


@pytest.mark.parametrize(("ground", "degrees"), [(True, 5), (False, 25)])
def test_a_gentle_slope_or_no_ground_leaves_up_alone(ground, degrees):
    scene = transform(place(ground=ground), Similarity.from_euler((degrees, 0, 0)))
    assert viewing_frame(scene).up.tolist() == list(UP)


def test_a_given_up_wins():
    assert viewing_frame(place(), up=(0, 0, 2)).up.tolist() == [0, 0, 1]


@pytest.mark.parametrize(("scene", "cameras"), [(subject(3000), []), (place(), ring()), (subject()[:0], [])])
def test_an_object_or_a_scene_with_cameras_keeps_its_frame(scene, cameras):
    frame, plain = viewing_frame(scene, cameras), estimate_frame(scene, cameras)
    assert (frame.radius, frame.up.tolist()) == (plain.radius, plain.up.tolist())

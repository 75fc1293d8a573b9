"""What only one photo asks for, or none."""

import math
from dataclasses import replace

import pytest
import torch

from mottle import InputError, concatenate, psnr, render
from tests.training.ordinary.outdoors import (
    camera_at,
    photograph,
    trained,
    trainer_for,
    truth,
    write_outdoors,
)


def test_a_large_gaussian_under_the_ground_is_pruned_and_the_scene_stays(tmp_path):
    blot = truth()[:1].with_columns(
        {"means": torch.tensor([[0.0, 0, -1.5]]), "log_scales": torch.full((1, 3), math.log(0.3))}
    )
    scene = concatenate([truth(), blot]).with_columns({"blot": torch.eye(len(truth()) + 1)[-1]})
    capture, still = write_outdoors(tmp_path, torch.zeros_like), {"means": 0, "scales": 0, "opacities": 0}
    settings = {"learning_rates": still, "density": "classic", "dropout": "off"}
    assert trained(capture, scene, steps=20, **settings).gaussians.attributes["blot"].any()
    result, camera = trained(capture, scene, **settings).gaussians, camera_at(0.04)
    assert not result.attributes["blot"].any()
    assert psnr(render(result, camera).color, photograph(camera, torch.zeros_like)) > 30


def test_a_passer_by_leaves_no_ghost_when_transients_are_ignored(tmp_path):
    def with_passer_by(index, photo):
        photo[24:50, 42:54] += torch.tensor([-0.4, 0.5, 0.7]) * (index == 3)
        return photo

    capture, camera = write_outdoors(tmp_path, spoil=with_passer_by), camera_at(3 / 12)
    ghosts = [
        (
            render(trained(capture, steps=400, ignore_transients=flag).gaussians, camera).color
            - photograph(camera)
        )[26:48, 44:52, 2].mean()
        for flag in (False, True)
    ]
    assert ghosts[0] > 0.04 and abs(ghosts[1]) < ghosts[0] / 3


def test_transients_are_not_judged_without_points(tmp_path):
    capture = write_outdoors(tmp_path)
    with pytest.raises(InputError, match="the capture's points"):
        trainer_for(replace(capture, points=capture.points[:0]), ignore_transients=True)

"""What only one photo asks for, or none."""

import math

import torch

from mottle import concatenate, psnr, render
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


def test_a_run_that_is_resumed_with_fewer_steps_does_not_prune_by_weights_that_it_has_not_summed(tmp_path):
    capture, file = write_outdoors(tmp_path, torch.zeros_like), tmp_path / "checkpoint.npz"
    trainer = trainer_for(capture, steps=400)
    next(each for each in trainer.run() if each.step == 150)  # a densification has just cleared the weights
    trainer.write_checkpoint(file)
    assert len(trained(capture, file, steps=205).gaussians) == len(trainer.gaussians)

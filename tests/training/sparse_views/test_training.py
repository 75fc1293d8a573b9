"""`--views`: which photos it takes, what it initial points from, and what it exposures."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import torch

from mottle import Camera, InputError, read_capture
from mottle.cli.main import main
from mottle.datasets.capture import Capture, View
from mottle.datasets.few_views import spread_out
from mottle.datasets.photos import Photo
from mottle.training.data.photo_store import PhotoStore
from mottle.training.features.sparse_views import matching
from mottle.training.features.sparse_views.sweeping import stereo_depths, thumbnails
from mottle.training.init import stereo
from mottle.training.run.checkpoint import read_checkpoint, write_checkpoint
from mottle.training.settings import TrainSettings
from mottle.training.trainer import Trainer
from tests.training.captures import TINY, trained

FEW = {"views": 6, "steps": 30, "max_size": 32, "max_gaussians": 400}


def facing_a_wall(x, z=0.0):
    return Camera.look_at((x, 0, z), (x, 1, z), width=64, height=48)


def test_the_rule_takes_the_outermost_and_then_fills_the_widest_gap():
    assert spread_out([facing_a_wall(x) for x in (0, 1, 2, 5, 8, 10)], 4) == [5, 0, 3, 2]
    assert spread_out([facing_a_wall(1)] * 3, 3) == [0, 1, 2]
    turns = [
        Camera.look_at((0, 0, 0), (math.cos(a), math.sin(a), 0), width=8, height=8) for a in (0, 0.1, 0.9, 2)
    ]
    assert spread_out(turns, 3) == [3, 0, 2]


def test_held_out_views_stay_and_otherwise_the_rest_are_held_out():
    views = [View(f"{x}", Path(), facing_a_wall(x)) for x in range(9)]
    capture = Capture(Path("wall"), "", views, np.ones((200, 3)), np.ones((200, 3), "u1"), depth_range=(1, 2))

    def names(holdout):
        return [
            "".join(view.name for view in part) for part in capture.with_few_views(3, holdout).split(holdout)
        ]

    assert names(8) == ["147", "08"] and names(None) == ["048", "123567"]
    few = capture.with_few_views(3, 8)
    assert len(few.points) == 0 and few.depth_range is None
    with pytest.raises(InputError, match="7 photos to train on, fewer than --views 9"):
        capture.with_few_views(9, 8)


def test_dense_initial_lie_on_the_surfaces():
    """A wall at depth 4, and a board in front of it at depth 2.5."""
    cameras, photos = [facing_a_wall(*place) for place in ((-0.3, 0), (0.3, 0), (0, 0.3))], []
    waves = 7 * torch.randn(3, 12, generator=torch.Generator().manual_seed(0))
    for camera in cameras:
        rays = stereo.rays_through(camera, torch.arange(64 * 48))
        board, wall = (stereo.in_world(camera, depth * rays) for depth in (2.5, 4))
        points = board.where((board[:, [0, 2]].abs() < 0.5).all(dim=1, keepdim=True), wall)
        color = 128 + 120 * (points @ waves).sin().view(48, 64, 3, 4).mean(dim=-1)
        photos.append(Photo(color.byte().numpy(), None, None))
    store = PhotoStore(cameras, photos, torch.device("cpu"), 2**20)
    found = stereo_depths(thumbnails(cameras, store), store, torch.empty(0, 3))
    depths = 1 / torch.stack([matching.filled(each.inverse_depth, each.sure) for each in found])
    on_board, on_wall = (
        ((depths / depth - 1).abs() < 0.06).float().mean() for depth in (2.5, 4)
    )  # half a pixel
    assert on_board > 0.1 and on_board + on_wall > 0.9
    apart = [*cameras[:2], Camera.look_at((0, 0, 0), (0, -1, 0), width=64, height=48)]
    assert stereo_depths(thumbnails(apart, store), store, torch.empty(0, 3)) is None


def test_nothing_but_the_chosen_photos_reaches_the_scene_and_a_resumed_run_is_the_same(
    tiny_capture, tmp_path
):
    capture = read_capture(shutil.copytree(tiny_capture, tmp_path / "capture"))
    first = Trainer(capture, TrainSettings(**TINY | FEW))
    for progress in first.run():
        if progress.step == 20:
            write_checkpoint(tmp_path / "checkpoint.npz", first.checkpoint())
    assert len(first.views) == 6 and first.gaussians.sh_degree == 1
    assert not first.record().refined_cameras and not first.record().gains
    for view in set(capture.views) - set(first.views):
        view.path.unlink()
    altered = replace(capture, points=capture.points + 1, depth_range=(50, 60))
    for start in (None, read_checkpoint(tmp_path / "checkpoint.npz")):
        again = trained(altered, start=start, **FEW).gaussians
        assert all(map(torch.equal, first.gaussians.columns().values(), again.columns().values()))


def test_a_run_records_its_photos_and_eval_scores_the_same_views(tiny_capture, tmp_path, capsys):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (TINY | FEW | {"views": 3}).items()]
    main(["train", str(tiny_capture), "--out", str(tmp_path), "--holdout", "4", *flags])
    record, metrics = (json.loads((tmp_path / name).read_text()) for name in ("run.json", "metrics.json"))
    assert (len(record["cameras"]), len(record["held_out"])) == (7, 4)
    assert (record["settings"]["views"], record["view_rule"]) == (3, "farthest-point 1")
    capsys.readouterr()
    main(["eval", str(tmp_path), "--device", "cpu", "--json", "--lpips", "off"])
    assert json.loads(capsys.readouterr().out)["psnr"] == metrics["psnr"]


@pytest.mark.parametrize("choice", ["auto", "off"])
def test_the_poses_of_opaque_photos_are_refined_unless_that_is_turned_off(tiny_capture, tmp_path, choice):
    capture = read_capture(shutil.copytree(tiny_capture, tmp_path / "capture"))
    for view in capture.views:
        iio.imwrite(view.path, iio.imread(view.path)[..., :3])
    refined = trained(capture, refine_poses=choice, **FEW).record().refined_cameras
    assert len(refined) == (6 if choice == "auto" else 0)


def test_a_moving_capture_is_refused(tiny_rig):
    with pytest.raises(InputError, match="--views is for static"):
        Trainer(read_capture(tiny_rig), TrainSettings(views=3, device="cpu"))

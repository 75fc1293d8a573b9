"""`mottle edit`, and the commands that apply its list."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from mottle import Similarity, concatenate, read_edits, read_scene, transform_camera
from mottle.datasets.solved import Record, write_record
from mottle.export.editing.operations import Delete
from tests.editing.runs import write_run
from tests.editing.yard import CAMERAS, FLOOR, PILLAR, RADIUS, TOP, YARD, clump, with_sky, write_yard
from tests.extras import open3d_or_skip


@pytest.fixture
def do(shell, tmp_path):
    """Runs a line that must succeed beside the run `run`, and returns what it prints."""
    write_yard(tmp_path, with_sky(concatenate([YARD, clump(30, (1.5, 0.3, 0.5))])), with_sky(YARD))

    def run(line):
        status, out, errors = shell(line)
        assert status == 0, errors
        return out

    return run


def bounds(file):
    means = read_scene(file).gaussians.means
    return torch.stack([means.amin(dim=0), means.amax(dim=0)]).numpy()


def outline(file):
    """The first and last column and row that show anything, as shares of the picture."""
    shown = np.asarray(Image.open(file))[..., 3] > 127
    ends = [np.flatnonzero(shown.any(axis=axis))[[0, -1]] + [0, 1] for axis in (0, 1)]
    return np.array([ends[0] / shown.shape[1], ends[1] / shown.shape[0]])


def test_every_file_holds_the_same_clean_upright_subject_at_its_true_size(do):
    trained, score = Path("run/scene.ply").read_bytes(), do("eval run --json")
    do("edit run --remove-floaters --keep-subject")
    do("edit run --origin 0.2 0.3 -0.8 --true-height 3")
    for line in (
        "export run a.ply",
        "export run a.spz",
        "export run a.glb",
        "compress run a.mottle --steps 0",
    ):
        do(line)
        file = line.split()[2]
        low, high = bounds(file)
        assert np.allclose(high - low, np.array([2 * RADIUS, 1.55, 2 * RADIUS]) * 3 / 1.55, atol=0.12), file
        assert np.allclose([low, high], bounds("a.ply"), atol=0.06), file
        assert np.allclose(read_scene(file).gaussians.up, (0, -1, 0), atol=1e-6)
    facts = json.loads(do("info run --json"))
    assert np.allclose([facts["low"], facts["high"]], bounds("a.ply")) and len(facts["edits"]) == 2
    assert torch.equal(read_edits("run").edited().gaussians.means, read_scene("a.ply").gaussians.means)
    assert Path("run/scene.ply").read_bytes() == trained and do("eval run --json") == score

    open3d_or_skip()
    do("mesh run --out mesh.glb --resolution 48")
    mesh = np.sort(trimesh.load("mesh.glb").bounds * [-1, -1, 1], axis=0)  # from glTF's axes
    assert np.allclose(mesh.mean(axis=0), bounds("a.ply").mean(axis=0), atol=0.07)  # a voxel
    # On each side, the surface lies two standard deviations and up to a voxel outside the centres.
    assert np.allclose(np.diff(mesh, axis=0), np.diff(bounds("a.ply"), axis=0) + 4 * 0.067, atol=0.14)


def test_a_crop_means_the_same_to_edit_and_export_and_is_in_the_frame_that_info_shows(do):
    do("edit run --up 0 0 1 --origin 0 0 -0.8 --scale 10")
    low, high = (json.loads(do("info run --json"))[name] for name in ("low", "high"))
    assert low[1] == pytest.approx(-18, abs=0.1) and high[1] == pytest.approx(0, abs=0.01)  # no sky
    do("export run once.ply --crop -5 -8 -5 5 -1 5")
    assert "Crop to the box from -5 -8 -5 to 5 -1 5" in do("edit run --crop -5 -8 -5 5 -1 5")
    do("export run kept.ply")
    heights = PILLAR.means[:, 2] - FLOOR
    assert len(read_scene("kept.ply").gaussians) == int(((heights >= 0.1) & (heights <= 0.8)).sum())
    assert Path("once.ply").read_bytes() == Path("kept.ply").read_bytes()


def test_a_scale_alone_leaves_exports_upright_and_undo_reset_and_no_edits_go_back(do):
    do("export run before.spz")
    do("edit run --scale 0.5")
    do("export run half.spz")
    assert np.allclose(2 * bounds("half.spz"), bounds("before.spz"), atol=0.01)
    do("edit run --sphere 0 0 0 0.3 --invert --min-opacity 0.1")
    do("export run plain.spz --no-edits")
    assert "has 1 edit" in do("edit run --undo") and "has 2 edits" in do("edit run --redo")
    assert "has no edits" in do("edit run --reset")
    do("export run after.spz")
    assert Path("before.spz").read_bytes() == Path("after.spz").read_bytes() == Path("plain.spz").read_bytes()


def test_export_judges_a_run_s_floaters_by_its_photos_and_keeps_no_edit(do):
    assert "that float" in do("export run a.ply --remove-floaters")
    assert (read_scene("a.ply").gaussians.means - torch.tensor([1.5, 0.3, 0.5])).norm(dim=1).min() > 0.5
    assert not Path("run/edits.json").exists()


def test_the_capture_s_cameras_see_a_scaled_and_levelled_run_as_before(do):
    do("render run --view 3.png --out before.png")
    do("edit run --scale 7 --up 1 0 1")
    do("render run --view 3.png --out after.png")
    before, after = (np.asarray(Image.open(name)).astype(int) for name in ("before.png", "after.png"))
    assert np.abs(before - after).mean() < 0.1 < before.std()


@pytest.mark.parametrize(
    "size", ["--width 160 --height 90", "--width 90 --height 160", "--width 40 --height 160"]
)
@pytest.mark.parametrize("edit", ["--keep-subject", f"--sphere 0 0 {TOP} 0.45"])
def test_an_orbit_shows_all_of_a_cut_out_and_large(do, edit, size):
    do(f"edit run {edit}")
    do(f"render run --out turn --frames 4 --background transparent {size}")
    outlines = np.array([outline(file) for file in sorted(Path("turn").iterdir())])
    assert outlines.min() > 0 and outlines.max() < 1 and np.diff(outlines).max() > 0.6


def test_compression_does_not_fit_back_what_was_cut_away(do, shell):
    do(f"edit run --sphere 0 0 {TOP} 0.45 --invert")
    status, out, _ = shell("compress run a.mottle --steps 0 --json")
    assert status == 0 and json.loads(out)["scored_on"] == "renders"
    do("edit run --undo")
    do("edit run --scale 3 --upright")
    scores = json.loads(do("compress run b.mottle --steps 0 --json"))
    assert scores["scored_on"] == "train" and scores["psnr_before"] == pytest.approx(
        json.loads(do("eval run --json"))["psnr"], abs=0.05
    )


def test_after_more_training_nothing_is_written_until_outdated_deletions_are_dropped(do, shell, tmp_path):
    edits = read_edits("run")
    edits.add(Delete(torch.arange(len(edits.state.kept)) < 50))
    do("edit run --keep-subject")
    write_run(Path("run"), YARD, CAMERAS, tmp_path / "capture")
    said = [shell(line) for line in ("export run a.ply", "compress run a.mottle", "render run --out a.png")]
    assert all(status == 2 and "--drop-outdated" in errors for status, _, errors in said)
    assert ["made anew" in errors for _, _, errors in said] == [True, False, False]
    assert "(outdated)" in do("edit run") and "has 1 edit" in do("edit run --drop-outdated")
    do("export run a.ply")
    assert 0.95 * len(PILLAR) < len(read_scene("a.ply").gaussians) <= len(PILLAR)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("edit run --undo", "no edit to undo"),
        ("edit run --undo --scale 2", "go alone"),
        ("edit run --invert", "--crop"),
        ("edit run --scale 2 --true-height 2", "only one"),
        ("edit run --true-height 0", "impossible"),
        ("edit run --scale 2 --crop 50 50 50 51 51 51", "Nothing would be left"),
        ("edit capture", "mottle train"),
        ("edit copy.ply --scale 2", "not a run"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(do, shell, line, message):
    Path("copy.ply").write_bytes(Path("run/scene.ply").read_bytes())
    status, _, errors = shell(line)
    assert status == 2 and message in errors and not Path("run/edits.json").exists()


def test_a_run_aligned_to_gps_is_exported_with_its_own_up_and_north(do, tmp_path):
    def turn(line):
        do(f"export run a.spz --overwrite {line}")
        return read_scene("a.spz").file_from_capture.rotation

    tilt = Similarity.from_euler((4, 0, 0))  # so that the cameras mislead
    write_run(Path("run"), YARD, [transform_camera(each, tilt) for each in CAMERAS], tmp_path / "capture")
    east_down_north = torch.tensor([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]).double()
    assert not torch.allclose(turn("")[1], east_down_north[1], atol=0.03)
    write_record(
        Path("capture"), Record("", "", None, 0, 12, 12, [], {"axes": "east-north-up"}), pointer=False
    )
    assert torch.allclose(turn(""), east_down_north)
    do("edit run --scale 2 --upright")
    assert torch.allclose(turn(""), east_down_north)

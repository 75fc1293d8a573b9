"""`compress_scene`, with and without photos."""

from dataclasses import replace

import pytest
import torch

import mottle
from mottle import CompressSettings, InputError, Similarity, compress_scene, read_capture, read_scene
from mottle.compression import reference_views
from mottle.compression.fine_tuning import default_steps
from mottle.formats.scene_file import SceneFile
from tests.compression.coding import landscape
from tests.compression.comparing import psnr
from tests.scenes import random_gaussians
from tests.training.captures import trained


@pytest.fixture(scope="module")
def capture(tiny_capture):
    return read_capture(tiny_capture)


@pytest.fixture(scope="module")
def trainer(capture):
    return trained(capture, holdout=4, steps=300)


@pytest.fixture
def compress(trainer, capture, tmp_path):
    def compress(name="scene.mottle", *, scene=None, capture=capture, keep_location=False, **settings):
        settings = CompressSettings(**{"steps": 0} | settings)
        gaussians = trainer.gaussians if scene is None else scene.gaussians
        return compress_scene(
            gaussians,
            tmp_path / name,
            settings,
            capture=capture,
            run=trainer.record(),
            source=scene,
            keep_location=keep_location,
        )

    return compress


@pytest.fixture(autouse=True)
def few_views(monkeypatch):
    monkeypatch.setattr(reference_views, "RENDERED_VIEWS", {"cpu": 20, "cuda": 20})
    monkeypatch.setattr(reference_views, "RENDERED_SIZE", 96)


@pytest.mark.parametrize(
    ("name", "size", "steps"),
    [
        ("a.mottle", 5_000, 0),
        ("a.mottle", 12_000, 60),
        ("a.spz", 12_000, 30),
        ("a.sog", 25_000, 0),
    ],
)
def test_a_target_is_met_from_below(compress, name, size, steps):
    report = compress(name, target_mb=size / 1e6, steps=steps)
    assert 0.95 * size <= report.bytes == report.path.stat().st_size <= size
    assert report.gaussians == len(read_scene(report.path).gaussians)


@pytest.mark.parametrize("name", ["a.mottle", "a.spz"])
def test_an_impossible_target_leaves_an_old_file_alone(compress, tmp_path, name):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(InputError, match="Raise --target-mb"):
        compress(name, target_mb=20e-6)
    assert (tmp_path / name).read_text() == "earlier"


def test_photos_of_something_else_are_refused(compress, trainer):
    elsewhere = mottle.transform(trainer.gaussians, Similarity.from_euler((0, 0, 0), (0, 0, 50), 1.0))
    with pytest.raises(InputError, match="Check --data"):
        compress(scene=SceneFile(elsewhere))


def test_a_target_beyond_any_use_gives_the_finest_file(compress):
    report = compress(target_mb=50)
    assert report.scores["psnr"] == pytest.approx(report.scores["psnr_before"], abs=0.05)
    assert "well under" in report.notes[0]


def test_the_score_is_that_of_the_decoded_file(compress, trainer, capture):
    reports = [compress(f"{quality}.mottle", quality=quality) for quality in ("low", "medium", "high")]
    for report in reports:
        scores = mottle.evaluate(read_scene(report.path).gaussians, capture, holdout=4, background="white")
        assert report.scores["psnr"] == scores["psnr"] and report.scores["scored_on"] == "holdout"
    assert reports[0].bytes < reports[1].bytes < reports[2].bytes
    original, *decoded = (
        mottle.render(each, trainer.cameras, background=(1, 1, 1)).color
        for each in (trainer.gaussians, *(read_scene(report.path).gaussians for report in reports))
    )
    low, medium, high = (psnr(each, original) for each in decoded)
    assert low + 2 < medium < high - 2


@pytest.mark.parametrize("with_photos", [True, False])
def test_a_moved_scene_keeps_its_place_and_its_record(compress, trainer, capture, with_photos):
    move = Similarity.from_euler((20, 30, 40), (5e6, 2, 3), 2.0)
    scene = SceneFile(mottle.transform(trainer.gaussians, move), file_from_capture=move, antialiased=True)
    report = compress(
        scene=scene, capture=capture if with_photos else None, quality="high", steps=10, keep_location=True
    )
    written = read_scene(report.path)
    assert (written.gaussians.origin, written.antialiased) == (scene.gaussians.origin, True)
    assert torch.allclose(written.file_from_capture.matrix, move.matrix)
    assert report.scores["psnr"] > report.scores.get("psnr_before", 35) - 0.5


def test_an_antialiased_scene_is_fine_tuned_as_it_is_drawn(compress, trainer, capture):
    scene = SceneFile(replace(trainer.gaussians, antialiased=True, filter_variance=0.3))
    report = compress("a.ply", scene=scene, max_gaussians=len(scene.gaussians) // 2, steps=150)
    unmarked = replace(read_scene(report.path).gaussians, antialiased=False)
    otherwise = mottle.evaluate(unmarked, capture, holdout=4, background="white")["psnr"]
    assert report.scores["psnr"] > max(report.scores["psnr_before"], otherwise) + 0.5


def test_without_photos_the_scene_still_fits_them(trainer, capture, tmp_path, monkeypatch):
    monkeypatch.setattr(reference_views, "RENDERED_VIEWS", {"cpu": 80})
    report = compress_scene(
        trainer.gaussians, tmp_path / "a.mottle", CompressSettings(steps=60, quality="high")
    )
    before, after = (
        mottle.evaluate(each, capture, holdout=4, background="white")["psnr"]
        for each in (trainer.gaussians, read_scene(report.path).gaussians)
    )
    assert report.scores["scored_on"] == "renders" and report.ratio > 10
    assert after > before - 0.7


def test_the_work_follows_the_size_of_the_scene(monkeypatch):
    monkeypatch.setattr(reference_views, "RENDERED_SIZE", 1200)
    scenes = [SceneFile(random_gaussians(count, degree=0, scale=0.01)) for count in (10, 1900, 40_000)]
    assert [default_steps(scene.gaussians) for scene in scenes] == [200, 308, 1000]

    def width(scene, **settings):
        return (
            reference_views.from_renders(scene, None, CompressSettings(**settings)).view_set.cameras[0].width
        )

    assert [*map(width, scenes)] == [160, 302, 1200]
    assert width(scenes[0], max_size=700) == 700


def test_it_runs_on_a_gpu(gpu, trainer, capture, compress, tmp_path):
    settings = {"target_mb": 0.012, "steps": 200}
    on_gpu = compress(scene=SceneFile(trainer.gaussians.to(gpu.device)), **settings)
    assert 11_400 <= on_gpu.bytes <= 12_000
    assert on_gpu.scores["psnr"] == pytest.approx(compress(**settings).scores["psnr"], abs=0.5)
    assert (
        compress_scene(
            landscape(2000).to(gpu.device), tmp_path / "b.mottle", CompressSettings(steps=50)
        ).ratio
        > 8
    )


def awkward_scenes():
    few = random_gaussians(12, degree=2)
    broken = few.map(torch.clone)
    broken.means[0, 0], broken.rotations[1], broken.log_scales[2], broken.sh[3] = torch.nan, 0.0, -90.0, 1e20
    return {
        "single": few[4:5],
        "one place": replace(few, means=torch.ones(12, 3)),
        "broken rows": broken,
    }


@pytest.mark.parametrize(("name", "steps"), [("single", 10), ("one place", 0), ("broken rows", 10)])
def test_awkward_scenes_come_back(name, steps, tmp_path):
    report = compress_scene(
        awkward_scenes()[name], tmp_path / "a.mottle", CompressSettings(quality="high", steps=steps)
    )
    assert report.scores["psnr"] > 30
    assert bool(report.notes) == (name == "broken rows")


def test_an_empty_or_invisible_scene_comes_back(tmp_path):
    few = replace(random_gaussians(5, degree=2), origin=(1e7, 0.0, 0.0))
    report = compress_scene(few[:0], tmp_path / "a.mottle", keep_location=True)
    empty = read_scene(report.path).gaussians
    assert (len(empty), empty.sh_degree, empty.origin, report.gaussians) == (0, 2, few.origin, 0)
    clear = replace(few, opacity_logits=torch.full((5,), -30.0))
    assert compress_scene(clear, tmp_path / "b.mottle", CompressSettings(steps=10)).scores["psnr"] == 100

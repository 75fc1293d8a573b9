"""The public names, and the pages that document them."""

import inspect
import re
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pytest
import torch

import mottle
from tests.scenes import random_gaussians

ROOT = Path(__file__).parents[1]
PUBLIC = {name: getattr(mottle, name) for name in mottle.__all__}


def test_every_public_name_exists():
    assert all(value.__name__.removeprefix("mottle.") == name for name, value in PUBLIC.items())
    assert not hasattr(mottle, "nonsense")


def test_importing_the_package_loads_no_torch():
    code = "import sys, mottle; mottle.TrainSettings, mottle.InputError; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_every_public_name_has_a_docstring_of_its_own():
    """A dataclass without one gets its signature."""
    assert not [
        name for name, value in PUBLIC.items() if (value.__doc__ or f"{name}(").startswith(f"{name}(")
    ]


def test_every_public_function_is_annotated_and_takes_paths_as_text():
    for function in filter(inspect.isfunction, [*PUBLIC.values(), mottle.compat.rasterization]):
        hints = function.__annotations__
        assert set(hints) == {*inspect.signature(function).parameters, "return"}, function
        for name, hint in hints.items():
            kinds = typing.get_args(hint) or (hint,)
            assert name == "return" or Path not in kinds or str in kinds, (function, name)


def test_the_api_page_lists_exactly_the_public_names():
    cells = re.findall(
        r"^\| (`.*?) \|", (ROOT / "docs/reference/api.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert sorted(re.findall(r"`(\w+)`", " ".join(cells))) == sorted(PUBLIC)


def test_docs_and_examples_use_only_public_names():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*/*.md"), *ROOT.glob("examples/*.py")]:
        text = path.read_text(encoding="utf-8")
        used = re.findall(r"(?<![\w./])mottle\.(\w+)\(", text)
        used += re.findall(r"\w+", " ".join(re.findall(r"^from mottle import (.*)", text, re.MULTILINE)))
        assert set(used) <= set(PUBLIC), path
        assert path.suffix == ".md" or not re.search(r"(from|import) mottle\.", text), path


@pytest.mark.parametrize(
    "page", ["api", "extending", "rasterizer", "conventions", "from-gsplat", "feed-forward", "fields"]
)
def test_a_pages_snippets_run(page, tiny_capture, tmp_path, monkeypatch):
    shutil.copytree(tiny_capture, tmp_path / "demo-capture")
    monkeypatch.chdir(tmp_path)
    text = next(ROOT.glob(f"docs/*/{page}.md")).read_text(encoding="utf-8")
    snippets = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert snippets
    exec(compile("\n".join(snippets), f"the snippets of {page}.md", "exec"), {})


def test_a_photo_that_is_read_and_written_keeps_its_pixels(tiny_capture, tmp_path):
    view = mottle.read_capture(str(tiny_capture)).views[0]
    [(camera, photo)] = mottle.read_photos([view], background=(1, 0, 0))
    assert photo.shape == (camera.height, camera.width, 3) and photo[0, 0].tolist() == [1, 0, 0]
    mottle.write_picture(photo, tmp_path / "copy.png")
    original = imageio.imread(view.path)
    solid = original[..., 3] == 255
    assert solid.any() and (imageio.imread(tmp_path / "copy.png")[solid] == original[solid][:, :3]).all()
    assert mottle.read_photos([view], max_size=32)[0][1].shape == (24, 32, 3)


def test_a_grey_picture_is_clamped_and_others_are_refused(tmp_path):
    mottle.write_picture(torch.tensor([[-1, 0.2, 7, torch.nan]], requires_grad=True), tmp_path / "grey.png")
    assert imageio.imread(tmp_path / "grey.png")[0, :, 1].tolist() == [0, 51, 255, 0]
    for wrong in (torch.zeros(4, 4, 3, dtype=torch.uint8), torch.zeros(1, 4, 4, 3), [[0.5]]):
        with pytest.raises(mottle.InputError, match=r"wrong\.png"):
            mottle.write_picture(wrong, tmp_path / "wrong.png")


def test_the_demo_capture_is_made_once_and_never_among_other_files(tiny_capture, tmp_path, monkeypatch):
    from mottle.datasets.demo import reading

    monkeypatch.setattr(reading, "write_demo_capture", lambda folder: shutil.copytree(tiny_capture, folder))
    assert [len(mottle.demo_capture(tmp_path / "demo").views) for _ in range(2)] == [16, 16]
    with pytest.raises(mottle.InputError, match="not the demo capture"):
        mottle.demo_capture(tmp_path)


def test_every_path_may_begin_with_a_tilde(tiny_capture, tmp_path, monkeypatch):
    home = shutil.copytree(tiny_capture, tmp_path / "home" / "data").parent
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.chdir(tmp_path)
    capture = mottle.read_capture("~/data")
    trainer = mottle.Trainer(capture, mottle.TrainSettings(steps=0, max_gaussians=50, device="cpu"))
    trainer.save("~/saved")
    trainer.finish("~/run")
    scene = mottle.read_scene("~/run/scene.ply").gaussians
    mottle.evaluate(scene, capture, previews="~/previews")
    mottle.export_scene(scene, "~/a.spz")
    mottle.compress_scene(scene, "~/a.mottle", mottle.CompressSettings(steps=0, max_size=32))
    mottle.write_picture(torch.zeros(4, 4), "~/a.png")
    image = mottle.read_splat_image(shutil.copy(ROOT / "tests/imaging/version-1.mimg", home / "old.mimg"))
    mottle.write_splat_image(image, "~/a.mimg")
    assert len(mottle.read_splat_image("~/a.mimg")) == len(image)
    with pytest.raises(mottle.InputError, match="not the demo capture"):
        mottle.demo_capture("~/run")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert {"saved", "run", "previews", "a.spz", "a.mottle", "a.png"} < {path.name for path in home.iterdir()}


IMAGE = torch.rand(20, 30, 3, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: mottle.psnr(IMAGE.byte(), IMAGE.byte()), "/ 255"),
        (lambda: mottle.ssim(IMAGE, IMAGE.byte()), "/ 255"),
        (lambda: mottle.psnr(IMAGE.numpy(), IMAGE), "ndarray"),
        (lambda: mottle.psnr(IMAGE, IMAGE[..., :1]), "one shape"),
        (lambda: mottle.psnr(IMAGE, IMAGE, torch.ones(30, 20)), "keep"),
        (lambda: mottle.ssim(IMAGE.permute(2, 0, 1), IMAGE.permute(2, 0, 1)), "channels last"),
        (lambda: mottle.ssim(IMAGE[None], IMAGE[None]), "one image at a time"),
        (lambda: mottle.orbit(frame(), count=0, width=8, height=8), "count is 0"),
        (lambda: mottle.orbit(frame(), count=2.5, width=8, height=8), "count is 2.5"),
        (lambda: mottle.orbit(frame(), count=2, width=8, height=0), "height is 0"),
        (lambda: mottle.orbit(random_gaussians(9), count=2, width=8, height=8), "estimate_frame"),
        (lambda: mottle.evaluate("scene.ply", "capture"), "read_scene"),
        (lambda: mottle.ImageSettings(steps=40.5), "whole number"),
        (lambda: mottle.write_splat_image(IMAGE, "a.mimg"), "fit_image"),
        (lambda: mottle.read_splat_image(None), "Expected a path"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(call, cause):
    with pytest.raises(mottle.InputError, match=cause):
        call()


def frame():
    return mottle.estimate_frame(random_gaussians(9))


def test_whole_numbers_of_any_type_are_accepted():
    assert len(mottle.orbit(frame(), count=3.0, width=np.int64(8), height=8)) == 3
    assert repr(mottle.ImageSettings(steps=np.int64(50), seed=1.0)) == repr(
        mottle.ImageSettings(steps=50, seed=1)
    )

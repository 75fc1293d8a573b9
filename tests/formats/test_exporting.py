import json
import shutil
import struct
from dataclasses import replace

import pytest
import torch

from mottle import InputError, render
from mottle.export.exporting import EXPORT_SUFFIXES, export_scene
from mottle.export.preparing import Edits
from mottle.formats.ply.vertices import read_ply
from mottle.formats.reading import read_scene
from mottle.formats.scene_file import SceneFile
from mottle.scene.edits import lower_sh_degree, transform, transform_camera
from mottle.scene.similarity import Similarity
from tests.compression.comparing import assert_within, psnr
from tests.node_tools import splat_transform
from tests.scenes import random_gaussians, skewed_camera

IN_PLACE = Edits(upright=False)
CAMERAS = [skewed_camera(position=position) for position in ((2.2, -2, 1.1), (2, 2.5, 1.5), (-3, 0, 1))]

# Half a step of each format for a scene in [-1, 1]^3. A step of 1/16 in log scale is 1/8 in covariance.
EXACT = dict.fromkeys(("position", "shape", "opacity", "base", "rest"), 1e-5)
SPZ = {"position": 1.3e-4, "shape": 0.07, "opacity": 0.002, "base": 0.0131, "rest": 0.0313}
LIMITS = {
    ".ply": EXACT,
    ".glb": EXACT,
    ".compressed.ply": {"position": 1e-3, "shape": 0.01, "opacity": 0.002, "base": 0.007, "rest": 0.0157},
    ".splat": {**EXACT, "shape": 0.03, "opacity": 0.002, "base": 0.007},
    ".spz": SPZ,
    ".html": SPZ,
    ".sog": {"position": 1e-4, "shape": 0.08, "opacity": 0.006, "base": 0.03, "rest": 0.02},
}


def in_range(count, degree=3):
    """A scene that no format has to clip, with few enough different harmonics for a palette."""
    scene = random_gaussians(count, degree=degree)
    sh = scene.sh.clamp(-1.7, 1.7)
    sh[:, 1:] = sh[torch.arange(count) % 20, 1:].clamp(-0.9, 0.9)
    return replace(scene, sh=sh)


@pytest.mark.parametrize("suffix", EXPORT_SUFFIXES)
@pytest.mark.parametrize(("count", "degree"), [(1, 3), (2, 0), (257, 1), (512, 2), (601, 3)])
def test_a_file_holds_the_scene_to_within_its_steps(tmp_path, suffix, count, degree):
    scene = in_range(count, degree)
    report = export_scene(scene, tmp_path / f"a{suffix}", edits=IN_PLACE)
    assert (report.gaussians, report.bytes, report.file_from_capture) == (
        count,
        report.path.stat().st_size,
        None,
    )
    assert bool(report.dropped) == (LIMITS[suffix] is not EXACT)

    again = read_scene(shutil.copy(report.path, tmp_path / "unnamed"))
    assert again.notes == []
    assert again.gaussians.sh_degree == (0 if suffix == ".splat" else degree)
    assert all(column.is_contiguous() for column in again.gaussians.columns().values())
    assert_within(again.gaussians, scene, LIMITS[suffix])


@pytest.mark.parametrize(
    ("suffix", "options"),
    [(suffix, {}) for suffix in EXPORT_SUFFIXES if suffix != ".html"]
    + [
        (".spz", {"spz_version": 4}),
        (".spz", {"spz_axes": "rdf"}),
        (".spz", {"spz_version": 4, "spz_axes": "rdf"}),
    ],
    ids=str,
)
def test_splat_transform_reads_the_same_scene(tmp_path, suffix, options):
    scene = in_range(601)
    move = Similarity(translation=(0.01, 0, 0))  # so that the file also has a record
    report = export_scene(scene, tmp_path / f"a{suffix}", edits=Edits(transform=move), **options)
    splat_transform(report.path, tmp_path / "theirs.ply")
    theirs = read_ply(tmp_path / "theirs.ply")
    if suffix == ".spz" and "spz_axes" not in options:  # it does not convert an SPZ file's axes
        theirs = transform(theirs, Similarity.from_euler((180, 0, 0)))
    limits = dict(LIMITS[suffix])
    if suffix == ".splat":  # it takes a rotation's byte for b / 127.5 - 1, not b / 128 - 1
        limits["shape"] *= 2
    assert_within(theirs, transform(scene, move), limits)


@pytest.mark.parametrize("suffix", EXPORT_SUFFIXES)
def test_web_formats_are_upright_and_can_return_to_the_capture(tmp_path, suffix):
    capture_from_local = Similarity.from_euler((30, 0, 70), (4e5, 5e6, 100))
    scene = transform(lower_sh_degree(in_range(200), 0 if suffix == ".splat" else 3), capture_from_local)
    cameras = [transform_camera(camera, capture_from_local) for camera in CAMERAS]
    again = read_scene(export_scene(scene, tmp_path / f"a{suffix}", cameras=cameras, keep_location=True).path)
    assert psnr(render(again.in_capture_frame(), cameras[0]).color, render(scene, cameras[0]).color) > 40
    if suffix == ".ply":
        assert (again.file_from_capture, again.gaussians.origin) == (None, scene.origin)
    else:
        up = (again.file_from_capture @ capture_from_local).rotation[:, 2]
        assert up.tolist() == pytest.approx([0, -1, 0], abs=0.01)
        assert again.gaussians.origin == (0, 0, 0)
        assert again.gaussians.means.mean(dim=0).norm() < 0.3


@pytest.mark.parametrize("suffix", EXPORT_SUFFIXES)
@pytest.mark.parametrize("spz_version", [3, 4])
def test_the_origin_and_antialiasing_survive(tmp_path, suffix, spz_version):
    scene = replace(in_range(20), origin=(609424.34, -5678598.16, 264.02))
    source = SceneFile(scene, antialiased=True)
    report = export_scene(
        scene,
        tmp_path / f"a{suffix}",
        edits=IN_PLACE,
        source=source,
        spz_version=spz_version,
        keep_location=True,
    )
    again = read_scene(report.path)
    assert (again.gaussians.origin, again.antialiased) == (scene.origin, True)
    assert_within(again.gaussians, scene, LIMITS[suffix])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("suffix", EXPORT_SUFFIXES)
def test_a_scene_on_the_gpu_gives_as_good_a_file(tmp_path, suffix):
    scene = in_range(601)
    edits = Edits(crop=((-2, -2, -2), (2, 2, 2)), remove_floaters=True, upright=False, transform=Similarity())
    report = export_scene(scene.to("cuda"), tmp_path / f"a{suffix}", cameras=CAMERAS, edits=edits)
    assert_within(read_scene(report.path).gaussians, scene, LIMITS[suffix])


def test_transforms_add_up_over_several_exports(tmp_path):
    scene = in_range(50)
    first = read_scene(export_scene(scene, tmp_path / "a.glb", cameras=CAMERAS).path)
    second = read_scene(export_scene(first.gaussians, tmp_path / "b.glb", source=first).path)
    assert torch.equal(second.gaussians.means, first.gaussians.means)  # it is upright already
    edits = Edits(transform=Similarity.from_euler((10, 20, 30), (1, 2, 3), 4))
    third = read_scene(export_scene(second.gaussians, tmp_path / "c.ply", source=second, edits=edits).path)
    assert_within(third.in_capture_frame(), scene, EXACT)


def test_the_record_of_an_earlier_splat_file_is_ignored(tmp_path):
    export_scene(in_range(20), tmp_path / "a.splat", cameras=CAMERAS)
    export_scene(in_range(20), tmp_path / "a.splat", edits=IN_PLACE)
    assert read_scene(tmp_path / "a.splat").file_from_capture is None


@pytest.mark.parametrize(("scale", "step"), [(3000, 2**-11), (0.01, 2**-15)])
def test_spz_chooses_its_fractional_bits_from_the_scene(tmp_path, scale, step):
    scene = transform(in_range(50), Similarity(scale=scale))
    again = read_scene(export_scene(scene, tmp_path / "a.spz", edits=IN_PLACE).path).gaussians
    assert (again.means - scene.means).abs().max() <= step / 2


def test_a_sog_of_high_quality_is_closer_and_larger(tmp_path):
    scene = random_gaussians(400)
    normal, high = (
        export_scene(scene, tmp_path / f"{name}.sog", sog_quality=name) for name in ("normal", "high")
    )
    pictures = [
        render(each, CAMERAS[0]).color
        for each in (scene, *(read_scene(r.path).in_capture_frame() for r in (normal, high)))
    ]
    assert psnr(pictures[2], pictures[0]) > max(45, psnr(pictures[1], pictures[0]))
    assert high.bytes > normal.bytes


def test_spz_says_when_a_scene_is_too_wide(tmp_path):
    scene = in_range(50)
    scene.means[0] = 1e6
    assert "too few bits" in str(export_scene(scene, tmp_path / "a.spz"))
    scene.means[0] = 1e7
    with pytest.raises(InputError, match="Crop it"):
        export_scene(scene, tmp_path / "b.spz")
    assert not (tmp_path / "b.spz").exists()


@pytest.mark.parametrize("suffix", EXPORT_SUFFIXES)
def test_odd_gaussians_do_not_harm_the_others(tmp_path, suffix):
    scene = in_range(200, degree=0)
    scene.means[0, 0] = torch.nan
    scene.rotations[1] = 0
    scene.log_scales[2] = -80
    scene.log_scales[3, 0] = -40
    scene.opacity_logits[4:6] = torch.tensor([200, -200])
    scene.sh[5] = 1e4
    report = export_scene(scene, tmp_path / f"a{suffix}")
    again = read_scene(report.path).in_capture_frame()
    assert "Dropped 1 Gaussians with non-finite values." in report.dropped
    assert len(again) == 199
    if suffix != ".compressed.ply":  # where a chunk's range has to hold its outliers
        assert psnr(render(again, CAMERAS[0]).color, render(scene, CAMERAS[0]).color) > 38


def test_the_report_names_each_loss(tmp_path):
    scene = random_gaussians(400)
    edits = Edits(crop=((0, -1, -1), (1, 1, 1)), max_gaussians=100, sh_degree=1)
    report = export_scene(scene, tmp_path / "a.splat", edits=edits)
    outside = int((scene.means[:, 0] < 0).sum())
    for part in (
        "100 Gaussians, 3.2 kB",
        f"Dropped {outside} Gaussians outside the crop box",
        f"Dropped {300 - outside} Gaussians that show least",
        "from 3 to 1",
        "Dropped the view-dependent colour",
        "Clipped the colour",
        "transform is recorded",
    ):
        assert part in str(report)


@pytest.mark.parametrize(
    ("name", "count", "edits", "message"),
    [
        ("a.obj", 5, None, "names no format"),
        ("a.sog", 0, None, "no Gaussians"),
        ("a.sog", 5, Edits(crop=((5, 5, 5), (6, 6, 6))), "Nothing is left"),
    ],
)
def test_a_refused_export_leaves_the_old_file(tmp_path, name, count, edits, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match=message):
        export_scene(in_range(count), tmp_path / name, edits=edits)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_gltf_nodes_place_their_primitives(tmp_path):
    scene = in_range(30)
    data = export_scene(scene, tmp_path / "a.glb", edits=IN_PLACE).path.read_bytes()
    (size,) = struct.unpack_from("<I", data, 12)
    document = json.loads(data[20 : 20 + size])
    (tmp_path / "a b.bin").write_bytes(data[28 + size :])
    document["buffers"][0]["uri"] = "a%20b.bin"
    document["nodes"] = [
        {"children": [1, 2], "translation": [1, 0, 0]},
        {"mesh": 0},
        {"mesh": 0, "rotation": [0, 0.5**0.5, 0, 0.5**0.5], "scale": [2, 2, 2]},
    ]
    (tmp_path / "a.gltf").write_text(json.dumps(document))
    both = read_scene(tmp_path / "a.gltf").gaussians
    # glTF's x and y are a PLY's, negated.
    assert_within(both[:30], transform(scene, Similarity(translation=(-1, 0, 0))), EXACT)
    assert_within(both[30:], transform(scene, Similarity.from_euler((0, -90, 0), (-1, 0, 0), 2)), EXACT)


def test_a_file_that_has_the_name_of_a_splat_files_record_is_not_replaced(tmp_path):
    (tmp_path / "a.splat.json").write_text('{"notes": "mine"}')
    with pytest.raises(InputError, match="is not Mottle's"):
        export_scene(in_range(20), tmp_path / "a.splat")
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"notes": "mine"}']

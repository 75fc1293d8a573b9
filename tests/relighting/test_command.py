"""`mottle relight`, and the other commands on a run that has materials."""

import io
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import mottle as library
from mottle.formats.gltf_asset import read_chunks
from mottle.relighting.environment_files import radiance_bytes, read_radiance
from mottle.scene.harmonics import base_colors
from tests.extras import open3d_or_skip, xatlas_or_skip
from tests.relighting.surfaces import ball


def darkest_side(path):
    """Where on the sheet the ball's shadow lies."""
    scene = library.read_scene(path).in_capture_frame()
    floor = scene[(scene.means[:, 2].abs() < 0.01) & (scene.means.norm(dim=1) > 0.4)]
    side = floor.means[base_colors(floor.sh).sum(dim=1).topk(25, largest=False).indices].mean(dim=0)
    return (side / side.norm())[:2].tolist()


@pytest.fixture
def run(fitted_run, tmp_path):
    return shutil.copytree(fitted_run, tmp_path / "run")


def test_each_light_casts_its_shadow_the_right_way(shell, run, tmp_path):
    texels = np.full((64, 128, 3), 0.05, np.float32)
    texels[21, 63:65] = 500
    (tmp_path / "sky.hdr").write_bytes(radiance_bytes(texels))
    stored = (run / "scene.ply").read_bytes()
    for line, name, wanted in (
        ("--sun 90 30", "sun.spz", (-1, 0)),
        ("--lamp 0 3 2 --ambient 0", "lamp.ply", (0, -1)),
        ("--environment sky.hdr --turn -90", "sky.splat", (1, 0)),
    ):
        status, out, _ = shell(f"relight run {name} {line} --sh-degree 0 --device cpu")
        assert status == 0 and "Fitted" not in out
        assert darkest_side(tmp_path / name) == pytest.approx(wanted, abs=0.25)
    assert (run / "scene.ply").read_bytes() == stored


def test_what_an_edit_removed_casts_no_shadow(shell, run, tmp_path):
    assert shell("edit run --crop -2 -2 -1 2 2 0.05")[0] == 0
    assert shell("relight run flat.ply --sun 90 30 --ambient 0 --sh-degree 0 --device cpu")[0] == 0
    scene = library.read_scene(tmp_path / "flat.ply").gaussians
    colors = base_colors(scene[scene.means.norm(dim=1) > 0.5].sh)
    assert len(scene) == 625 and colors.quantile(0.02) > 0.7 * colors.median()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run a.ply", "Give a light"),
        ("run --sun 0 30", "Name the file"),
        ("run a.ply --sun 0 120", "elevation"),
        ("run a.ply --sun 0 30 --turn 5", "--turn is for"),
        ("run a.ply --sun 0 30 --ambient 2", "not a share"),
        ("run a.ply --sun nan 30", "finite"),
        ("run a.txt --sun 0 30", "names no format"),
        ("run run/scene.ply --sun 0 30 --overwrite", "scene.ply"),
        ("run a.ply --environment missing.hdr", "Cannot read"),
        ("run a.ply --environment run/run.json", "not a Radiance HDR"),
        ("bare.ply a.ply --sun 0 30", "--data"),
        ("bare.ply", "is no run"),
    ],
)
def test_bad_input_writes_nothing(shell, sunlit_run, tmp_path, line, words):
    shutil.copytree(sunlit_run, tmp_path / "run")
    shutil.copy(sunlit_run / "scene.ply", tmp_path / "bare.ply")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    status, _, error = shell(f"relight {line}")
    assert status == 2 and words in error
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_a_map_of_the_users_in_the_run_is_not_replaced(shell, sunlit_run, tmp_path):
    mine = shutil.copytree(sunlit_run, tmp_path / "run") / "environment.hdr"
    mine.write_bytes(b"mine")
    assert shell("relight run --steps 0 --device cpu")[0] == 0
    assert mine.read_bytes() == b"mine"


def test_environment_files(tmp_path):
    import av

    texels = np.random.default_rng(0).random((8, 16, 3), np.float32) * [30, 20, 10] + 5
    data = radiance_bytes(texels)
    (tmp_path / "a.hdr").write_bytes(b"#?RGBE\n" + data.partition(b"\n")[2])
    np.testing.assert_allclose(read_radiance(tmp_path / "a.hdr"), texels, atol=0.3)
    for precision in ("half", "float"):
        codec = av.CodecContext.create("exr", "w")
        codec.width, codec.height, codec.pix_fmt, codec.time_base = 16, 8, "gbrpf32le", 1
        codec.options = {"format": precision}
        frame = av.VideoFrame.from_ndarray(texels.astype(np.float32), format="gbrpf32le")
        (tmp_path / "a.exr").write_bytes(b"".join(map(bytes, [*codec.encode(frame), *codec.encode(None)])))
        np.testing.assert_allclose(read_radiance(tmp_path / "a.exr"), texels, rtol=2e-3)
    for content, words in (
        (data[: len(data) // 2], "damaged"),
        (b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 30000 +X 60000\n", "damaged, over 16K"),
        (radiance_bytes(texels[:, :8]), "twice as wide"),
        (radiance_bytes(0 * texels), "black all over"),
    ):
        (tmp_path / "bad.hdr").write_bytes(content)
        with pytest.raises(library.InputError, match=words):
            read_radiance(tmp_path / "bad.hdr")


def test_render_draws_the_albedo(shell, run, tmp_path):
    spreads = []
    for layer in ("color", "albedo"):
        assert shell(f"render run --out {layer}.png --view 00.png --layer {layer} --device cpu")[0] == 0
        red, green, _ = (
            torch.from_numpy(np.array(Image.open(tmp_path / f"{layer}.png"))[11:29, 11:29, :3])
            .float()
            .unbind(2)
        )
        spreads.append(green[red < 1.15 * green].std())
    assert spreads[1] < spreads[0] / 2


def test_a_textured_mesh_gets_albedo_and_roughness(shell, tmp_path):
    open3d_or_skip()
    xatlas_or_skip()
    library.export_scene(
        ball(count=800, albedo=(0.2, 0.5, 0.05), roughness=0.4, specular=1.0), tmp_path / "ball.ply"
    )
    flags = "--texture --texture-size 128 --resolution 24 --max-views 12 --device cpu"
    assert shell(f"mesh ball.ply --out ball.glb {flags}")[0] == 0
    document, binary = read_chunks(tmp_path / "ball.glb")
    (material,) = document["materials"]
    assert "extensions" not in material and "extensionsUsed" not in document
    for name, wanted in (("baseColorTexture", (124, 188, 63)), ("metallicRoughnessTexture", (255, 102, 0))):
        view = document["bufferViews"][
            document["images"][material["pbrMetallicRoughness"][name]["index"]]["bufferView"]
        ]
        picture = np.array(Image.open(io.BytesIO(binary[view["byteOffset"] :][: view["byteLength"]])))
        assert np.median(picture, axis=(0, 1)) == pytest.approx(wanted, abs=4)

    assert shell(f"mesh ball.ply --out ball.obj {flags}")[0] == 0
    assert "map_Pr ball.roughness.jpg" in (tmp_path / "ball.mtl").read_text()
    assert np.median(Image.open(tmp_path / "ball.roughness.jpg")) == pytest.approx(102, abs=4)
    assert shell(f"mesh ball.ply --out lit.glb --no-materials {flags}")[0] == 0
    assert read_chunks(tmp_path / "lit.glb")[0]["extensionsUsed"] == ["KHR_materials_unlit"]

import re

import numpy as np
import pytest
from PIL import Image

from mottle.datasets.photos import load_layers
from mottle.datasets.reading import read_capture
from tests.datasets.captures import layers, load, names_of, notes_of, project, world_rays, write_colmap


def read_lens(root, model, parameters, size, names=("a.png",)):
    options = {"size": size, "photo_size": size, "names": names, "quaternion": (1, 0, 0, 0)}
    return read_capture(write_colmap(root, model=model, parameters=parameters, **options))


def pixel_centers(size):
    return np.meshgrid(np.arange(size[0]) + 0.5, np.arange(size[1]) + 0.5)


def shown_by(views, rays):
    """Whether some view has each ray in its frame."""
    shown = np.zeros(rays.shape[:-1], bool)
    for camera in (view.camera for view in views):
        pixels = project(camera, camera.position.numpy() + rays)
        inside = ((pixels >= 0) & (pixels <= (camera.width, camera.height))).all(axis=-1)
        shown |= inside & (rays @ camera.camera_from_world[2, :3].numpy() > 0)
    return shown


@pytest.mark.parametrize(
    ("size", "focal", "labels"),
    [
        ((320, 240), 300, [""]),
        ((320, 180), 130, ["left.", "right."]),
        ((180, 320), 130, ["down.", "up."]),
        ((320, 240), 110, ["down.", "front.", "left.", "right.", "up."]),
        ((240, 240), 80, ["down.", "front.", "left.", "right.", "up."]),
    ],
    ids=["narrow", "action camera", "upright", "full frame", "round"],
)
def test_a_fisheye_becomes_views_that_lose_what_the_note_says(tmp_path, size, focal, labels):
    capture = read_lens(tmp_path, "SIMPLE_FISHEYE", (focal, size[0] / 2, size[1] / 2), size)
    assert names_of(capture) == [f"a.{label}png" for label in labels]
    u, v = ((each - side / 2) / focal for each, side in zip(pixel_centers(size), size, strict=True))
    angle = np.hypot(u, v)
    rays = np.stack([u * np.sinc(angle / np.pi), v * np.sinc(angle / np.pi), np.cos(angle)], axis=-1)
    picture = angle < (1.5 if size[0] == size[1] else np.pi / 2)
    lost = 1 - (shown_by(capture.views, rays) & picture).mean()
    stated = re.search(r"([\d.]+)% of a photo|whole field of view", notes_of(capture))
    assert float(stated[1] or 0) / 100 == pytest.approx(lost, abs=0.01)
    assert lost < 0.1 or "outside the round picture" in notes_of(capture)


def sky(rays):
    return 127.5 + 120 * np.sin(4 * rays + 1)


@pytest.mark.parametrize("max_size", [None, 24])
def test_a_panorama_becomes_a_cube_without_a_seam(tmp_path, max_size):
    capture = read_lens(tmp_path, "EQUIRECTANGULAR", (256, 128), (256, 128))
    x, y = pixel_centers((256, 128))
    around, down = (x / 256 - 0.5) * 2 * np.pi, (y / 128 - 0.5) * np.pi
    rays = np.stack([np.cos(down) * np.sin(around), np.sin(down), np.cos(down) * np.cos(around)], axis=-1)
    Image.fromarray(sky(rays).round().astype(np.uint8)).save(tmp_path / "images/a.png")
    assert (len(capture.views), shown_by(capture.views, rays).all()) == (6, True)
    for view in capture.views:
        camera, photo = load(view, max_size)
        np.testing.assert_allclose(camera.position, [0, -2, -3], atol=1e-12)
        errors = np.abs(photo - sky(world_rays(camera)))[1:-1, 1:-1]
        assert errors.mean() < 0.6
        assert errors.max() < 4 or view.name in ("a.up.png", "a.down.png")  # a pole lies past the last row


def test_the_views_of_a_photo_are_held_out_together(tmp_path):
    capture = read_lens(
        tmp_path, "EQUIRECTANGULAR", (64, 32), (64, 32), ["a.png", "a.g.png", "b.png", "c.png"]
    )
    train, held = capture.split(3)
    assert (sorted(view.photo for view in held), len(train)) == (["a.g.png"] * 6 + ["c.png"] * 6, 12)


def test_a_view_is_the_same_alone_as_among_its_siblings_which_decode_once(tmp_path, monkeypatch):
    views = read_lens(tmp_path, "SIMPLE_FISHEYE", (56, 80, 80), (160, 160)).views
    Image.effect_noise((160, 160), 60).save(tmp_path / "images/a.png")
    alone, opened = [layers(view, 20, (0, 0, 1)) for view in views], []
    monkeypatch.setattr(Image, "open", lambda path, real=Image.open: opened.append(path) or real(path))
    together = [photo for _, photo in load_layers(views, max_size=20, background=(0, 0, 1))]
    np.testing.assert_equal(together, alone)
    assert len(opened) == 1
    assert [photo.keep is None for photo in alone] == [view.name == "a.front.png" for view in views]
    side = layers(views[0], background=(0, 0, 1))
    assert np.unique(side.color[side.keep == 0], axis=0).tolist() == [[0, 0, 255]]

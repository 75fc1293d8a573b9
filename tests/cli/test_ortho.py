"""`mottle ortho`, on scenes that are built with a known shape. Pillow and tifffile read the results."""

import math
from dataclasses import replace

import numpy as np
import pyproj
import pytest
import torch
from PIL import Image

import mottle
from mottle import Camera, Gaussians, InputError, Similarity
from mottle.cli.main import main
from mottle.cli.ortho import command as ortho
from mottle.datasets.finding import photos_under
from mottle.export.maps import drawing
from mottle.export.maps.frames import MapFrame
from mottle.scene.georeference import Georeference
from mottle.scene.harmonics import sh_from_colors
from mottle.training.run.folder import Run
from tests.datasets.surveys import PLACE, UTM, on_map
from tests.extras import rasterio_or_skip

rasterio_or_skip()
tifffile = pytest.importorskip("tifffile")

GREEN, RED, BLUE = torch.eye(3)[[1, 0, 2]]
BOX = np.array([7.0, -4.0, 5.0])  # the middle of its roof, which is 10 m square
TILTED = Similarity.from_euler((40, -70, 15), (3, -2, 1), 0.1)  # a model's frame from east, north and up


def sheet(middle, sides, color, step=0.1):
    """A rectangle of flat Gaussians, along the two axes whose `sides` are not zero."""
    lines = [
        torch.arange(1.5 * step, side - step, step) - side / 2 if side else torch.zeros(1) for side in sides
    ]
    means = torch.cartesian_prod(*lines) + torch.tensor(middle).float()
    scales, count = torch.tensor([0.7 * step if side else 1e-3 for side in sides]).log(), len(means)
    colors = sh_from_colors(color.expand(count, 3))
    return Gaussians(
        means, scales.repeat(count, 1), torch.eye(1, 4).repeat(count, 1), torch.full((count,), 4.0), colors
    )


def site():
    """A red roof on blue walls, on green ground that reaches 25 m to each side, with a blue smear far beneath."""
    walls = [
        sheet(
            BOX + 4.9 * side * np.eye(3)[axis] - (0, 0, 2.5), 10 * np.eye(3)[1 - axis] + (0, 0, 5), BLUE, 0.2
        )
        for axis in (0, 1)
        for side in (-1, 1)
    ]
    return mottle.concatenate(
        [
            sheet((0, 0, 0), (50, 50, 0), GREEN, 0.5),
            sheet(BOX, (10, 10, 0), RED),
            sheet((0, 0, -30), (90, 90, 0), BLUE, 3),
            *walls,
        ]
    )


def write_run(folder, move, georeference, scene=None):
    """Its cameras see the ground to 24 m east and west, and two of them to 16 m."""
    scene = mottle.transform(replace(scene or site(), up=(0.0, 0.0, 1.0)), move)
    cameras = {
        str(x): mottle.transform_camera(
            Camera.look_at((x, 0, 40), (x, 0, 0), up=(0, 1, 0), width=400, height=400, fov_degrees=53.13),
            move,
        )
        for x in (-4, 4)
    }
    folder.mkdir(exist_ok=True)
    mottle.export_scene(scene, folder / "scene.ply")
    Run(folder / "gone", {}, cameras, [], georeference=georeference).write(folder)
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("run"), TILTED, Georeference.east_north_up(*PLACE).moved(TILTED))


class Map:
    def __init__(self, scene, folder, **options):
        self.files = folder / "photo.tif", folder / "heights.tif"
        ortho(scene, out=self.files[0], dsm=self.files[1], device="cpu", overwrite=True, **options)
        self.color, self.heights = (np.array(Image.open(file)) for file in self.files)
        with tifffile.TiffFile(self.files[0]) as file:
            tags, self.keys, self.is_tiled = file.pages[0].tags, file.geotiff_metadata, file.pages[0].is_tiled
            self.pixel, self.corner = tags["ModelPixelScaleTag"].value[0], tags["ModelTiepointTag"].value[3:5]
            self.levels = len(file.pages)
        self.roof = self.color[..., 0] > 128

    def middle_of_roof(self):
        row, column = np.argwhere(self.roof).mean(axis=0) + 0.5
        return np.add(self.corner, (column * self.pixel, -row * self.pixel))


def test_a_box_has_its_true_place_size_and_height_and_no_walls(run, tmp_path, capsys):
    drawn = Map(run, tmp_path, gsd=0.1)
    assert "pixels of 0.1 m in WGS 84 / UTM zone 33N" in capsys.readouterr().out
    assert (drawn.keys["ProjectedCSTypeGeoKey"], drawn.pixel, drawn.is_tiled) == (32633, 0.1, True)
    assert drawn.levels == 2
    assert np.abs(drawn.middle_of_roof() - on_map(BOX[None])[0, :2]).max() < 0.03
    assert math.sqrt(drawn.roof.sum()) == pytest.approx(100, abs=1)
    assert (drawn.color[..., 2] > 128).sum() == 0
    ground = (drawn.color[..., 1] > 250) & (drawn.color[..., 3] > 0)
    assert np.abs(drawn.heights[ground] - PLACE[2]).max() < 0.01
    assert np.abs(drawn.heights[drawn.color[..., 0] > 250] - PLACE[2] - 5).max() < 0.01


def test_what_fewer_than_two_photos_saw_has_no_data(run, tmp_path):
    drawn = Map(run, tmp_path)
    known = drawn.color[..., 3] > 0
    assert 35 / 400 <= drawn.pixel <= 40 / 400  # the photos' own, on the roof and on the ground
    assert known.sum() * drawn.pixel**2 == pytest.approx(32 * 40, rel=0.04)
    assert not known.all() and (drawn.heights[~known] == -9999).all() and not drawn.color[~known].any()


def test_tiles_leave_no_seams(run, tmp_path, monkeypatch):
    whole = Map(run, tmp_path, gsd=0.2)
    monkeypatch.setattr(drawing, "TILE", 64)
    monkeypatch.setattr(drawing, "_MOST_ROWS", 3000)
    pieces = Map(run, tmp_path, gsd=0.2)
    assert np.abs(whole.color.astype(int) - pieces.color).max() <= 1
    # Down a wall, rounding decides at which Gaussian the light falls to a half.
    assert np.abs(whole.heights - pieces.heights)[whole.color[..., 2] == 0].max() < 1e-3


@pytest.mark.parametrize(
    ("crs", "metre"),
    [("EPSG:31256", 1), ("EPSG:3857", 1.5), ("+proj=utm +zone=34 +datum=WGS84 +units=ft", 3.281)],
)
def test_another_system(run, tmp_path, crs, metre):
    drawn = Map(run, tmp_path, gsd=0.25, crs=crs)
    assert drawn.pixel == pytest.approx(0.25 * metre, rel=0.01)
    assert np.abs(drawn.middle_of_roof() - on_map(BOX[None], crs)[0, :2]).max() < drawn.pixel / 2
    unit = pyproj.CRS(crs).axis_info[0].unit_conversion_factor
    assert np.median(drawn.heights[drawn.roof]) * unit == pytest.approx(PLACE[2] + 5, abs=0.01)


def test_a_site_of_kilometres_follows_the_map_and_the_earths_curve():
    place = Georeference.east_north_up(*PLACE)
    frame = MapFrame.on_earth(place, UTM, torch.zeros(3).double(), 3000)
    points = torch.tensor([[2500.0, -1500, 200], [-2000, 2000, -50]]).double()
    assert (
        np.abs((frame.origin + frame.units * frame.flat(points)).numpy() - on_map(points.numpy())).max()
        < 2e-3
    )
    assert (frame.world(frame.flat(points)) - points).abs().max() < 2e-3


def test_edits_move_the_scene_and_not_its_place(tmp_path):
    run = write_run(tmp_path / "run", TILTED, Georeference.east_north_up(*PLACE).moved(TILTED))
    main(["edit", str(run), "--upright", "--scale", "3"])
    assert np.abs(Map(run, tmp_path, gsd=0.25).middle_of_roof() - on_map(BOX[None])[0, :2]).max() < 0.1


def test_shared_files_do_not_learn_the_place(run, tmp_path):
    main(["export", str(run), str(tmp_path / "shared.ply")])
    header = (tmp_path / "shared.ply").read_bytes().partition(b"end_header")[0]
    assert b"EPSG" not in header and b"georeference" not in header
    with pytest.raises(InputError, match="Nothing says where it lies"):
        Map(tmp_path / "shared.ply", tmp_path, crs=UTM)


def test_a_scene_without_a_place_keeps_its_own_coordinates(tmp_path, capsys):
    drawn = Map(write_run(tmp_path / "run", Similarity(), None), tmp_path, gsd=0.25)
    assert "scene's own units" in capsys.readouterr().out and not drawn.keys
    assert np.abs(drawn.middle_of_roof() - BOX[:2]).max() < 0.1

    facade = Map(tmp_path / "run", tmp_path, gsd=0.25, up=(0, -1, 0))
    wall = np.argwhere(facade.color[..., 2] > 128)
    assert (np.ptp(wall, axis=0) + 1).tolist() == pytest.approx([20, 40], abs=2)
    assert facade.corner[1] - wall[:, 0].min() * 0.25 == pytest.approx(5, abs=0.5)

    far = Similarity.from_euler((0, 0, 0), (641000, 5340000, 300))
    drawn = Map(write_run(tmp_path / "far", far, None), tmp_path, gsd=0.25, crs=UTM)
    assert np.abs(drawn.middle_of_roof() - BOX[:2] - (641000, 5340000)).max() < 0.1
    assert drawn.keys["ProjectedCSTypeGeoKey"] == 32633


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gsd": 0.0}, "positive number"),
        ({"gsd": math.nan}, "positive number"),
        ({"gsd": 1e-300}, "Raise --gsd"),
        ({"gsd": 1e300}, "Lower --gsd"),
        ({"crs": "EPSG:4326"}, "counts in degrees"),
        ({"crs": "the moon"}, "not the coordinate system"),
        ({"crs": "+proj=cea +lat_ts=0"}, "stretches"),
        ({"up": (0, 0, 0)}, "direction"),
        ({"up": (0, 0, 1), "crs": UTM}, "Give one"),
        ({"dsm": "a.tif"}, "a file of its own"),
        ({"dsm": "a.png"}, "in .tif"),
    ],
)
def test_bad_requests_write_nothing(run, tmp_path, options, words):
    options = {name: tmp_path / value if name == "dsm" else value for name, value in options.items()}
    with pytest.raises(InputError, match=words):
        ortho(run, out=tmp_path / "a.tif", device="cpu", **options)
    assert not list(tmp_path.iterdir())


def test_a_map_is_never_taken_for_a_photo_and_never_replaces_one(run, tmp_path):
    for index in range(3):
        Image.new("RGB", (8, 6)).save(tmp_path / f"IMG_{index}.tif")
    Map(run, tmp_path, gsd=1.0)
    assert sorted(each.name for each in photos_under(tmp_path)) == ["IMG_0.tif", "IMG_1.tif", "IMG_2.tif"]
    with pytest.raises(InputError, match="never replaces"):
        ortho(run, out=tmp_path / "IMG_1.tif", overwrite=True)
    with pytest.raises(InputError, match="--overwrite"):
        ortho(run, out=tmp_path / "photo.tif")


def test_an_interrupted_map_leaves_the_earlier_one(run, tmp_path, monkeypatch):
    before = [file.read_bytes() for file in Map(run, tmp_path, gsd=1.0).files]
    monkeypatch.setattr(drawing.MapDrawer, "_tile", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        Map(run, tmp_path, gsd=0.5)
    assert [file.read_bytes() for file in sorted(tmp_path.iterdir(), reverse=True)] == before


def test_faint_detail_gives_the_height_of_the_ground_that_it_lies_over(tmp_path):
    detail = sheet((0, 0, 0), (10, 10, 0), RED)
    detail = replace(detail, opacity_logits=torch.full((len(detail),), -3.0))
    scene = mottle.concatenate([detail, sheet((0, 0, -2), (20, 20, 0), GREEN, 2)])
    mottle.export_scene(scene, tmp_path / "lawn.ply")
    drawn = Map(tmp_path / "lawn.ply", tmp_path, gsd=0.1, up=(0, 0, 1))
    middle = drawn.heights.shape[0] // 2, drawn.heights.shape[1] // 2
    assert drawn.color[middle][1] > 200 and drawn.heights[middle] == pytest.approx(0, abs=0.01)


def test_thin_ground_has_the_colour_that_it_had_over_the_runs_background(tmp_path):
    ground = sheet((0, 0, 0), (50, 50, 0), GREEN, 0.5)
    ground = replace(ground, opacity_logits=torch.full((len(ground),), -1.0))
    drawn = Map(write_run(tmp_path / "run", Similarity(), None, ground), tmp_path, gsd=0.5)
    seen = mottle.render(ground, Camera.look_at((0, 0, 40), (0, 0, 0), up=(0, 1, 0), width=400, height=400))
    green = 255 * float(seen.color[..., 1].median())
    assert green < 200 and np.median(drawn.color[..., 1]) == pytest.approx(green, abs=4)

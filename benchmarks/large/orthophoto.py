"""How true the maps of `mottle ortho` are. The saved GeoTIFFs are read by tifffile and Pillow, and not by GDAL.

    python -m benchmarks large orthophoto town RUN --side 48 [--out FOLDER]
    python -m benchmarks large orthophoto gps CAPTURE PHOTO.tif HEIGHTS.tif

`town` compares a run of site.py's site with its true picture and heights, between the outermost cameras.

shift    The displacement that best explains the difference between the two pictures, in each patch of 64 pixels.
heights  The error in ground samples of every pixel, and of those more than two pixels from a step.
walls    The share of the pixels just outside a building that are both raised and unlike the ground that is there.

`gps` finds where each photo was taken from the map alone, by pycolmap's SIFT and absolute pose, and compares that
with the photo's EXIF.
"""

import json
import math
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pyproj
import tifffile
import tyro
from PIL import Image
from scipy import ndimage

from benchmarks.large.site import LAMPS, PLOT, REACH, town
from mottle import Camera, read_capture, read_photos
from mottle.cli.ortho import command as ortho
from mottle.datasets.demo.exposing import expose
from mottle.datasets.demo.lighting import Lighting
from mottle.datasets.demo.tracing import Tracer
from mottle.datasets.finding import gps_in

_FAR = 1e4  # a pinhole from here leans a roof by under a hundredth of a pixel
_TILE, _PATCH = 256, 64
_STEP = 4  # ground samples between neighbouring pixels, from which on there is a wall
_FEWEST_MATCHES = 30

Grid = tuple[float, float, float]  # the west and north edges, and the side of a pixel


def truth(
    side: int, width: int, west: float, north: float, pixel: float, size: int
) -> tuple[np.ndarray, ...]:
    """The colours and heights of a square of `size` pixels."""
    plots = town(np.random.default_rng(0), side)
    radius = PLOT * (side / 2 + REACH) * math.sqrt(2)
    everything = Tracer([shape for shapes in plots.values() for shape in shapes])
    lighting = Lighting(everything, radius, min(round(radius * width / 2), 3000), map, LAMPS)
    whole = -(-size // _TILE) * _TILE
    color, heights = np.zeros((whole, whole, 3), np.uint8), np.zeros((2 * whole, 2 * whole))
    for row, column in product(range(0, size, _TILE), repeat=2):
        x, y = west + (column + _TILE / 2) * pixel, north - (row + _TILE / 2) * pixel
        fov = math.degrees(2 * math.atan(_TILE * pixel / 2 / _FAR))
        camera = Camera.look_at(
            (x, y, _FAR), (x, y, 0), up=(0, 1, 0), width=_TILE, height=_TILE, fov_degrees=fov
        )
        middle, reach = np.array([x, y]) / PLOT + side / 2, _TILE * pixel / 2 / PLOT + 1
        near = [
            shape for place, shapes in plots.items() if abs(place - middle).max() < reach for shape in shapes
        ]
        exposure = expose(Tracer(near), lighting, camera)
        color[row : row + _TILE, column : column + _TILE] = exposure.pixels()[..., :3]
        heights[2 * row : 2 * (row + _TILE), 2 * column : 2 * (column + _TILE)] = _FAR - exposure.depth
    return color[:size, :size], heights.reshape(whole, 2, whole, 2).mean(axis=(1, 3))[:size, :size]


def shifts(ours: np.ndarray, true: np.ndarray) -> np.ndarray:
    """In pixels, for each patch: the peak of the correlation, refined by a step of Lucas and Kanade's method."""
    a, b = (ndimage.gaussian_filter(each.astype(float), (1, 1, 0)) for each in (ours, true))
    found = []
    for row, column in product(range(4, len(a) - _PATCH - 3, _PATCH), repeat=2):

        def patch(
            image: np.ndarray, down: int = 0, across: int = 0, row: int = row, column: int = column
        ) -> np.ndarray:
            part = image[row + down : row + down + _PATCH, column + across : column + across + _PATCH]
            return part - part.mean(axis=(0, 1))

        whole = min(product(range(-4, 5), repeat=2), key=lambda by: np.square(patch(a, *by) - patch(b)).sum())
        slopes = np.stack([each.ravel() for each in np.gradient(patch(b), axis=(0, 1))], axis=1)
        rest = np.linalg.lstsq(slopes, (patch(b) - patch(a, *whole)).ravel(), rcond=None)[0]
        found.append(np.hypot(*(whole + rest)))
    return np.array(found)


def read_map(photo: Path, heights: Path) -> tuple[np.ndarray, np.ndarray, Grid, int | None]:
    """Both files' pixels, their grid, and the EPSG code of their system."""
    with tifffile.TiffFile(photo) as file:
        tags, code = file.pages[0].tags, (file.geotiff_metadata or {}).get("ProjectedCSTypeGeoKey")
        west, north = tags["ModelTiepointTag"].value[3:5]
        grid = west, north, tags["ModelPixelScaleTag"].value[0]
    Image.MAX_IMAGE_PIXELS = None
    return np.array(Image.open(photo)), np.array(Image.open(heights)), grid, code and int(code)


def against_the_town(
    run: Path, /, side: int, width: int = 320, gsd: float | None = None, out: Path | None = None
) -> None:
    """
    Args:
        run: Trained on the site.
        side: As the site was generated with.
        width: The same.
        gsd: By default that of the photos.
        out: A folder for the truth, the orthophoto and the height errors, side by side.
    """
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "photo.tif"), Path(folder, "heights.tif")
        ortho(run, out=files[0], dsm=files[1], gsd=gsd, up=(0, 0, 1))
        photo, heights, grid, _ = read_map(*files)
    compare(photo, heights, grid, side, width, out and out / f"{run.name}.png")


def compare(
    photo: np.ndarray,
    heights: np.ndarray,
    grid: Grid,
    side: int,
    width: int,
    out: Path | None,
) -> None:
    west, north, pixel = grid
    left, top = round((-PLOT * side / 2 - west) / pixel), round((north - PLOT * (side / 2 - 1)) / pixel)
    size = round(PLOT * (side - 1) / pixel)
    photo, heights = (each[top : top + size, left : left + size] for each in (photo, heights))
    color, true = truth(side, width, west + left * pixel, north - top * pixel, pixel, size)

    errors, moved = (heights - true) / pixel, shifts(photo[..., :3], color)
    level = ndimage.maximum_filter(true, 5) - ndimage.minimum_filter(true, 5) < 2 * _STEP * pixel
    beside = (ndimage.maximum_filter(true, 9) - true > 3 * _STEP * pixel) & (
        ndimage.maximum_filter(true, 3) - true < _STEP * pixel
    )
    unlike = abs(photo[..., :3].astype(int) - color).max(axis=2) > 32
    scores = {
        "pixels": size**2,
        "gsd": pixel,
        "with data": (photo[..., 3] > 0).mean(),
        "psnr": -10 * math.log10(np.square((photo[..., :3] - color.astype(float)) / 255).mean()),
        "shift, median": np.median(moved),
        "shift, most": moved.max(),
        "height error, median": np.median(abs(errors)),
        "height bias": np.median(errors),
        "heights within 2": (abs(errors) <= 2).mean(),
        "heights within 2, off steps": (abs(errors[level]) <= 2).mean(),
        "walls": (unlike & (errors > _STEP))[beside].mean(),
    }
    print(json.dumps({name: round(float(value), 4) for name, value in scores.items()}))
    if out:
        signed = np.stack(
            [-errors.clip(-8, 0), abs(errors).clip(0, 8), errors.clip(0, 8)], axis=2
        )  # red is too high
        sheet = np.hstack(
            [each[:640, -640:] for each in (color, photo[..., :3], (255 - 31 * signed).astype(np.uint8))]
        )
        out.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(sheet).save(out)


def against_gps(capture: Path, photo: Path, heights: Path, /, size: int = 800, every: int = 1) -> None:
    """
    Args:
        capture: Gives the photos and their lens; its poses are not used.
        photo: The orthophoto.
        heights: The height map.
        size: The longer side at which the photos are matched.
        every: Take every so many photos.
    """
    import pycolmap  # after Pillow, whose zlib it would otherwise replace

    color, surface, (west, north, pixel), code = read_map(photo, heights)
    to_map = pyproj.Transformer.from_crs(4326, code, always_xy=True)
    extractor = pycolmap.FeatureExtractor.create(device=pycolmap.Device.cpu)

    def features(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keypoints, descriptors = extractor.extract_from_uint8_array(
            np.array(Image.fromarray(pixels).convert("L"))
        )
        return np.array([(each.x, each.y) for each in keypoints]), np.asarray(descriptors.data, np.float32)

    places, known = features(color)
    points = np.c_[places * (pixel, -pixel), surface[places[:, 1].astype(int), places[:, 0].astype(int)]]
    views, offsets = read_capture(capture).views[::every], []
    for view, (camera, picture) in zip(views, read_photos(views, max_size=size), strict=True):
        pixels, looks = features((255 * picture).byte().numpy())
        nearest = (looks @ known.T).argmax(axis=1)
        lens = [camera.fx, camera.fy, camera.cx, camera.cy]
        model = pycolmap.Camera(model="PINHOLE", width=camera.width, height=camera.height, params=lens)
        options = pycolmap.AbsolutePoseEstimationOptions()
        options.ransac.mergedict({"max_error": 3, "random_seed": 0, "min_inlier_ratio": 0.02})
        found = pycolmap.estimate_and_refine_absolute_pose(pixels, points[nearest], model, options)
        if found and found["num_inliers"] >= _FEWEST_MATCHES and (fix := gps_in(view.path)) is not None:
            position = found["cam_from_world"].inverse().translation + np.array([west, north, 0])
            offsets.append(position - (*to_map.transform(*fix[:2]), fix[2]))
    print(f"EPSG:{code}: {len(offsets)} of {len(views)} photos found on the map. Metres from their GPS:")
    print("  median east, north, up:", np.median(offsets, axis=0).round(2))
    print(
        f"  median distance across the ground: {np.median(np.linalg.norm(np.array(offsets)[:, :2], axis=1)):.2f}"
    )


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"town": against_the_town, "gps": against_gps})

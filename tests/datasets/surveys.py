"""A small drone survey whose place on the Earth is known. Positions come from pyproj, and not from Mottle."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pyproj
from PIL import ExifTags, Image
from scipy import ndimage
from scipy.spatial.transform import Rotation

PLACE = (16.9, 48.2, 310.0)  # nearly two degrees from the middle of UTM zone 33, so grid north is turned
UTM = "EPSG:32633"
WIDTH, HEIGHT, FOCAL, K1 = 400, 300, 300.0, -0.08
TARGETS = np.array([(-14, -12, 0), (15, -13, 1.5), (13, 14, 0.5), (-15, 12, 3), (1, 2, 6), (-6, 9, 1.0)])
ROOF = (6, -3, 8.0)  # the middle of a red square, 12 m wide, in the photos of `write_flight`


def geodetic_of(local: np.ndarray, place: tuple[float, float, float] = PLACE) -> np.ndarray:
    """[N, 3] from metres east, north and up."""
    steps = f"+proj=pipeline +step +proj=cart +ellps=WGS84 +step +proj=topocentric +ellps=WGS84 +lon_0={place[0]} "
    to_local = pyproj.Transformer.from_pipeline(f"{steps} +lat_0={place[1]} +h_0={place[2]}")
    return np.array(to_local.transform(*np.array(local, float).T.tolist(), direction="INVERSE")).T


def on_map(local: np.ndarray, crs: str = UTM) -> np.ndarray:
    longitudes, latitudes, heights = geodetic_of(local).T.tolist()
    to_map = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    return np.array([*to_map.transform(longitudes, latitudes), heights]).T


def gps_exif(longitude: float, latitude: float, height: float) -> Image.Exif:
    def parts(degrees: float) -> tuple[float, float, float]:
        whole, seconds = divmod(abs(degrees) * 3600, 3600)
        return whole, seconds // 60, round(seconds % 60, 5)

    exif, tags = Image.Exif(), ExifTags.GPS
    exif[ExifTags.IFD.GPSInfo] = {
        tags.GPSLatitudeRef: "NS"[int(latitude < 0)],
        tags.GPSLatitude: parts(latitude),
        tags.GPSLongitudeRef: "EW"[int(longitude < 0)],
        tags.GPSLongitude: parts(longitude),
        tags.GPSAltitude: round(float(height), 3),
    }
    return exif


@dataclass
class Survey:
    """Nine photos from 50 m. The model's frame is turned, scaled and shifted from east, north and up."""

    folder: Path
    turn: np.ndarray
    scale: float
    shift: np.ndarray

    def __post_init__(self) -> None:
        self.centres = np.array([(x, y, 50.0) for x, y in product((-12, 0, 12), repeat=2)])
        wobble = Rotation.from_rotvec(np.random.default_rng(0).normal(0, 0.03, (9, 3))).as_matrix()
        self.rotations = wobble @ np.diag([1.0, -1, -1])
        self.names = [f"DJI {index}.jpg" for index in range(9)]

    def in_model(self, local: np.ndarray) -> np.ndarray:
        return self.scale * local @ self.turn.T + self.shift

    def write(self, gps_offset: tuple[float, float, float] | None) -> "Survey":
        (self.folder / "images").mkdir(parents=True)
        (model := self.folder / "sparse").mkdir()
        (model / "cameras.txt").write_text(f"1 SIMPLE_RADIAL {WIDTH} {HEIGHT} {FOCAL} 200 150 {K1}\n")
        fixes, lines = geodetic_of(self.centres + (gps_offset or 0)), []
        for index, name in enumerate(self.names):
            exif = Image.Exif() if gps_offset is None else gps_exif(*fixes[index])
            Image.new("RGB", (WIDTH, HEIGHT), (25 * index, 90, 90)).save(
                self.folder / "images" / name, exif=exif
            )
            rotation = self.rotations[index] @ self.turn.T
            pose = (
                *np.roll(Rotation.from_matrix(rotation).as_quat(), 1),
                *-rotation @ self.in_model(self.centres[index]),
            )
            lines.append(f"{index + 1} {' '.join(map(str, pose))} 1 {name}\n\n")
        (model / "images.txt").write_text("".join(lines))
        return self

    def marks(self, crs: str = UTM, targets: np.ndarray = TARGETS) -> list[list]:
        """The rows of a gcp_list.txt, whose pixel centres are whole numbers."""
        rows = []
        for number, (target, surveyed) in enumerate(zip(targets, on_map(targets, crs), strict=True)):
            for name, rotation, centre in zip(self.names, self.rotations, self.centres, strict=True):
                x, y, z = rotation @ (target - centre)
                ideal = np.array([x, y]) / z
                column, row = FOCAL * ideal * (1 + K1 * ideal @ ideal) + (199.5, 149.5)
                if 0 < column < WIDTH - 1 and 0 < row < HEIGHT - 1:
                    rows.append([*surveyed, column, row, name, f"P{number}"])
        return rows

    def write_control(self, rows: list[list], header: str = "WGS84 UTM 33N") -> None:
        (self.folder / "gcp_list.txt").write_text(
            "\n".join([header, *(" ".join(map(str, row)) for row in rows)])
        )


def write_survey(folder: Path, gps_offset: tuple[float, float, float] | None = (0, 0, 0)) -> Survey:
    turn = Rotation.from_rotvec([0.9, -1.7, 0.4]).as_matrix()
    return Survey(folder, turn, 0.07, np.array([1.0, -2, 0.5])).write(gps_offset)


def write_flight(folder: Path) -> None:
    """Bare photos of a roof above blotchy ground, with GPS that is some metres off, and ground control points."""
    folder.mkdir()
    survey, random = Survey(folder, np.eye(3), 1.0, np.zeros(3)), np.random.default_rng(0)
    blotches = ndimage.gaussian_filter(random.normal(size=(600, 600)), 2.5)
    pixels = np.stack(np.meshgrid(np.arange(WIDTH) - 199.5, np.arange(HEIGHT) - 149.5), axis=-1) / FOCAL
    ideal = pixels
    for _ in range(10):
        ideal = pixels / (1 + K1 * np.square(ideal).sum(axis=-1, keepdims=True))
    fixes = geodetic_of(survey.centres + np.array([3, -2, 20]))
    for name, rotation, centre, fix in zip(
        survey.names, survey.rotations, survey.centres, fixes, strict=True
    ):
        rays = np.dstack([ideal, np.ones((HEIGHT, WIDTH))]) @ rotation
        ground, roof = (centre[:2] + rays[..., :2] / rays[..., 2:] * (z - centre[2]) for z in (0, ROOF[2]))
        on_roof = (np.abs(roof - ROOF[:2]) < 6).all(axis=-1, keepdims=True)
        places = 300 + 5 * np.where(on_roof, roof + 40, ground)
        grey = (0.65 + 0.2 * ndimage.map_coordinates(blotches, places.T, order=1).T / blotches.std()).clip(
            0, 1
        )
        color = grey[..., None] * np.where(on_roof, (255, 40, 40), (190, 230, 150))
        exif = gps_exif(*fix)
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: 26}
        Image.fromarray(color.astype(np.uint8)).save(folder / name, exif=exif, quality=95)
    survey.write_control(survey.marks())

"""Pairs cameras with photos where a camera file gives no folders, and several folders use the same names.

Every flight of a drone starts again at DJI_0001.JPG, and the cameras of a rig number their photos alike.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count, pairwise
from pathlib import Path

import numpy as np

from mottle.datasets import geodesy, images
from mottle.datasets.finding import (
    PHOTO_FOLDERS,
    MissingPhotosError,
    PhotoHeader,
    candidate_files,
    child,
    find_photos,
    folded,
    gps_in,
    match_photos,
    natural,
    portable,
)
from mottle.datasets.notes import counted, listed
from mottle.errors import InputError

_CLEARLY_NEARER = (
    0.5  # a photo's GPS fix is at most this share as far from its camera as that of any namesake
)


@dataclass(frozen=True, eq=False)
class ListedPhoto:
    """What a camera file tells of a photo."""

    name: str
    labels: tuple[str, ...] = ()  # of its group and its sensor, which are often named after its folder
    sensor: Hashable = None
    size: tuple[int, int] | None = None
    position: np.ndarray | None = None  # geocentric, or about east, north and up


def find_listed_photos(
    listings: Sequence[ListedPhoto], source: Path, notes: list[str], folders: Sequence[Path] = ()
) -> list[tuple[str, PhotoHeader] | None]:
    """The photo of each listing, in the first of `folders` that holds most, with a name that no other has."""
    names, best = [listing.name for listing in listings], None
    for folder in dict.fromkeys(folders or [child(source.parent, name) for name in PHOTO_FOLDERS]):
        pairing = _Pairing(listings, folder)
        best = pairing if best is None or pairing.found > best.found else best
        if best.found == (len(names), len(names)):
            break
    assert best is not None
    folder, doubtful = best.folder, {index for index, files in enumerate(best.files) if len(files) > 1}
    if best.has_namesakes:
        names = [
            portable(files[0].relative_to(folder).as_posix())
            if len(files) == 1 and files[0].is_relative_to(folder)
            else name
            for name, files in zip(names, best.files, strict=True)
        ]
    if doubtful:
        rivals = listed([str(path.relative_to(folder)) for path in best.files[min(doubtful)]])
        cause = (
            f"nothing tells which of several photos of one name belongs to {counted(len(doubtful), 'camera')} of "
            f"{source}, such as {rivals}. Put the folder before each name in that file, or remove the other photos."
        )
        if 2 * len(doubtful) > len(names):
            raise MissingPhotosError(f"Folders reuse the names of photos, and {cause}")
        notes.append(f"Skipped some cameras, since {cause}")
    elif best.evidence:
        notes.append(
            f"Folders reuse the names of photos, which are told apart by {' and '.join(best.evidence)}."
        )
    wanted = [name for index, name in enumerate(names) if index not in doubtful]
    photos = find_photos(wanted, folder, source, notes, anywhere=True)
    return [
        None if index in doubtful or name not in photos else (name, photos[name])
        for index, name in enumerate(names)
    ]


class _Pairing:
    """Narrows down the files that each listing could be, by the surest evidence first."""

    def __init__(self, listings: Sequence[ListedPhoto], folder: Path) -> None:
        self.folder, self._listings, self.evidence = folder, listings, list[str]()
        names = Counter(listing.name for listing in listings)
        unique = match_photos([name for name in names if names[name] == 1], folder, anywhere=True)
        others = candidate_files(
            [name for name in names if name not in unique], folder, set(unique.values()), True
        )
        self.files = [
            [unique[each.name]] if each.name in unique else others.get(each.name, []) for each in listings
        ]
        self.has_namesakes = any(len(files) > 1 for files in self.files)
        steps = {
            "their groups and sensors": self._by_label,
            "their shapes": self._by_shape,
            "GPS": self._by_gps,
            "the photos listed with them": self._by_series,
            "order alone: the folders are taken in the order of their names, so rename them if the cameras are "
            "listed in another": self._by_order,
        }
        for evidence, step in steps.items():
            before = sum(map(len, self.files))
            if self._open():
                step()
            if sum(map(len, self.files)) < before:
                self.evidence.append(evidence)

    @property
    def found(self) -> tuple[int, int]:
        """How many listings have one file, and how many have any."""
        return len({files[0] for files in self.files if len(files) == 1}), sum(map(bool, self.files))

    def _open(self) -> list[int]:
        return [index for index, files in enumerate(self.files) if len(files) > 1]

    def _narrow(self, index: int, files: list[Path]) -> None:
        self.files[index] = files or self.files[index]

    def _by_label(self) -> None:
        for index in self._open():
            for label in self._listings[index].labels:
                self._narrow(
                    index,
                    [
                        path
                        for path in self.files[index]
                        if f"/{folded(label)}/" in f"/{folded(path.relative_to(self.folder).as_posix())}"
                    ],
                )

    def _by_shape(self) -> None:
        size_of = cache(_size)
        for index in self._open():
            if size := self._listings[index].size:
                self._narrow(
                    index, [path for path in self.files[index] if images.same_shape(size_of(path), size)]
                )

    def _by_gps(self) -> None:
        from scipy.optimize import linear_sum_assignment

        rivals, positions = defaultdict(list), {}
        for index, choices in enumerate(self.files):
            if (
                choices
                and (position := self._listings[index].position) is not None
                and np.isfinite(position).all()
            ):
                positions[index] = position
                rivals[tuple(choices)].append(index)
        fixes = {path: fix for files in rivals for path in files if (fix := gps_in(path)) is not None}
        groups = {files: indices for files, indices in rivals.items() if fixes.keys() >= set(files)}
        if not any(len(files) > 1 for files in groups):
            return
        cameras, places = _in_one_frame(groups, positions, fixes)
        for files, indices in groups.items():
            gaps = np.array(
                [[np.linalg.norm(cameras[index] - places[path]) for path in files] for index in indices]
            )
            for row, column in zip(*linear_sum_assignment(np.square(gaps)), strict=True):
                if (gaps[row, column] < _CLEARLY_NEARER * np.delete(gaps[row], column)).all():
                    self.files[indices[row]] = [files[column]]

    def _series(self) -> list[list[int]]:
        """Listings that come from one folder, as far as their order shows."""
        by_sensor, series = defaultdict(list), list[list[int]]()
        for index, listing in enumerate(self._listings):
            if self.files[index]:
                by_sensor[listing.labels, listing.sensor].append(index)
        for indices in by_sensor.values():
            names = [natural(self._listings[index].name) for index in indices]
            # A file that is sorted by name has namesakes side by side, and another starts each folder afresh.
            if 2 * sum(a == b for a, b in pairwise(names)) > len(names) - len(set(names)):
                counters = {name: count() for name in names}
                numbers = [next(counters[name]) for name in names]
            else:
                numbers = np.cumsum([0, *(b <= a for a, b in pairwise(names))]).tolist()
            parts = defaultdict(list)
            for number, index in zip(numbers, indices, strict=True):
                parts[number].append(index)
            series += parts.values()
        return sorted(series)

    def _homes(self, series: list[int]) -> list[Path]:
        """The folders that have a photo for all of a series, or else for all of it that is still in doubt."""
        for indices in (series, [index for index in series if len(self.files[index]) > 1]):
            if indices and (
                homes := set.intersection(*({path.parent for path in self.files[i]} for i in indices))
            ):
                return sorted(homes, key=lambda folder: natural(str(folder)))
        return []

    def _settle(self, series: list[int], home: Path) -> None:
        for index in series:
            self._narrow(index, [path for path in self.files[index] if path.parent == home])

    def _drop_taken(self) -> None:
        taken = {files[0] for files in self.files if len(files) == 1}
        for index in self._open():
            self._narrow(index, [path for path in self.files[index] if path not in taken])

    def _by_series(self) -> None:
        every, before = self._series(), None
        while before != (before := sum(map(len, self.files))):
            self._drop_taken()
            for series in every:
                if len(homes := self._homes(series)) == 1:
                    self._settle(series, homes[0])

    def _by_order(self) -> None:
        """Only where there are just as many series as folders, and each could be in any of them."""
        rivals = defaultdict(list)
        for series in self._series():
            if any(len(self.files[index]) > 1 for index in series):
                rivals[tuple(self._homes(series))].append(series)
        for homes, every in rivals.items():
            if len(homes) == len(every):
                for series, home in zip(every, homes, strict=True):
                    self._settle(series, home)


def _size(path: Path) -> tuple[int, int]:
    try:
        with images.opened(path) as image:
            return images.stored_size(image)
    except InputError:
        return 1, 10**6


def _in_one_frame(
    groups: dict[tuple[Path, ...], list[int]], cameras: dict[int, np.ndarray], fixes: dict[Path, np.ndarray]
) -> tuple[dict[int, np.ndarray], dict[Path, np.ndarray]]:
    """Both in metres east, north and up.

    However namesakes are paired, their cameras and their fixes have one mean. Those means give the map's offset,
    its unit and how its north is turned.
    """
    to_local = geodesy.local_from_geocentric(next(iter(fixes.values())))
    earth = geodesy.geocentric(np.stack(list(fixes.values())))
    places = dict(zip(fixes, geodesy.transformed(to_local, earth), strict=True))
    positions = np.stack(list(cameras.values()))
    if np.linalg.norm(np.median(positions, axis=0) - np.median(earth, axis=0)) < 1e5:
        positions = geodesy.transformed(to_local, positions)
    cameras = dict(zip(cameras, positions, strict=True))
    means = [
        (
            np.mean([cameras[index] for index in indices], axis=0),
            np.mean([places[path] for path in files], axis=0),
        )
        for files, indices in groups.items()
        if len(files) == len(indices)
    ]
    if not means:
        return cameras, places
    ours, theirs = np.swapaxes(means, 0, 1)
    a, b = ((each - each.mean(axis=0)) @ (1, 1j, 0) for each in (ours, theirs))
    turn = (np.vdot(a, b) + 1) / (np.vdot(a, a) + 1)  # with no spread to go by, it is 1
    matrix = np.array([[turn.real, -turn.imag, 0], [turn.imag, turn.real, 0], [0, 0, abs(turn)]])
    return {
        index: matrix @ (each - ours.mean(axis=0)) + theirs.mean(axis=0) for index, each in cameras.items()
    }, places

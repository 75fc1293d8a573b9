"""Chooses the aligned cameras of a project, places them in its world, and pairs them with their photos."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from mottle.datasets import geodesy
from mottle.datasets.assembly import PosedPhoto, pose_from_axes, views_from_photos
from mottle.datasets.capture import Capture
from mottle.datasets.exif import number
from mottle.datasets.finding import portable, refuse_too_many, view_name
from mottle.datasets.lens import Calibration
from mottle.datasets.metashape.elements import REMEDY, is_off, numbers_in, parse, similarity_in
from mottle.datasets.metashape.sensors import bands_of, calibration_of, has_rolling_shutter
from mottle.datasets.notes import ROLLING_SHUTTER, counted, listed
from mottle.datasets.pairing import ListedPhoto, find_listed_photos
from mottle.datasets.points import points_beside
from mottle.datasets.text_files import beginning
from mottle.errors import InputError


@dataclass(frozen=True, eq=False)
class _Aligned:
    """A camera that has a pose."""

    element: Element
    group: str
    sensor: Element
    master: Element  # the camera whose transform places it: itself, unless it is a secondary one of a rig

    @property
    def name(self) -> str:
        return portable(self.element.get("label", ""))


def is_metashape(path: Path) -> bool:
    start = beginning(path)
    return bool(re.search(r"<document\b.*<chunk\b|<!DOCTYPE\s+document\b", start, re.DOTALL))


def read_metashape(path: Path) -> Capture:
    notes: list[str] = []
    chunk, component, cameras = _largest_part(path, parse(path), notes)
    world_from_chunk = _placement(path, chunk, component)
    matrices = np.stack([world_from_chunk @ _chunk_from_camera(path, camera) for camera in cameras])
    place = _declared_system(chunk, cameras, matrices[:, :3, 3])

    @cache
    def calibration(sensor: Element) -> Calibration:
        return calibration_of(sensor, f"In {path}, sensor {sensor.get('id')}")

    listings = [
        _listing(camera, matrix[:3, 3], place) for camera, matrix in zip(cameras, matrices, strict=True)
    ]
    photos = []
    for camera, matrix, found in zip(
        cameras, matrices, find_listed_photos(listings, path, notes), strict=True
    ):
        if found is not None:
            name, file = found
            pose = pose_from_axes(
                matrix[:3, :3], matrix[:3, 3], f"In {path}, the camera {name} has a transform"
            )
            photos.append(PosedPhoto(view_name(file.named(name)), file, pose, calibration(camera.sensor)))
    views = views_from_photos(photos, path, notes)
    notes += _remarks(cameras)
    points = points_beside(path.parent, views, notes, place)
    return Capture(
        path.parent,
        "Metashape XML",
        views,
        *points,
        notes=notes,
        georeference=place.georeference if place else None,
    )


def _largest_part(path: Path, root: Element, notes: list[str]) -> tuple[Element, str | None, list[_Aligned]]:
    """The chunk and component with most aligned cameras, and those. Each has a frame of its own."""
    parts, idle, other_bands = defaultdict(list), [], []
    for chunk in root.findall("chunk"):
        sensors = {sensor.get("id"): sensor for sensor in chunk.iterfind("sensors/sensor")}
        groups = {
            camera: group.get("label", "") for group in chunk.iterfind("cameras//group") for camera in group
        }
        cameras = chunk.findall("cameras//camera")
        by_id = {camera.get("id"): camera for camera in cameras if "id" in camera.attrib}
        for camera in cameras:
            primary = by_id.get(camera.get("master_id"), camera)
            master = primary if camera.find("transform") is None else camera
            if master.find("transform") is None or is_off(camera):
                idle.append(camera.get("label", "?"))
                continue
            if (sensor := sensors.get(camera.get("sensor_id"))) is None:
                raise InputError(
                    f"A camera in {path} has the sensor {camera.get('sensor_id')}, which is not there. {REMEDY}"
                )
            if bands_of(sensor) != bands_of(sensors.get(primary.get("sensor_id"), sensor)):
                other_bands.append(camera.get("label", "?"))
            else:
                component = camera.get("component_id", primary.get("component_id"))
                parts[chunk, component].append(_Aligned(camera, groups.get(camera, ""), sensor, master))
    if not parts:
        raise InputError(f"{path} holds no aligned cameras. Align the photos in Metashape. {REMEDY}")
    (chunk, component), aligned = max(parts.items(), key=lambda part: len(part[1]))
    refuse_too_many(len(aligned), path)
    if idle:
        notes.append(f"Skipped {counted(len(idle), 'camera')} disabled or with no transform: {listed(idle)}.")
    if other_bands:
        notes.append(
            f"Skipped {counted(len(other_bands), 'secondary camera')} of a rig, for seeing other bands of light "
            f"than the first: {listed(other_bands)}."
        )
    if others := sum(map(len, parts.values())) - len(aligned):
        notes.append(f"Using the largest component, and not the {counted(others, 'camera')} of the others.")
    return chunk, component, aligned


def _placement(path: Path, chunk: Element, component: str | None) -> np.ndarray:
    """[4, 4] from the solver's frame to the project's, which is geocentric if that is geo-referenced."""
    owners = [each for each in chunk.iterfind("components/component") if each.get("id") == component]
    for owner in [*owners, chunk]:
        if (transform := owner.find("transform")) is not None:
            return similarity_in(transform, "translation", f"In {path}, the chunk's transform")
    return np.eye(4)


def _chunk_from_camera(path: Path, camera: _Aligned) -> np.ndarray:
    """A secondary sensor gives its axes and its position in the frame of the rig's first camera."""
    matrix = numbers_in(camera.master, "transform", 16, f"In {path}, the camera {camera.name}").reshape(4, 4)
    if camera.master is camera.element:
        return matrix
    return matrix @ similarity_in(camera.sensor, "location", f"In {path}, sensor {camera.sensor.get('id')}")


def _reference(camera: _Aligned) -> np.ndarray | None:
    """Where the camera was measured to be, mostly by its GPS, in the project's coordinate system."""
    if (element := camera.master.find("reference")) is None:
        return None
    position = np.array([number(element.get(axis)) for axis in "xyz"])
    return position if np.isfinite(position).all() else None


def _declared_system(
    chunk: Element, cameras: list[_Aligned], positions: np.ndarray
) -> geodesy.DeclaredSystem | None:
    crs = chunk.findtext("reference", "").strip()
    if crs.upper().startswith("LOCAL_CS") or not geodesy.are_geocentric(positions):
        return None
    # Only references that are in use agree with the project's heights, and the cameras' may have their own system.
    controls = [
        (reference, position)
        for camera, position in zip(cameras, positions, strict=True)
        if (reference := _reference(camera)) is not None
        and not any(map(is_off, camera.master.findall("reference")))
    ]
    is_usable = controls and chunk.find("camera_reference") is None
    return geodesy.DeclaredSystem(crs=crs, controls=np.array(controls) if is_usable else None)


def _listing(camera: _Aligned, position: np.ndarray, place: geodesy.DeclaredSystem | None) -> ListedPhoto:
    if place is None and (reference := _reference(camera)) is not None:
        position = (
            geodesy.geocentric(reference[None])[0] if geodesy.within_degrees(reference[None]) else reference
        )
    sides = [
        number(each.get(side))
        for each in camera.sensor.findall("resolution")[:1]
        for side in ("width", "height")
    ]
    size = (round(sides[0]), round(sides[1])) if sides and np.isfinite(sides).all() else None
    labels = tuple(filter(None, (camera.group, camera.sensor.get("label"))))
    return ListedPhoto(camera.name, labels, camera.sensor, size, position)


def _remarks(cameras: list[_Aligned]) -> Iterator[str]:
    sensors = {camera.sensor for camera in cameras}
    if secondary := sum(camera.master is not camera.element for camera in cameras):
        yield f"Placed {counted(secondary, 'secondary camera')} of a rig by the offsets of their sensors."
    if nominal := sum(
        each.find("calibration") is None and each.get("type") != "spherical" for each in sensors
    ):
        yield f"For {counted(nominal, 'sensor')} with no calibration, the focal length and the pixel size are used."
    if any(map(has_rolling_shutter, sensors)) or any(
        each.element.find("rolling_shutter") is not None for each in cameras
    ):
        yield ROLLING_SHUTTER

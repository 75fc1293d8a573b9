"""Reads the XML file of Metashape's "Export Cameras"."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from mottle.datasets.assembly import PosedPhoto, pose_from_axes, views_from_photos
from mottle.datasets.capture import Capture
from mottle.datasets.finding import find_photos_near, portable, refuse_too_many, view_name
from mottle.datasets.lens import Calibration
from mottle.datasets.notes import counted, listed
from mottle.datasets.points import MAX_COORDINATE, points_beside
from mottle.datasets.projections import Distortion, Fisheye, Projection
from mottle.datasets.text_files import beginning, read_text, shown
from mottle.errors import InputError

_REMEDY = "Export it again, with File > Export > Export Cameras."
_OTHERWISE = "Export the cameras in COLMAP's format instead."


def is_metashape(path: Path) -> bool:
    start = beginning(path)
    return bool(re.search(r"<document\b.*<chunk\b|<!DOCTYPE\s+document\b", start, re.DOTALL))


def read_metashape(path: Path) -> Capture:
    notes: list[str] = []
    chunk, component, cameras = _largest_part(path, _parse(path), notes)
    world_from_chunk = _placement(path, chunk, component)
    sensors = {sensor.get("id"): sensor for sensor in chunk.iterfind("sensors/sensor")}
    names = [portable(camera.get("label", "")) for camera in cameras]
    photos, shots = find_photos_near(names, path, notes), []

    @cache
    def calibration(sensor_id: str | None) -> Calibration:
        if sensor_id not in sensors:
            raise InputError(f"A camera in {path} has the sensor {sensor_id}, which is not there. {_REMEDY}")
        return _calibration(sensors[sensor_id], f"In {path}, sensor {sensor_id}")

    for name, camera in zip(names, cameras, strict=True):
        if photo := photos.get(name):
            where = f"In {path}, the camera {name}"
            matrix = world_from_chunk @ _numbers(camera, "transform", 16, where).reshape(4, 4)
            pose = pose_from_axes(matrix[:3, :3], matrix[:3, 3], f"{where} has a transform")
            # Labels mostly lack the extension.
            whole = name if name.lower().endswith(photo.path.suffix.lower()) else name + photo.path.suffix
            shots.append(PosedPhoto(view_name(whole), photo, pose, calibration(camera.get("sensor_id"))))
    views = views_from_photos(shots, path, notes)
    return Capture(
        path.parent, "Metashape XML", views, *points_beside(path.parent, views, notes), notes=notes
    )


def _parse(path: Path) -> Element:
    text = read_text(path).lstrip()
    try:
        return ElementTree.fromstring(text, forbid_dtd=True)
    except DefusedXmlException as error:
        raise InputError(
            f"{path} declares a document type or entities, which Metashape never does and which can "
            f"expand without limit. {_REMEDY}"
        ) from error
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not valid XML: {error}. {_REMEDY}") from error


def _largest_part(path: Path, root: Element, notes: list[str]) -> tuple[Element, str | None, list[Element]]:
    """The chunk and component with most aligned cameras, and those. Each has a frame of its own."""
    parts, idle = defaultdict(list), []
    for chunk in root.findall("chunk"):
        for camera in (each for group in chunk.findall("cameras") for each in group.iter("camera")):
            if camera.find("transform") is None or camera.get("enabled", "").lower() in ("false", "0"):
                idle.append(camera.get("label", "?"))
            else:
                parts[chunk, camera.get("component_id")].append(camera)
    if not parts:
        raise InputError(f"{path} holds no aligned cameras. Align the photos in Metashape. {_REMEDY}")
    (chunk, component), cameras = max(parts.items(), key=lambda part: len(part[1]))
    refuse_too_many(len(cameras), path)
    if idle:
        notes.append(f"Skipped {counted(len(idle), 'camera')} disabled or with no transform: {listed(idle)}.")
    if others := sum(map(len, parts.values())) - len(cameras):
        notes.append(f"Using the largest component, and not the {counted(others, 'camera')} of the others.")
    return chunk, component, cameras


def _placement(path: Path, chunk: Element, component: str | None) -> np.ndarray:
    """[4, 4] from the solver's frame to the project's, which is geocentric if that is geo-referenced."""
    owners = [each for each in chunk.iterfind("components/component") if each.get("id") == component]
    matrix, where = np.eye(4), f"In {path}, the chunk's transform"
    for owner in [*owners, chunk]:
        if (transform := owner.find("transform")) is not None:
            if transform.find("rotation") is not None:
                matrix[:3, :3] = _numbers(transform, "rotation", 9, where).reshape(3, 3)
            if transform.find("translation") is not None:
                matrix[:3, 3] = _numbers(transform, "translation", 3, where)
            matrix[:3, :3] *= _number(transform, "scale", where, default=1.0)
            break
    return matrix


def _calibration(sensor: Element, where: str) -> Calibration:
    solved = sorted(sensor.findall("calibration"), key=lambda each: each.get("class") != "adjusted")
    values = solved[0] if solved else sensor
    kind = values.get("type", sensor.get("type", "frame")).lower()
    try:
        size = [*values.findall("resolution"), *sensor.findall("resolution")][0]
        width, height = (int(float(size.attrib[side])) for side in ("width", "height"))
    except (LookupError, ValueError, OverflowError):
        raise InputError(f"{where} has no resolution with a width and a height. {_REMEDY}") from None
    if kind == "spherical":
        return Calibration.panorama(width, height).checked(where)
    if kind not in ("frame", "fisheye", "equidistant_fisheye"):
        raise InputError(f"{where} has the type {shown(kind)}, which Mottle does not read. {_OTHERWISE}")

    def value(tag: str) -> float:
        return _number(values, tag, where, default=0.0)

    if value("p3") or value("p4"):
        raise InputError(f"{where} has the coefficients p3 or p4, which Mottle does not read. {_OTHERWISE}")
    k1, k2, k3, k4 = map(value, ("k1", "k2", "k3", "k4"))
    p1, p2 = value("p2"), value("p1")  # OpenCV's, in the other order
    lens: Projection = (
        Distortion(k1=k1, k2=k2, k3=k3, r8=k4, p1=p1, p2=p2)
        if kind == "frame"
        else Fisheye((k1, k2, k3, k4), p1, p2)
    )
    if values.find("f") is not None:
        focal, skew = (value("f") + value("b1"), value("f")), value("b2")
        center = width / 2 + value("cx"), height / 2 + value("cy")
    elif values.find("fx") is not None:  # as PhotoScan wrote it
        focal, center, skew = (value("fx"), value("fy")), (value("cx"), value("cy")), value("skew")
    else:
        raise InputError(f"{where} has no calibration with a focal length. Align the photos. {_REMEDY}")
    return Calibration(*focal, *center, width, height, lens, skew).checked(where)


def _number(parent: Element, tag: str, where: str, *, default: float) -> float:
    return default if parent.find(tag) is None else float(_numbers(parent, tag, 1, where)[0])


def _numbers(parent: Element, tag: str, count: int, where: str) -> np.ndarray:
    text = parent.findtext(tag, "")
    try:
        numbers = np.array([float(word) for word in text.split(maxsplit=count)])
    except ValueError:
        numbers = np.empty(0)
    if len(numbers) != count or not (np.abs(numbers) < MAX_COORDINATE).all():
        raise InputError(
            f"{where} should have {counted(count, 'finite number')} in <{tag}>, but has {shown(text)}. "
            + _REMEDY
        )
    return numbers

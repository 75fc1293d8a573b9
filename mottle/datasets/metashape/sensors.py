"""What a sensor says of its lens, its shutter and its bands."""

from xml.etree.ElementTree import Element

from mottle.datasets.exif import number
from mottle.datasets.lens import Calibration
from mottle.datasets.metashape.elements import REMEDY, number_in
from mottle.datasets.projections import Distortion, Fisheye, Projection
from mottle.datasets.text_files import shown
from mottle.errors import InputError

_OTHERWISE = "Export the cameras in COLMAP's format instead."


def calibration_of(sensor: Element, where: str) -> Calibration:
    solved = sorted(sensor.findall("calibration"), key=lambda each: each.get("class") != "adjusted")
    values = solved[0] if solved else sensor
    kind = values.get("type", sensor.get("type", "frame")).lower()
    try:
        size = [*values.findall("resolution"), *sensor.findall("resolution")][0]
        width, height = (int(float(size.attrib[side])) for side in ("width", "height"))
    except (LookupError, ValueError, OverflowError):
        raise InputError(f"{where} has no resolution with a width and a height. {REMEDY}") from None
    if kind == "spherical":
        return Calibration.panorama(width, height).checked(where)
    if kind not in ("frame", "fisheye", "equidistant_fisheye"):
        raise InputError(f"{where} has the type {shown(kind)}, which Mottle does not read. {_OTHERWISE}")

    def value(tag: str) -> float:
        return number_in(values, tag, where, default=0.0)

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
        focal, center, skew = (
            _nominal_focal(sensor, where),
            (width / 2 + value("cx"), height / 2 + value("cy")),
            0.0,
        )
    return Calibration(*focal, *center, width, height, lens, skew).checked(where)


def _nominal_focal(sensor: Element, where: str) -> tuple[float, float]:
    """Metashape saves no calibration for a sensor that was held fixed at the values from its photos' EXIF."""
    properties = _properties(sensor)
    focal, across = number(properties.get("focal_length")), number(properties.get("pixel_width"))
    down = number(properties.get("pixel_height", across))
    if not (focal > 0 and across > 0 and down > 0):
        raise InputError(
            f"{where} has no calibration, and no focal length and pixel size in its place. Enter those under "
            f"Tools > Camera Calibration, or run Optimize Cameras with f unfixed. {REMEDY}"
        )
    return focal / across, focal / down


def has_rolling_shutter(sensor: Element) -> bool:
    stated = [value for name, value in _properties(sensor).items() if name.startswith("rolling_shutter")]
    return any(value.lower() not in ("false", "0", "disabled") for value in stated)


def bands_of(sensor: Element) -> list[str]:
    return [band.get("label", "").lower() for band in sensor.iterfind("bands/band")]


def _properties(sensor: Element) -> dict[str, str]:
    return {each.get("name", ""): each.get("value", "") for each in sensor.iterfind("property")}

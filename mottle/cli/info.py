"""`mottle info`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mottle.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from mottle.scene.georeference import Georeference


def command(path: Path, /, *, dynamic: bool = False, json: bool = False) -> None:
    """Say what a capture, a run or a scene file holds. The notes tell what was assumed in reading it.

    Args:
        path: A capture folder, a run folder, a scene file or a .mimg picture.
        dynamic: Read a capture that has no times as `mottle train --dynamic` would.
        json: Print one JSON object.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a capture folder, a run folder or a scene file.")
    facts = _image_facts(path) or (_scene_facts(path) if _is_scene(path) else _capture_facts(path, dynamic))
    if json:
        print(dumps(facts))
        return
    width = max(11, *map(len, facts))
    for name, value in facts.items():
        if name == "control_points":
            value = [_residual_text(each) for each in value]
        for line in value if name in ("control_points", "edits", "notes") else [_as_text(value)]:
            print(f"{name.replace('_', ' '):<{width}} {line}")


def _image_facts(path: Path) -> dict[str, Any]:
    from mottle.imaging.file import VERSION, holds_splat_image, read_splat_image

    if not holds_splat_image(path):
        return {}
    image = read_splat_image(path)
    facts = {"format": f"Mottle image v{VERSION}", "gaussians": len(image)}
    return facts | {"size": f"{image.width}x{image.height}", "channels": image.channels, "notes": []}


def _is_scene(path: Path) -> bool:
    from mottle.datasets.finding import VIDEO_SUFFIXES
    from mottle.datasets.reading import CAMERA_FILE_SUFFIXES
    from mottle.files import is_run
    from mottle.formats.recognition import holds_scene

    if path.is_file():
        return holds_scene(path) or path.suffix.lower() not in CAMERA_FILE_SUFFIXES | set(VIDEO_SUFFIXES)
    return is_run(path) or holds_scene(path)


def _scene_facts(path: Path) -> dict[str, Any]:
    import numpy as np

    from mottle.export.editing.edit_list import EditList
    from mottle.export.georeferencing import georeference_of
    from mottle.formats.reading import read_scene
    from mottle.scene.playback import most_at_once
    from mottle.scene.sky import without_sky
    from mottle.training.run.folder import locate_scene

    file, run = locate_scene(path)
    scene = read_scene(file)
    edits = EditList(scene, run=run, folder=file.parent if run else None)
    edited = edits.state.scene()
    gaussians = edited.gaussians
    facts = {"format": scene.format, "gaussians": len(gaussians), "sh_degree": gaussians.sh_degree}
    facts["origin"] = list(gaussians.origin)
    if len(gaussians):
        centres = (without_sky(gaussians) or gaussians).centres()
        facts |= {"low": centres.amin(dim=0).tolist(), "high": centres.amax(dim=0).tolist()}
        middle = centres.nanmedian(dim=0).values.numpy() + np.array(gaussians.origin)
        facts |= _place_facts(georeference_of(edited, run), middle)
    if gaussians.up is not None:
        facts["up"] = list(gaussians.up)
    if gaussians.antialiased:
        facts["antialiased"] = True
    if gaussians.attributes:
        facts["attributes"] = list(gaussians.attributes)
    if gaussians.motion is not None:
        facts |= asdict(gaussians.clip) | {"basis": asdict(gaussians.basis)}
        facts |= {"still": int(gaussians.still_rows().sum()), "most_at_once": most_at_once(gaussians)}
    if gaussians.decoder is not None:
        facts["decoder_weights"] = len(gaussians.decoder.weights)
    if run:
        facts |= {"capture": str(run.capture), "settings": run.settings}
    if edits.history:
        facts |= {"trained_gaussians": len(scene.gaussians), "edits": edits.history}
    return facts | {"notes": [*scene.notes, *edits.notes]}


def _capture_facts(path: Path, dynamic: bool) -> dict[str, Any]:
    import numpy as np

    from mottle.datasets.reading import read_capture

    capture = read_capture(path, dynamic=dynamic)
    facts: dict[str, Any] = {
        "layout": capture.layout,
        "views": len(capture.views),
        "held_out": len(capture.test_names),
        "sizes": dict(
            Counter(f"{view.camera.width}x{view.camera.height}" for view in capture.views).most_common()
        ),
        "points": len(capture.points),
    }
    if capture.clip is not None:
        facts |= asdict(capture.clip) | {"cameras": len({view.rig_camera for view in capture.views})}
    middle = np.median([view.camera.position.numpy() for view in capture.views], axis=0)
    return facts | _place_facts(capture.georeference, middle) | {"notes": capture.notes}


def _place_facts(georeference: "Georeference | None", position: "np.ndarray") -> dict[str, Any]:
    if georeference is None:
        return {}
    from mottle.export.georeferencing import described

    facts: dict[str, Any] = {"georeference": described(georeference, position)}
    if georeference.residuals:
        facts["control_points"] = [asdict(each) for each in georeference.residuals]
    return facts


def _residual_text(point: dict[str, Any]) -> str:
    offsets = [f"{point[axis]:+.3f} m {axis}" for axis in ("east", "north", "up") if point[axis] is not None]
    marks = f"{point['pixels']:.1f} px in {point['photos']} photos"
    return f"{point['name']} ({point['role']}): {', '.join(offsets)}; {marks}"


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {each}" for name, each in _flattened(value))
    if isinstance(value, list):
        return " ".join(each if isinstance(each, str) else f"{each:.8g}" for each in value)
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"{value:,}" if type(value) is int else str(value)


def _flattened(values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Of a group of settings, such as the learning rates, only those that were set."""
    for name, value in values.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{inner}", each) for inner, each in value.items() if each is not None)
        else:
            yield name, value

"""One web page that holds a scene as SPZ and draws it with Spark, which it loads from a CDN."""

import base64
import html
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from mottle.errors import InputError
from mottle.files import write_bytes
from mottle.formats import page_motion, spz
from mottle.formats.axes import SIGNS
from mottle.formats.scene_file import SceneFile
from mottle.scene.camera import Camera
from mottle.scene.clearance import clearance
from mottle.scene.first_view import first_view
from mottle.scene.framing import estimate_frame
from mottle.scene.similarity import as_float64
from mottle.scene.visibility import BROWSER_LIMIT, keep_most_visible

MAGIC = b"<!doctype html>"
CDN = "https://cdn.jsdelivr.net/npm/"

_THREE = f"{CDN}three@0.188.0/"
_SPARK = f"{CDN}@sparkjsdev/spark@2.4.0/dist/spark.module.min.js"
# Every script that the page loads. The tests hold these hashes to the files in the npm packages.
INTEGRITY = {
    _SPARK: "sha384-l3YW4aoELVLOS/98pVdbtomTlNC5JI/wquoyOlZU+QquatER+rivqZRZ9cGm6EJO",
    f"{_THREE}build/three.module.js": (
        "sha384-9vh2m9jxTBz7Nzrn3F+w6G9U6cEKYWz38+lP7eUnwU1v/P+0IOKINWHo2k8Q4SnX"
    ),
    f"{_THREE}build/three.core.js": (
        "sha384-VLRUfTdVxHZhG/FAIK9aHlL1CRYMWaGD5M8ifi/oH8xU4OLsSkV+BmRK97htvynD"
    ),
    f"{_THREE}examples/jsm/controls/OrbitControls.js": (
        "sha384-SI/9FNp6Nsln63lGAFjkNogkYfVn0E6wkWnoxFT6ttNnAJIEZ3/vK3RWkRva1Pzi"
    ),
    f"{_THREE}examples/jsm/postprocessing/Pass.js": (
        "sha384-927X5fcqlqKPsXZV1w3tv5BZx797OXX3D/TDJk0FHwJd12z58B5aqS77g5LZoprI"
    ),
}
IMPORTS = {
    "spark": _SPARK,
    "three": f"{_THREE}build/three.module.js",
    "three/addons/": f"{_THREE}examples/jsm/",
}
_SCENE = re.compile(rb'<script id="scene" type="application/octet-stream">([^<]*)</script>')


def write(path: Path, scene: SceneFile, cameras: Sequence[Camera], background: Sequence[float]) -> list[str]:
    shown = keep_most_visible(scene.gaussians, BROWSER_LIMIT)
    caption = ""
    if len(shown) < len(scene.gaussians):
        caption = f"The page shows the {len(shown):,} most visible of {len(scene.gaussians):,} Gaussians."
    moves = shown.motion is not None
    shown = page_motion.moving_first(shown) if moves else shown
    data, notes = spz.encode(replace(scene, gaussians=replace(shown, motion=None)))
    notes += [page_motion.NOTE] * moves
    settings = {
        "view": _first_view(scene, cameras),
        "background": list(map(float, background)),
        "filterVariance": float(scene.gaussians.filter_variance) if scene.antialiased else 0,
        "caption": caption,
    }
    preloads = (
        f'<link rel="modulepreload" href="{url}" integrity="{digest}" crossorigin>'
        for url, digest in INTEGRITY.items()
    )
    text = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8")).substitute(
        title=html.escape(path.stem),
        import_map=json.dumps({"imports": IMPORTS, "integrity": INTEGRITY}, indent=2),
        preloads="\n".join(preloads),
        settings=json.dumps(settings),
        timeline=page_motion.encode(shown) if moves else "",
        scene=base64.b64encode(data).decode(),
    )
    write_bytes(path, text.encode(errors="replace"))
    return [caption, *notes] if caption else notes


def _first_view(scene: SceneFile, cameras: Sequence[Camera]) -> dict[str, Any]:
    """In the embedded file's axes."""
    frame = estimate_frame(scene.gaussians, cameras)
    view = first_view(scene.gaussians, cameras, frame)
    origin, signs = as_float64(scene.gaussians.origin), as_float64(SIGNS["rub"])
    vectors = {"position": view.position - origin, "target": view.target - origin, "up": frame.up}
    lens = {"fov": view.fov_degrees, "aspect": view.aspect, "radius": frame.radius}
    return (
        lens
        | {"clearance": clearance(frame, cameras)}
        | {name: (each * signs).tolist() for name, each in vectors.items()}
    )


def read(path: Path) -> SceneFile:
    embedded = _SCENE.search(page := path.read_bytes())
    if embedded is None:
        raise InputError(
            f"{path} is a web page without a whole scene that Mottle can read. Give the scene file itself."
        )
    scene = spz.decode(path, base64.b64decode(embedded[1]))
    return replace(scene, gaussians=page_motion.with_motion(scene.gaussians, page), format="HTML")

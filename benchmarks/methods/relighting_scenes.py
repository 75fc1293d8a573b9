"""Renders the captures that relighting.py scores, with Mitsuba 3, which shares no code with Mottle.

    pip install mitsuba
    python -m benchmarks methods relighting_scenes OUT --environments /usr/share/blender/datafiles/studiolights/world

The environments are those of Debian's package blender-data. Every scene has z up, and is traced with four bounces.

    OUT/matte, OUT/glossy   40 views under one environment; truth/ has 4 others under three more, and their materials
    OUT/lamp                the glossy scene in 160 views, each with its own point light, and 12 more that are held out
    OUT/torch               the same in 40 views with the light at the camera, and the held-out views of OUT/lamp
    OUT/mirror              the same shapes in polished metal
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import mitsuba as mi
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

mi.set_variant("scalar_rgb")
mi.set_log_level(mi.LogLevel.Error)
Transform = mi.ScalarTransform4f

NEW_ENVIRONMENTS = ("forest", "sunrise", "interior")
FIELD_OF_VIEW, DISTANCE, LAMP_DISTANCE = 0.66, 3.3, 3.5
LAMP_INTENSITY = 3 * LAMP_DISTANCE**2
# Puts the middle of a map towards +y, and its top towards +z.
WORLD_FROM_MAP = Transform([[-1, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])


def paint(seed: int, colors: list[tuple[float, float, float]], blur: float) -> dict[str, Any]:
    """Patches of the colours, with a fine grain."""
    random = np.random.default_rng(seed)
    patches, grain = (
        gaussian_filter(random.normal(size=(256, 256)), each, mode="wrap") for each in (blur, 1.5)
    )
    which = np.searchsorted(np.quantile(patches, np.arange(1, len(colors)) / len(colors)), patches)
    texels = np.array(colors)[which] * (1 + 0.08 * grain / grain.std())[..., None]
    return {"type": "bitmap", "bitmap": mi.Bitmap(texels.clip(0, 0.95).astype(np.float32)), "raw": True}


def swept(name: str, surface: Any, bsdf: dict[str, Any], place: Any) -> Any:
    """A smooth mesh of `surface(u, v)`, for u and v from 0 to 1."""
    side = 97
    u, v = (each.ravel() for each in np.meshgrid(*[np.linspace(0, 1, side)] * 2, indexing="ij"))

    def points(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        matrix = np.array(place.matrix)
        return np.stack(surface(u, v), axis=1) @ matrix[:3, :3].T + matrix[:3, 3]

    inner, step = v.clip(1e-3, 1 - 1e-3), 1e-5
    normals = np.cross(*(points(u + a, inner + b) - points(u, inner) for a, b in ((step, 0), (0, step))))
    first = (np.arange(side - 1)[:, None] * side + np.arange(side - 1)).ravel()
    faces = np.r_[np.c_[first, first + side, first + side + 1], np.c_[first, first + side + 1, first + 1]]
    properties = mi.Properties()
    properties["bsdf"] = mi.load_dict(bsdf)
    mesh = mi.Mesh(name, side**2, len(faces), properties, has_vertex_normals=True, has_vertex_texcoords=True)
    values = mi.traverse(mesh)
    values["vertex_positions"], values["faces"] = points(u, v).ravel(), faces.ravel().astype(np.uint32)
    values["vertex_texcoords"] = np.c_[u, v].ravel()
    values.update()
    values["vertex_normals"] = (normals / np.linalg.norm(normals, axis=1, keepdims=True)).ravel()
    values.update()
    return mesh


def ring(u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, ...]:
    reach = 0.3 + 0.11 * np.cos(2 * np.pi * v)
    return reach * np.cos(2 * np.pi * u), reach * np.sin(2 * np.pi * u), 0.11 * np.sin(2 * np.pi * v)


def gourd(u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, ...]:
    reach = (
        np.sin(np.pi * v)
        * (0.34 - 0.1 * v)
        * (1 + 0.07 * np.cos(14 * np.pi * u) + 0.2 * np.cos(4 * np.pi * v))
    )
    return reach * np.cos(2 * np.pi * u), reach * np.sin(2 * np.pi * u), -0.42 * np.cos(np.pi * v)


def shapes(finish: str) -> dict[str, Any]:
    """Four things on a board. The matte scene has other paints and places than the rest."""
    other = finish != "matte"

    def bsdf(color: dict[str, Any], roughness: float) -> dict[str, Any]:
        if finish == "mirror":
            return {"type": "principled", "base_color": 0.9, "metallic": 1.0, "roughness": 0.03}
        if finish == "matte":
            return {"type": "diffuse", "reflectance": color}
        return {"type": "principled", "base_color": color, "roughness": roughness, "specular": 0.5}

    def at(quarter: int, height: float) -> Any:
        turn = 90 * ((0, 2, 1, 3)[quarter] if other else quarter) + 45
        return Transform().rotate([0, 0, 1], turn).translate([0.52, 0, height - 0.35])

    seed = 10 * other
    wood = [(0.5, 0.36, 0.2), (0.62, 0.55, 0.42), (0.3, 0.33, 0.36)]
    board = Transform().translate([0, 0, -0.39]).scale([0.85, 0.85, 0.04])
    return {
        "board": {"type": "cube", "to_world": board, "bsdf": bsdf(paint(seed, wood, 7), 0.7)},
        "ball": {
            "type": "sphere",
            "to_world": at(0, 0.3).scale(0.3),
            "bsdf": bsdf(paint(seed + 1, [(0.7, 0.1, 0.08), (0.8, 0.78, 0.72)], 14), 0.3),
        },
        "block": {
            "type": "cube",
            "to_world": at(1, 0.2).rotate([0, 0, 1], 20).scale(0.2),
            "bsdf": bsdf(paint(seed + 2, [(0.08, 0.2, 0.6), (0.3, 0.55, 0.7)], 24), 0.55),
        },
        "ring": swept(
            "ring",
            ring,
            bsdf(paint(seed + 3, [(0.75, 0.55, 0.08), (0.6, 0.22, 0.05)], 12), 0.4),
            at(2, 0.38).rotate([0, 1, 0], 65),
        ),
        "gourd": swept(
            "gourd",
            gourd,
            bsdf(paint(seed + 4, [(0.12, 0.4, 0.12), (0.5, 0.6, 0.25)], 10), 0.45),
            at(3, 0.41),
        ),
    }


def environment(source: Path, copy: Path) -> dict[str, Any]:
    """At half the size, and exposed so that white shows as white where it faces the most light."""
    texels = np.array(mi.Bitmap(str(source)), np.float32)[..., :3].clip(0)
    texels = texels.reshape(len(texels) // 2, 2, -1, 2, 3).mean(axis=(1, 3))
    polar, around = np.meshgrid(
        *((np.arange(n) + 0.5) * np.pi / len(texels) for n in texels.shape[:2]), indexing="ij"
    )
    rays = np.stack([np.sin(polar) * np.cos(around), np.sin(polar) * np.sin(around), np.cos(polar)], axis=-1)
    power = texels.mean(axis=2) * np.sin(polar) * (np.pi / len(texels)) ** 2
    most = max((power * (rays @ normal).clip(0)).sum() for normal in rays[4::16, ::32].reshape(-1, 3))
    copy.parent.mkdir(parents=True, exist_ok=True)
    mi.Bitmap((texels * np.pi / most).astype(np.float32)).write(str(copy), mi.Bitmap.FileFormat.RGBE)
    return {"type": "envmap", "filename": str(copy), "to_world": WORLD_FROM_MAP}


def places(count: int, distance: float, turn: float, lowest: float = 0.12) -> np.ndarray:
    """[count, 3] on a spiral over the upper half of a sphere."""
    z, around = lowest + (0.95 - lowest) * (np.arange(count) + 0.5) / count, turn + 2.39996 * np.arange(count)
    return distance * np.c_[np.sqrt(1 - z * z) * np.cos(around), np.sqrt(1 - z * z) * np.sin(around), z]


def pose_at(place: np.ndarray) -> Any:
    return Transform().look_at(place.tolist(), [0, 0, -0.2], [0, 0, 1])


def trace(scene: Any, place: np.ndarray, size: int, samples: int, aovs: str = "") -> np.ndarray:
    film = {
        "type": "hdrfilm",
        "width": size,
        "height": size,
        "pixel_format": "rgba",
        "rfilter": {"type": "box"},
    }
    lens = {"type": "perspective", "fov": math.degrees(FIELD_OF_VIEW), "to_world": pose_at(place)}
    sensor = mi.load_dict(lens | {"film": film, "sampler": {"type": "multijitter", "sample_count": samples}})
    method = (
        {"type": "aov", "aovs": aovs} if aovs else {"type": "path", "max_depth": 5, "hide_emitters": True}
    )
    seed = int(1e6 * abs(place[0]))
    return np.array(mi.render(scene, sensor=sensor, integrator=mi.load_dict(method), seed=seed))


def save(path: Path, layers: np.ndarray) -> None:
    color = (layers[..., :3] / layers[..., 3:].clip(1e-6)).clip(0, 1)
    encoded = np.where(color < 0.0031308, 12.92 * color, 1.055 * color ** (1 / 2.4) - 0.055)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((255 * np.dstack([encoded, layers[..., 3].clip(0, 1)])).round().astype(np.uint8)).save(
        path
    )


def write_views(
    folder: Path,
    part: str,
    scene: Any,
    cameras: np.ndarray,
    size: int,
    samples: int,
    lamps: np.ndarray | None = None,
) -> None:
    frames = []
    for index, place in enumerate(cameras):
        matrix = np.array(pose_at(place).matrix) * [-1, 1, -1, 1]
        frames.append({"file_path": f"{part}/{index:03}", "transform_matrix": matrix.tolist()})
        if lamps is not None:
            values = mi.traverse(scene)
            values["light.position"] = frames[-1]["pl_pos"] = lamps[index].tolist()
            values.update()
        save(folder / part / f"{index:03}.png", trace(scene, place, size, samples))
    document = {"camera_angle_x": FIELD_OF_VIEW, "frames": frames}
    (folder / f"transforms_{part}.json").write_text(json.dumps(document))


def lit(finish: str, light: dict[str, Any]) -> Any:
    return mi.load_dict({"type": "scene", "light": light, **shapes(finish)})


def write_under_environments(out: Path, finish: str, own: str, sources: Path, size: int) -> None:
    def under(name: str) -> Any:
        return lit(finish, environment(sources / f"{name}.exr", out / "environments" / f"{name}.hdr"))

    folder, scene, held_out = out / finish, under(own), places(4, DISTANCE, 1.0)
    write_views(folder, "train", scene, places(40, DISTANCE, 0.0), size, 9 if finish == "mirror" else 25)
    write_views(folder, "test", scene, held_out, size, 25)
    if finish == "mirror":
        return
    for name in NEW_ENVIRONMENTS:
        scene = under(name)
        for index, place in enumerate(held_out):
            save(folder / "truth" / f"{name}-{index}.png", trace(scene, place, size, 100))
    maps = np.stack([trace(scene, place, size, 9, "a:albedo,n:sh_normal")[..., -6:] for place in held_out])
    np.savez_compressed(
        folder / "truth" / "maps.npz", albedo=maps[..., :3].astype("f2"), normal=maps[..., 3:].astype("f2")
    )


def write_under_lamps(out: Path, name: str, size: int) -> None:
    scene, random = lit("glossy", {"type": "point", "intensity": LAMP_INTENSITY}), np.random.default_rng(0)
    held_out, new_lamps = places(12, DISTANCE, 1.0), random.permutation(places(12, LAMP_DISTANCE, 2.0, 0.25))
    cameras = places(160 if name == "lamp" else 40, DISTANCE, 0.0)
    lamps = random.permutation(places(160, LAMP_DISTANCE, 0.5)) if name == "lamp" else cameras
    write_views(out / name, "train", scene, cameras, size, 9, lamps)
    write_views(out / name, "test", scene, held_out, size, 144, new_lamps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--environments", type=Path, required=True)
    parser.add_argument("--scenes", nargs="+", default=["matte", "glossy", "lamp", "torch", "mirror"])
    parser.add_argument("--size", type=int, default=160)
    given = parser.parse_args()
    for name in given.scenes:
        if name in ("lamp", "torch"):
            write_under_lamps(given.out, name, given.size * 4 // 5)
        else:
            own, size = (
                "courtyard" if name == "matte" else "city",
                given.size // (2 if name == "mirror" else 1),
            )
            write_under_environments(given.out, name, own, given.environments, size)


if __name__ == "__main__":
    main()

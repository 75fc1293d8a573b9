"""Scores relighting against Mitsuba's pictures, which relighting_scenes.py renders.

    python -m benchmarks methods relighting environments SCENES/matte RUN   its run, under three new environments
    python -m benchmarks methods relighting lamps SCENES/lamp RUN           under new lamps, with and without shadows
    python -m benchmarks methods relighting ablation SCENES/lamp            two short runs, one without the shadow pass
    python -m benchmarks methods relighting speed RUN                       frames a second while a light moves

PSNR is in sRGB, of the whole picture over black, and in brackets of the object's pixels alone.
"""

import argparse
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

import mottle
from mottle.rasterizer.shadows.casting import ShadowCaster
from mottle.rasterizer.shadows.reference import Shadow
from mottle.relighting.materials import Materials
from mottle.relighting.tones import linear_from_srgb, srgb_from_linear
from mottle.scene.harmonics import sh_from_colors
from mottle.training.run.folder import locate_scene

NEW_ENVIRONMENTS = ("forest", "sunrise", "interior")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def read_pictures(paths: Iterable[Path]) -> tuple[Tensor, Tensor]:
    """Over black, and where they are opaque."""
    layers = torch.from_numpy(np.stack([np.array(Image.open(path)) for path in paths])).to(DEVICE) / 255
    return layers[..., :3] * layers[..., 3:], layers[..., 3] > 0.99


def psnrs(pictures: Tensor, truth: Tensor, solid: Tensor) -> np.ndarray:
    errors = (pictures.clamp(0, 1) - truth).square().mean(dim=3)
    means = torch.stack([errors.mean(dim=(1, 2)), (errors * solid).sum(dim=(1, 2)) / solid.sum(dim=(1, 2))])
    return (-10 * means.log10()).mean(dim=1).cpu().numpy()


def shown(scores: np.ndarray) -> str:
    return f"{scores[0]:.2f} ({scores[1]:.2f})"


def write_sheet(rows: list[Tensor], path: Path | None) -> None:
    if path:
        mottle.write_picture(torch.cat([torch.cat([*row], dim=1) for row in rows]).clamp(0, 1), path)


def timed(function: Callable[[], object]) -> tuple[float, float]:
    """Wall and CPU seconds."""
    began = time.perf_counter(), time.process_time()
    function()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began[0], time.process_time() - began[1]


def environments(folder: Path, trained: Path, steps: int | None, sheet: Path | None) -> None:
    (file, run), capture, fits = locate_scene(trained), mottle.read_capture(folder), []
    scene, cameras = (
        mottle.read_scene(file).gaussians.to(DEVICE),
        [view.camera for view in capture.split()[1]],
    )
    seconds = timed(lambda: fits.append(mottle.fit_materials(scene, capture, run=run, steps=steps)))
    print(f"{len(scene):,} Gaussians; the fit took {seconds[0]:.1f} s ({seconds[1]:.1f} of CPU). {fits[0]}")
    fitted, maps = fits[0].gaussians, np.load(folder / "truth" / "maps.npz")
    true_albedo, true_normals = (
        torch.from_numpy(maps[name]).float().to(DEVICE) for name in ("albedo", "normal")
    )
    solid = read_pictures(sorted((folder / "test").iterdir()))[1]

    def blended(values: Tensor) -> Tensor:
        drawn = mottle.render(replace(fitted, sh=sh_from_colors(values)), cameras)
        return drawn.color / drawn.alpha[..., None].clamp_min(1e-6)

    materials = Materials.of(fitted)
    albedo, normals = blended(materials.albedo), normalize(blended(materials.normals + 1) - 1, dim=3)
    angles = (normals * normalize(true_normals, dim=3)).sum(dim=3).clamp(-1, 1).acos().rad2deg()[solid]
    scale = (true_albedo / albedo.clamp_min(1e-6))[solid].median(dim=0).values
    albedo, true_albedo = (
        srgb_from_linear(each) * solid[..., None] for each in (albedo * scale, true_albedo)
    )
    print(f"normals: {angles.mean():.2f} degrees, median {angles.median():.2f}")
    print(
        f"albedo: {shown(psnrs(albedo, true_albedo, solid))} after scaling by {scale.cpu().numpy().round(2)}"
    )
    relighter = mottle.Relighter(fitted.with_columns({"albedo": (materials.albedo * scale).clamp(max=1)}))

    unchanged, totals = mottle.render(scene, cameras).color, []
    rows = [
        torch.stack([unchanged[0], albedo[0], true_albedo[0], (normals[0] + 1) / 2 * solid[0, ..., None]])
    ]
    for name in NEW_ENVIRONMENTS:
        light = mottle.read_environment(folder.parent / "environments" / f"{name}.hdr")
        truth, _ = read_pictures(sorted((folder / "truth").glob(f"{name}-*.png")))
        live = torch.stack([relighter.draw(light, camera).color for camera in cameras])
        baked = mottle.render(relighter.bake(light), cameras).color
        exposed = [
            srgb_from_linear(linear_from_srgb(unchanged) * 2**stops) for stops in np.arange(-3, 2, 0.1)
        ]
        best = np.max([psnrs(each, truth, solid) for each in exposed], axis=0)
        totals.append([psnrs(live, truth, solid), psnrs(baked, truth, solid), best])
        print(f"{name}: live, baked, unchanged at its best exposure:", *map(shown, totals[-1]))
        rows.append(torch.stack([live[0], truth[0], live[2], truth[2]]))
    print("mean:", *map(shown, np.mean(totals, axis=0)))
    write_sheet(rows, sheet)


def lamps(folder: Path, trained: Path, sheet: Path | None) -> None:
    scene, views = (
        mottle.read_scene(locate_scene(trained)[0]).gaussians.to(DEVICE),
        mottle.read_capture(folder).split()[1],
    )
    truth, solid = read_pictures(view.path for view in views)
    rows = [truth[:6]]
    for shadows in (True, False):
        relighter = mottle.Relighter(scene, shadows=shadows)
        live = torch.stack([relighter.draw(relighter.lamp_of(view), view.camera).color for view in views])
        print(
            f"{len(scene):,} Gaussians, {'with' if shadows else 'without'} shadows: {shown(psnrs(live, truth, solid))}"
        )
        rows.append(live[:6])
    write_sheet(rows, sheet)


def ablation(folder: Path, steps: int) -> None:
    """Without the pass, the network still learns what it can of the shadows from the place and the light."""

    def unblocked(_: object, view: Tensor, width: int, height: int, points: Tensor, *rest: object) -> object:
        lit = torch.ones_like(points[:, 0])
        return Shadow(lit, -lit.int()), lit[0].long()

    capture, settings = (
        mottle.read_capture(folder),
        mottle.TrainSettings(steps=steps, max_gaussians=10 * steps),
    )
    for name, cast in (("with", ShadowCaster.cast_packed), ("without", unblocked)):
        with patch.object(ShadowCaster, "cast_packed", cast):
            scores = mottle.evaluate(mottle.train(capture, settings), capture)
        print(f"trained and drawn {name} the shadow pass: {scores['psnr']:.2f} ({scores['masked_psnr']:.2f})")


def speed(trained: Path, width: int, height: int, frames: int) -> None:
    file, run = locate_scene(trained)
    assert run
    relighter, camera = (
        mottle.Relighter(mottle.read_scene(file).gaussians.to(DEVICE)),
        next(iter(run.cameras.values())),
    )
    focal = camera.fy * height / camera.height
    camera = replace(camera, fx=focal, fy=focal, cx=width / 2, cy=height / 2, width=width, height=height)
    ambient, radius = mottle.Environment(0.1), float(camera.position.norm())
    sky = np.ones((64, 128, 3))
    sky[20, 40] = 3000
    around = mottle.Environment(sky)
    first = timed(lambda: relighter.draw(ambient, camera))[0]
    print(f"{len(relighter.gaussians):,} Gaussians at {width}x{height}; the first picture took {first:.2f} s")
    moving = {
        "sun": lambda angle: [mottle.Sun((np.cos(angle), np.sin(angle), 0.4)), ambient],
        "lamp": lambda angle: [
            mottle.Lamp(radius * np.array([np.cos(angle), np.sin(angle), 0.4]), 50),
            ambient,
        ],
        "environment with a sun": lambda angle: [around.turned(np.degrees(angle))],
    }
    for name, lights_at in moving.items():
        relighter.draw(lights_at(-1), camera)
        angles = np.linspace(0, 2 * np.pi, frames)
        seconds = timed(
            lambda at=lights_at, angles=angles: all(relighter.draw(at(each), camera) for each in angles)
        )
        print(
            f"{name}: {frames / seconds[0]:.1f} frames a second; {seconds[1] / frames:.4f} CPU seconds each"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["environments", "lamps", "ablation", "speed"])
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--steps", type=int, help="of the fit, or of each run of the ablation")
    parser.add_argument("--sheet", type=Path, help="a PNG file for some of the pictures")
    parser.add_argument("--size", type=int, nargs=2, default=[1920, 1080])
    parser.add_argument("--frames", type=int, default=100)
    given = parser.parse_args()
    if given.what == "environments":
        environments(*given.paths, given.steps, given.sheet)
    elif given.what == "lamps":
        lamps(*given.paths, given.sheet)
    elif given.what == "ablation":
        ablation(*given.paths, given.steps or 800)
    else:
        speed(*given.paths, *given.size, given.frames)


if __name__ == "__main__":
    main()

"""The size and the quality of a run's page, and the time until a page is on the screen.

    python -m benchmarks export pages size RUN
    python -m benchmarks export pages loading PAGE.html

`size` compares with a page that holds SPZ in base 64, as release 0.1.0 wrote it. With `--earlier PAGE.html` that is a
real one, which a moving scene needs. PSNR is against the scene's own renders, from its held-out cameras.
"""

import math
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import tyro

import mottle
from mottle.scene.backgrounds import BACKGROUNDS

_WHEN_SHOWN = """async () => {
  const status = document.getElementById("status");
  while (status.textContent.startsWith("Loading")) await new Promise(go => setTimeout(go, 20));
  const gl = document.querySelector("canvas").getContext("webgl2");
  gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(4));  // waits for the picture
  const device = gl.getParameter(gl.getExtension("WEBGL_debug_renderer_info").UNMASKED_RENDERER_WEBGL);
  return [device, ...performance.getEntriesByType("mark").map(mark => mark.startTime), performance.now()];
}"""


def size(run: Path, /, earlier: Path | None = None, views: int = 8) -> None:
    from mottle.cli.scenes import open_scene
    from mottle.compression import whole_scene
    from mottle.compression.sampling import spread

    scene, trained = open_scene(run)
    assert trained and trained.held_out, "Give a run that has held-out views."
    background = BACKGROUNDS.get(trained.settings.get("background", ""), BACKGROUNDS["black"])
    held_out = [trained.cameras[name] for name in trained.held_out]
    cameras = [camera for name, camera in trained.cameras.items() if name not in trained.held_out]
    held_out = [held_out[index] for index in spread(held_out, views)]

    def pictures(gaussians: mottle.Gaussians) -> list:
        return [mottle.render(gaussians, each, background=background).color.clamp(0, 1) for each in held_out]

    def score(path: Path) -> float:
        drawn = pictures(mottle.read_scene(path).in_capture_frame())
        return statistics.mean(map(float, map(mottle.psnr, drawn, originals)))

    def export(path: Path) -> tuple[int, float]:
        mottle.export_scene(scene.gaussians, path, cameras=cameras, background=background, keep_location=True)
        return path.stat().st_size, score(path)

    originals = pictures(scene.gaussians)
    with tempfile.TemporaryDirectory() as folder:
        if earlier:
            before, goal = earlier.stat().st_size, score(earlier)
        else:
            spz_bytes, goal = export(Path(folder, "a.spz"))
            before = math.ceil(4 / 3 * spz_bytes)
        print(f"{len(scene.gaussians):,} Gaussians. As SPZ: {before / 1e6:.3f} MB, {goal:.2f} dB.")
        began = time.process_time()
        points = [export(Path(folder, "a.html"))]
        print(
            f"The page: {points[0][0] / 1e6:.3f} MB ({points[0][0] / before:.1%}), {points[0][1]:.2f} dB, "
            f"made and scored in {time.process_time() - began:.0f} CPU seconds."
        )
        # A second page, on the other side of the goal. Halving lambda gains 2 dB or a little more.
        whole_scene.COARSENESS *= 2 ** ((points[0][1] - goal) / 1.7)
        points.append(export(Path(folder, "a.html")))
    sizes, scores = np.transpose(sorted(points))
    share = np.interp(goal, scores, sizes, math.nan, math.nan) / before
    print(f"At equal PSNR, between {scores[0]:.2f} and {scores[1]:.2f} dB: {share:.1%}.")


def loading(
    page: Path, /, width: int = 1280, height: int = 720, runs: int = 3, software: bool = False
) -> None:
    """From opening the file in Chromium. With `software`, the GPU's process draws on the CPU."""
    from playwright.sync_api import sync_playwright

    def cpu_seconds(kind: str) -> dict[int, float]:
        children = psutil.Process().children(recursive=True)
        return {
            each.pid: sum(each.cpu_times()[:2])
            for each in children
            if f"--type={kind}" in str(each.cmdline())
        }

    flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"] if software else ["--enable-gpu"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        for _ in range(runs):
            tab = browser.new_page(viewport={"width": width, "height": height})
            before = {kind: cpu_seconds(kind) for kind in ("renderer", "gpu-process")}
            tab.goto(page.resolve().as_uri(), timeout=0)
            device, decoded, issued, shown = tab.evaluate(_WHEN_SHOWN)
            own, drawing = (
                sum(seconds - earlier.get(pid, 0) for pid, seconds in cpu_seconds(kind).items())
                for kind, earlier in before.items()
            )
            print(
                f"Decoded at {decoded / 1e3:.2f} s, handed to the GPU at {issued / 1e3:.2f} s, drawn at "
                f"{shown / 1e3:.2f} s. CPU seconds: {own:.2f} in the page's process, {drawing:.2f} in the GPU's."
            )
            tab.close()
    print(f"Drawn by {device}.")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"size": size, "loading": loading})

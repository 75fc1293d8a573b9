"""The size and the quality of a run's page, and the time until a page is on the screen.

    python -m benchmarks export pages size RUN
    python -m benchmarks export pages loading PAGE.html

PSNR is against the scene's own renders, from its held-out cameras.
"""

import statistics
import tempfile
from pathlib import Path

import psutil
import tyro

import mottle
from benchmarks.common.web import chromium
from mottle.scene.backgrounds import BACKGROUNDS

_WHEN_SHOWN = """async () => {
  const status = document.getElementById("status");
  while (status.textContent.startsWith("Loading")) await new Promise(go => setTimeout(go, 20));
  const gl = document.querySelector("canvas").getContext("webgl2");
  gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(4));  // waits for the picture
  const device = gl.getParameter(gl.getExtension("WEBGL_debug_renderer_info").UNMASKED_RENDERER_WEBGL);
  return [device, ...performance.getEntriesByType("mark").map(mark => mark.startTime), performance.now()];
}"""


def size(run: Path, /, views: int = 8) -> None:
    from mottle.cli.scenes import open_scene
    from mottle.compression.sampling import spread

    scene, trained = open_scene(run)
    assert trained and trained.held_out, "Give a run that has held-out views."
    background = BACKGROUNDS.get(trained.settings.get("background", ""), BACKGROUNDS["black"])
    held_out = [trained.cameras[name] for name in trained.held_out]
    cameras = [camera for name, camera in trained.cameras.items() if name not in trained.held_out]
    held_out = [held_out[index] for index in spread(held_out, views)]

    def pictures(gaussians: mottle.Gaussians) -> list:
        return [mottle.render(gaussians, each, background=background).color.clamp(0, 1) for each in held_out]

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.html")
        mottle.export_scene(scene.gaussians, path, cameras=cameras, background=background, keep_location=True)
        drawn, megabytes = pictures(mottle.read_scene(path).in_capture_frame()), path.stat().st_size / 1e6
    psnr = statistics.mean(map(float, map(mottle.psnr, drawn, pictures(scene.gaussians))))
    print(f"{len(scene.gaussians):,} Gaussians: {megabytes:.3f} MB, {psnr:.2f} dB.")


def loading(
    page: Path, /, width: int = 1280, height: int = 720, runs: int = 3, software: bool = False
) -> None:
    """From opening the file in Chromium. With `software`, the GPU's process draws on the CPU."""

    def cpu_seconds(kind: str) -> dict[int, float]:
        children = psutil.Process().children(recursive=True)
        return {
            each.pid: sum(each.cpu_times()[:2])
            for each in children
            if f"--type={kind}" in str(each.cmdline())
        }

    with chromium(software=software) as browser:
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

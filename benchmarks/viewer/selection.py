"""How long the viewer takes to answer a selection, on a generated scene.

    python -m benchmarks viewer selection --device cuda

A client without a browser sends each gesture over loopback, from a window of 1920x1080. The time runs until the
highlighted scene has arrived there: the first frame in exact mode, and the splats in browser mode.
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Callable

import torch
from torch.nn.functional import normalize

from benchmarks.common.viewer_client import HEIGHT, PATIENCE, WIDTH, Client
from mottle import Gaussians, Viewer

LOOP = [(0.5 + 0.12 * math.cos(n / 48), 0.55 + 0.15 * math.sin(n / 48)) for n in range(300)]


def yard(count: int) -> Gaussians:
    """A square of ground that is one piece of 60% of the Gaussians, and 50 balls above it. SH degree 3."""
    torch.manual_seed(0)
    ground = torch.rand(count * 6 // 10, 3) * torch.tensor([2, 2, 0.002]) - torch.tensor([1, 1, 0])
    centres = torch.rand(50, 3) * torch.tensor([1.8, 1.8, 0.3]) - torch.tensor([0.9, 0.9, -0.15])
    rest = count - len(ground)
    balls = centres[torch.arange(rest) % 50] + 0.06 * normalize(torch.randn(rest, 3), dim=1)
    return Gaussians(
        means=torch.cat([ground, balls])[torch.randperm(count)],
        log_scales=math.log(2 / math.sqrt(count)) + 0.4 * torch.randn(count, 3),
        rotations=torch.randn(count, 4),
        opacity_logits=1 + torch.randn(count),
        sh=0.4 * torch.rand(count, 16, 3) - 0.2,
        up=(0.0, 0.0, 1.0),
    )


def wait(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 5 * PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("The viewer did not answer.")
        time.sleep(0.002)


def measure(viewer: Viewer, client: Client, rounds: int) -> dict[str, list[dict[str, float]]]:
    exact, results = viewer.state.settings.exact, {}

    def arrivals() -> int:
        splats = ("GaussianSplatsMessage", "SceneNodeUpdateMessage")
        return len(client.frames) if exact else sum(each["type"] in splats for each in client.messages)

    def timed(label: str, kind: str, points: list[tuple[float, float]], name: str = "") -> None:
        before, wall, cpu = arrivals(), time.perf_counter(), time.process_time()
        client.gesture(kind, [(x * WIDTH, y * HEIGHT) for x, y in points], name=name)
        wait(lambda: arrivals() > before)
        result = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
        results.setdefault(label, []).append(result | {"selected": viewer.state.selection.count})
        wait(lambda: arrivals() > before + exact)  # the full picture, which follows the draft

    def choose(tool: str, *, visible_only: bool = False) -> None:
        client.gesture("action", name=tool)
        viewer.editor.options.visible_only = visible_only
        wait(lambda: viewer.editor.tool_name == tool)

    client.orbit_to(0)
    wait(lambda: arrivals() > exact)
    for _ in range(rounds):
        for label, tool in (("rectangle", "Rectangle"), ("lasso", "Lasso"), ("brush", "Brush")):
            choose(tool)
            timed(label, "stroke", [(0.3, 0.3), (0.7, 0.8)] if tool == "Rectangle" else LOOP)
        choose("Lasso", visible_only=True)
        timed("lasso, visible only", "stroke", LOOP)
        choose("Piece")
        timed("piece", "click", [(0.5, 0.68)])
        timed("invert", "action", [], "Invert")
        timed("sphere", "action", [], "Sphere")
        timed("box", "action", [], "Box")
        timed("delete", "action", [], "Delete")
        timed("undo", "action", [], "Undo")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--mode", default="auto", choices=["auto", "exact", "browser"])
    parser.add_argument("--gaussians", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=2, help="the first also loads or compiles the kernels")
    options = parser.parse_args()
    with Viewer(
        yard(options.gaussians), title="yard", port=0, mode=options.mode, device=options.device
    ) as viewer:
        client = Client(viewer.url)
        client.wait_for_page()
        results = measure(viewer, client, options.rounds)
        client.close()
        print(
            json.dumps(
                vars(options) | {"exact": viewer.state.settings.exact, "threads": torch.get_num_threads()}
            )
        )
    print(f"{'':20} {'selected':>9} {'first, s':>9} {'later, s':>9} {'later, CPU s':>13}")
    for label, (first, *later) in results.items():
        wall, cpu = (max(each[name] for each in later or [first]) for name in ("seconds", "cpu_seconds"))
        print(f"{label:20} {first['selected']:9,} {first['seconds']:9.3f} {wall:9.3f} {cpu:13.3f}")


if __name__ == "__main__":
    main()

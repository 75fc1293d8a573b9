"""`mottle eval`."""

import sys
from collections.abc import Set
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mottle.errors import InputError
from mottle.training.settings import Background, Masks, require_at_least

if TYPE_CHECKING:
    from mottle.datasets.capture import Capture
    from mottle.training.run.folder import Run


def command(
    scene: Path,
    data: Path | None = None,
    /,
    *,
    max_size: int | None = None,
    holdout: int | None = None,
    background: Background | None = None,
    masks: Masks | None = None,
    lpips: Literal["auto", "vgg", "alex", "off"] = "auto",
    lpips_scaling: Literal["standard", "3dgs"] = "standard",
    device: str = "auto",
    json: bool = False,
) -> None:
    """Score a scene against a capture's photos. Options left out are those that the run was trained with.

    Args:
        scene: A run folder or a scene file.
        data: The capture; a run remembers its own.
        max_size: Shrink photos to this longest side.
        holdout: Score on every K-th view by name, from the first.
        background: The colour behind the scene. It also goes behind photos with transparency.
        masks: How to read the capture's masks. Auto ignores what is black in them, and inverted what is white.
        lpips: Also score by LPIPS, with this network. Its weights are downloaded once; auto is vgg if they are there.
        lpips_scaling: Give LPIPS images from -1 to 1, or from 0 to 1 as the 3DGS paper does.
        device: auto, cpu, cuda or cuda:N.
        json: Print one JSON object, which also has the scores of each view.
    """
    from mottle.cli.devices import choose_device
    from mottle.cli.scenes import capture_as_trained, lost_capture, open_scene
    from mottle.export.restoring import restore_location
    from mottle.metrics.evaluation import evaluate
    from mottle.metrics.perceptual import Lpips, missing

    require_at_least("max_size", max_size, 1)
    require_at_least("holdout", holdout, 2)
    chosen = choose_device(device)
    opened, run = open_scene(scene)
    if data is None:
        if run is None:
            raise InputError(
                f"{scene} is not a run, so its capture is unknown. Give it: mottle eval SCENE DATA."
            )
        if lost := lost_capture(run):
            raise InputError(
                f"The capture of {scene} is no longer at {lost}. Give it: mottle eval SCENE DATA."
            )
    trained = run.settings if run else {}
    capture = capture_as_trained(opened.gaussians, run, data, masks)
    if (
        holdout in (None, trained.get("holdout"))
        and run
        and run.cameras.keys() <= {view.name for view in capture.views}
    ):
        capture = capture.with_few_views(trained.get("views"), trained.get("holdout"))
    network = "vgg" if lpips == "auto" else lpips
    max_size = max_size or trained.get("max_size")
    cameras = [view.camera.limited_to(max_size) for view in capture.views]
    side = min(min(camera.width, camera.height) for camera in cameras)
    lacking = missing(network, side) if lpips == "auto" else None

    scores = evaluate(
        restore_location(opened, capture).in_capture_frame(),
        capture,
        holdout=holdout or trained.get("holdout"),
        max_size=max_size,
        background=background or trained.get("background", "black"),
        antialiased=opened.antialiased,
        refined=run.refined_cameras if run else None,
        device=chosen,
        lpips=None if lacking or lpips == "off" else Lpips(network, chosen, lpips_scaling),
    )
    views = "held-out" if scores["scored_on"] == "holdout" else "training"
    if run and views == "held-out" and (seen := _trained_on(run, capture, scores["per_view"].keys())):
        print(
            f"{len(seen)} of these views were trained on, so the score flatters the scene.", file=sys.stderr
        )
        scores["scored_on"] = "train"
        views = "training" if len(seen) == scores["views"] else "training and held-out"
    if json:
        method = {"lpips_network": network, "lpips_scaling": lpips_scaling}
        print(dumps(scores | (method if "lpips" in scores else {})))
        return
    parts = [f"{scores['psnr']:.2f} dB", f"SSIM {scores['ssim']:.3f}"]
    if scores.get("masked_psnr", scores["psnr"]) != scores["psnr"]:
        parts[0] += f" ({scores['masked_psnr']:.2f} dB on the subject alone)"
    if "lpips" in scores:
        parts.append(f"LPIPS {scores['lpips']:.3f} ({network}, {lpips_scaling} scaling)")
    print(f"{', '.join(parts)} on {scores['views']} {views} views; {scores['gaussians']:,} Gaussians.")


def _trained_on(run: "Run", capture: "Capture", names: Set[str]) -> Set[str]:
    """Another capture may use the same names for other views."""
    from mottle.training.run.resuming import changed_cameras

    return names & (run.cameras.keys() - {*run.held_out, *changed_cameras(run, capture)})

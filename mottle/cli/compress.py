"""`mottle compress`"""

import sys
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING

from mottle.compression.settings import CompressSettings
from mottle.training.settings import Masks

if TYPE_CHECKING:
    from mottle.training.run.folder import Run


def command(
    scene: Path,
    out: Path,
    /,
    *,
    data: Path | None = None,
    compression: CompressSettings = CompressSettings(),
    masks: Masks | None = None,
    device: str = "auto",
    json: bool = False,
) -> None:
    """Prune, fine-tune and code a scene into a small file.

    Args:
        scene: A run folder or a scene file.
        out: Ends in .mottle. Any format of `mottle export` gets the pruning and fine-tuning alone,
            if it can hold the scene's motion.
        data: The capture; a run remembers its own. Without one, renders of the scene stand in for photos.
        masks: How to read the capture's masks. Auto ignores what is black in them, and inverted what is white.
        device: auto, cpu, cuda or cuda:N.
        json: Print one JSON object.
    """
    from mottle.cli.devices import choose_device
    from mottle.cli.scenes import capture_as_trained, open_scene, refuse_to_overwrite
    from mottle.cli.training_report import with_bar
    from mottle.export.compressing import compress_scene, is_native_path
    from mottle.gpu.devices import device_name

    compression.check()
    is_native_path(out)
    refuse_to_overwrite(scene, out)
    chosen = choose_device(device)
    source, run = open_scene(scene)
    data = data or _data_of(run)
    capture = capture_as_trained(source.gaussians, run, data, masks) if data else None
    against = f"the photos of {capture.path}" if capture else "renders of the scene, for want of photos"
    print(
        f"Weighing {len(source.gaussians):,} Gaussians against {against}, on {device_name(chosen)}.",
        file=sys.stderr,
    )
    report = compress_scene(
        source.gaussians.to(chosen),
        out,
        compression,
        capture=capture,
        run=run,
        source=source,
        watch=lambda tuning, steps: with_bar(tuning, 0, steps) if steps else tuning,
    )
    print(dumps(report.to_json()) if json else report)


def _data_of(run: "Run | None") -> Path | None:
    if run is not None and not run.capture.exists():
        print(
            f"The run's capture is no longer at {run.capture}. Give it with --data for a better file.",
            file=sys.stderr,
        )
        return None
    return run.capture if run else None

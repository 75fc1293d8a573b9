"""`mottle compress`"""

import sys
from json import dumps
from pathlib import Path

from mottle.cli.starting import first_imports
from mottle.compression.settings import CompressSettings
from mottle.files import check_outputs
from mottle.training.settings import Masks


def command(
    scene: Path,
    out: Path,
    /,
    *,
    data: Path | None = None,
    compression: CompressSettings = CompressSettings(),
    masks: Masks | None = None,
    no_edits: bool = False,
    keep_location: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    json: bool = False,
) -> None:
    """Prune, fine-tune and code a scene into a small file.

    Args:
        scene: A run folder or a scene file.
        out: Ends in .mottle, or in .html for a page of that. Any other format of `mottle export` gets the
            pruning and fine-tuning alone, if it can hold the scene's motion.
        data: The capture; a run remembers its own. Without one, renders of the scene stand in for photos.
        masks: How to read the capture's masks. Auto ignores what is black in them, and inverted what is white.
        no_edits: Leave out the edits of a run.
        keep_location: Keep a geo-referenced scene's place in the file. A plain PLY of Gaussians always has it.
        overwrite: Replace the file if it exists.
        device: auto, cpu, cuda or cuda:N.
        json: Print one JSON object.
    """
    with first_imports(device):
        from mottle.cli.devices import choose_device
        from mottle.cli.scenes import applied, capture_as_trained, lost_capture, open_edits, scene_files
        from mottle.cli.training_report import with_bar
        from mottle.export.compressing import compress_scene, is_native_path
        from mottle.export.exporting import files_written
        from mottle.gpu.devices import device_name

    compression.check()
    is_native_path(out)
    check_outputs(files_written(out), overwrite=overwrite, reads=scene_files(scene))
    chosen = choose_device(device)
    edits, run = open_edits(scene, no_edits=no_edits, data=data, device=chosen)
    source, capture, against = applied(edits), None, "renders of the scene, for want of photos"
    if edits.cuts:
        against = "renders of the scene, since its photos show what was cut away"
    elif run and not data and (lost := lost_capture(run)):
        print(
            f"The run's capture is no longer at {lost}. Give it with --data for a better file.",
            file=sys.stderr,
        )
    elif data or run:
        capture = capture_as_trained(source.gaussians, run, data, masks)
        against = f"the photos of {capture.path}"
    print(
        f"Weighing {len(source.gaussians):,} Gaussians against {against}, on {device_name(chosen)}.",
        file=sys.stderr,
    )
    report = compress_scene(
        source.gaussians,
        out,
        compression,
        capture=capture,
        run=run,
        source=source,
        keep_location=keep_location,
        device=chosen,
        watch=lambda tuning, steps: with_bar(tuning, 0, steps) if steps else tuning,
    )
    print(dumps(report.to_json()) if json else report)

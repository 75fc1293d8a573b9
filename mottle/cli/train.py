"""`mottle train`."""

from pathlib import Path

from mottle.training.settings import TrainSettings


def command(
    data: Path,
    /,
    *,
    out: Path,
    settings: TrainSettings = TrainSettings(),  # noqa: B008 - frozen
    overwrite: bool = False,
    viewer: bool = False,
    host: str = "127.0.0.1",
    port: int = 8080,
) -> None:
    """Reconstruct a scene from posed photos.

    Args:
        data: A capture: a folder with a COLMAP model and its images, or with transforms.json files.
        out: The run folder to write.
        overwrite: Replace a run that is already there.
        viewer: Watch in the browser while it trains.
        host: The viewer's address. Anyone who can reach it sees the scene.
        port: The viewer's port.
    """
    from mottle.cli.training_run import train_and_report

    train_and_report(data, out, settings, overwrite=overwrite, viewer=(host, port) if viewer else None)

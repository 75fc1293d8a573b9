"""The options of `mottle train` that are not settings of the training itself."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Where the run begins, and how to watch it."""

    resume: bool = False
    """Go on with the run in --out. It keeps its settings, and more --steps extend a finished run."""
    overwrite: bool = False
    """Replace a run that is already there, once the new one has something to save."""
    start_from: Path | None = None
    """Begin from this scene file or run, in place of initial points. With --optimizer lm it is only refined."""
    gpus: int = 1
    """Spread the scene over so many GPUs of this machine, or with --device cpu so many processes."""
    frames: int | None = None
    """How many frames to take from video; by default it depends on the length."""
    tensorboard: bool = False
    """Write TensorBoard logs into the run."""
    viewer: bool = False
    """Watch in the browser while it trains."""
    host: str = "127.0.0.1"
    """The viewer's address. Give 0.0.0.0 to let in other machines that have the printed token."""
    allow_host: tuple[str, ...] = ()
    """Further names under which the viewer is reached, such as a proxy's."""
    port: int = 8080
    """The viewer's port."""

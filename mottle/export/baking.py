"""Turns a neural scene into an ordinary one, by fitting harmonics to its renders."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from mottle.compression import reference_views
from mottle.compression.fine_tuning import Tuner, default_steps
from mottle.compression.settings import CompressSettings
from mottle.errors import InputError
from mottle.formats.scene_file import SceneFile
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import MAX_DEGREE, at_degree
from mottle.training.progress import Progress
from mottle.training.run.folder import Run

_GPU_SHARE = 0.2  # of a compression's steps, which has more to repair


@dataclass(frozen=True, eq=False)
class Baked:
    gaussians: Gaussians
    psnr: float  # against renders of the neural scene
    unfitted_psnr: float  # the same for its own harmonics, from which the fit began
    views: int

    def __str__(self) -> str:
        return (
            f"Baked the neural appearance into SH degree {self.gaussians.sh_degree}, which scores {self.psnr:.1f} dB "
            f"against {self.views} of the neural scene's renders, from {self.unfitted_psnr:.1f} dB."
        )


def bake_harmonics(
    gaussians: Gaussians,
    *,
    cameras: Sequence[Camera] = (),
    sh_degree: int = MAX_DEGREE,
    steps: int | None = None,
    run: Run | None = None,
    source: SceneFile | None = None,
    watch: Callable[[Iterator[Progress], int], Iterator[Progress]] | None = None,
) -> Baked:
    """The same rows with harmonics that stand in for the decoder. The work is done on their device.

    Args:
        cameras: From where it is seen, in the frame of `gaussians`. By default from all around.
        steps: Of the fit, one view each. By default 3,000 on a GPU and 1,000 on a CPU, and more for a long clip.
        run: The run that made the scene, whose cameras and background then serve.
        source: The file that `gaussians` were read from, which may have been moved from the run's frame.
        watch: Wraps the fit's progress, to show it.
    """
    if gaussians.decoder is None:
        raise InputError("The scene has no neural appearance, so there is nothing to bake. Use it as it is.")
    if sh_degree not in range(MAX_DEGREE + 1):
        raise InputError(f"There is no SH degree {sh_degree}; give 0, 1, 2 or 3.")
    gaussians = gaussians.map(lambda column: column.detach().float())
    gaussians = gaussians[gaussians.finite_rows()]
    if len(gaussians) == 0:
        raise InputError("The scene has no Gaussians, so there is nothing to bake. Give another one.")
    if steps is None:
        steps = round(default_steps(gaussians) * (_GPU_SHARE if gaussians.device.type == "cuda" else 1))
    settings = CompressSettings(
        steps=steps, max_size=reference_views.LARGEST_PHOTO if run or cameras else None
    )
    settings.check()
    scene = SceneFile(gaussians) if source is None else replace(source, gaussians=gaussians)
    base = replace(gaussians.plain(), sh=at_degree(gaussians.sh, sh_degree))
    with closing(reference_views.from_renders(scene, run, settings, cameras)) as renders:
        tuner = Tuner(base, renders, steps, seed=0, pace=1.0)
        for _ in watch(tuner.run([]), steps) if watch else tuner.run([]):
            pass
        fitted = tuner.state.gaussians
        before, after = (renders.score(replace(scene, gaussians=each)) for each in (base, fitted))
    if after["psnr"] < before["psnr"]:  # a decoder that does next to nothing
        fitted, after = base, before
    return Baked(fitted, after["psnr"], before["psnr"], after["views"])

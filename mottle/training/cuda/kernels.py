"""The variants of the training step's kernels."""

from dataclasses import replace
from functools import cache

from mottle.gpu.launcher import Kernel
from mottle.gpu.source import Setting, Source
from mottle.rasterizer.cuda.project import projection_settings
from mottle.rasterizer.stages import Options
from mottle.training.optim.moments import BETA1, BETA2, EPSILON, PER_VIEW, SECOND_BITS

THREADS = 64
_ADAM: dict[str, Setting] = {
    "kBeta1": BETA1,
    "kBeta2": BETA2,
    "kEpsilon": EPSILON,
    "kSecondBits": SECOND_BITS,
}
ADAM_VALUES = 4  # of each thread
ADAM = Kernel(Source.of("training/cuda/adam.cu", kThreads=256, kEach=ADAM_VALUES, **_ADAM), "adam_table", 256)


@cache
def update_source(
    coefficients: int, options: Options, *, planar: bool = False, open_sink: bool = False
) -> Source:
    """It also has the kernels that begin and end a step."""
    return Source.of(
        "training/cuda/update.cu",
        kThreads=THREADS,
        kOpen=open_sink,
        kPlanar=planar,
        kSurfels=options.surfels,
        **_ADAM,
        kViewBeta1=PER_VIEW.beta1,
        kViewBeta2=PER_VIEW.beta2,
        kViewEpsilon=PER_VIEW.epsilon,
        **_projection(coefficients, options),
    )


@cache
def batch_kernel(coefficients: int, options: Options) -> Kernel:
    return Kernel(
        replace(update_source(coefficients, options), path="training/cuda/batch.cu"), "apply_batch", THREADS
    )


@cache
def split_sums_kernel(options: Options) -> Kernel:
    source = Source.of("training/cuda/split_sums.cu", kThreads=THREADS, **_projection(0, options))
    return Kernel(source, "add_split_sums", THREADS)


def _projection(coefficients: int, options: Options) -> dict[str, Setting]:
    return projection_settings(coefficients, True, options.antialiased, options.basis, options.dilation)

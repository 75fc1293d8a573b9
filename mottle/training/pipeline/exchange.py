"""What passes between ranks in a step. This is the lone rank; distributed/strips.py has several."""

from collections.abc import Sequence

from torch import Tensor

from mottle.training.pipeline.stages import Blended, Projected, SplatGradients, Stages
from mottle.training.problem import Pixels, Problem


class BuffersMovedError(Exception):
    """The step under way outgrew a buffer of the exchange. It has changed nothing, and is taken again."""


class Exchange:
    def __init__(self, stages: Stages, problem: Problem) -> None:
        self._stages, self._problem = stages, problem

    def photos(self, start: int, stop: int) -> Sequence[Pixels]:
        """For the steps from `start` up to `stop`, or a first part of them."""
        return self._problem.photos.lend(self._problem.schedule["view"], start, stop)

    def announce(self, step: int) -> None:
        """That step comes next."""

    def scatter(self, splats: Projected) -> Projected:
        """From this rank's splats to those that reach its part of the picture."""
        return splats

    def assemble(self, layers: Blended) -> Blended:
        """From this rank's part of the picture to what the hooks and the loss see."""
        return layers

    def photometric(self, image: Tensor) -> Tensor:
        return self._stages.photometric(image)

    def crop(self, gradient: Blended) -> Blended:
        """The reverse of `assemble`."""
        return gradient

    def gather(self, gradients: SplatGradients) -> SplatGradients:
        """The reverse of `scatter`. All ranks then agree on the loss, and on whether the step has a fault."""
        return gradients

    def add_up(self, gradients: Sequence[Tensor]) -> None:
        """Sum these over the ranks in place, and the view's own gradient too."""

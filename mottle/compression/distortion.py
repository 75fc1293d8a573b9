"""The squared error as a term of fine-tuning.

The encoder weighs bits against squared error. L1 and SSIM alone would spend the few Gaussians that are left on
another measure than the one by which they were chosen and are rounded.
"""

import math

from torch import Tensor
from torch.nn.functional import huber_loss

from mottle.metrics.images import comparable
from mottle.training.feature import Feature
from mottle.training.pipeline.context import StepContext

SLOPE = 1.4  # at a typical error, where that of L1 is 0.8
_OUTLIER = 5.0  # typical errors. A larger one, such as a passer-by makes, pulls no harder


def squared_error_feature(own_error: float) -> Feature:
    """`own_error` is the mean squared error that the scene has on its photos."""
    typical = math.sqrt(own_error)

    def loss(step: StepContext) -> Tensor:
        image = (step.color * step.exposure).addcmul(1 - step.alpha[..., None], step.background)
        pair = comparable(image, step.photo, step.pixels.keep)
        return SLOPE / typical * huber_loss(*pair, delta=_OUTLIER * typical)

    return Feature("squared error", loss=loss)

"""`mottle.fit_image`: add Gaussians where the error is, then round them while the rest adapts.

Near the end the positions are rounded and frozen, then the shapes, and the colours adapt to both.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.imaging.descent import Descent
from mottle.imaging.initialization import first_gaussians, later_gaussians
from mottle.imaging.picture import COLOR, OPPONENT_FROM_RGB, POSITION, SHAPE_ROWS, SplatImage, table_from
from mottle.imaging.rounding import choose_steps, codes_of
from mottle.imaging.settings import PIXELS_PER_GAUSSIAN, ROUNDS, STEPS, ImageSettings
from mottle.rasterizer.backends import adder_for
from mottle.rasterizer.stages import Backend

FIRST_SHARE = 0.1  # of the Gaussians; the others join in equal parts
DENSIFYING_ROUNDS = 18
# From these rounds on, the first so many rows of the table are rounded and stay as they are.
FROZEN_FROM = {33: POSITION.stop, 37: SHAPE_ROWS}
POSITION_RATE = 0.05  # in spacings of the Gaussians
SHAPE_RATES, COLOR_RATES = (0.04, 0.04, 0.05), (0.015, 0.006, 0.006, 0.01)
MIN_SCALE = 0.55  # pixels. A thinner Gaussian could hide between them, and would show when enlarged
MAX_SCALE = 8.0  # spacings


def fit_image(
    pixels: np.ndarray | Tensor,
    settings: ImageSettings = ImageSettings(),
    *,
    device: torch.device | str | None = None,
    backend: Backend | None = None,
    track: Callable[[range], Iterable[int]] = iter,
) -> SplatImage:
    """Rounded 2D Gaussians whose sum is close to a picture.

    Args:
        pixels: uint8 [H, W, 3], or [H, W, 4] with straight alpha.
        settings: How many Gaussians, for how long, and how finely stored.
        device: Where to fit; by default where the pixels are.
        backend: The stages to run; by default those of the device.
        track: Iterates over the rounds of steps, and may show progress.
    """
    settings.check()
    photo = _planes(pixels, device)
    channels, height, width = photo.shape
    count = settings.gaussians or math.ceil(width * height / PIXELS_PER_GAUSSIAN)
    if count > width * height:
        raise InputError(
            f"--gaussians {count} is more than the picture's {width * height:,} pixels. Give fewer."
        )
    steps, spacing = settings.steps or STEPS[photo.device.type], math.sqrt(width * height / count)
    base = photo.mean(dim=(1, 2))
    basis = OPPONENT_FROM_RGB[:channels, :channels].to(photo.device)
    target = torch.stack([((photo - base[:, None, None]) * row[:, None, None]).sum(dim=0) for row in basis])

    limits = math.log(MIN_SCALE), math.log(MAX_SCALE * spacing)
    descent = Descent(target.contiguous(), count, limits, adder_for(photo.device, backend))
    learning_rates = target.new_tensor(
        [POSITION_RATE * spacing] * 2 + [*SHAPE_RATES, *COLOR_RATES[:channels]]
    )[:, None]
    random, alive = torch.Generator().manual_seed(settings.seed), math.ceil(FIRST_SHARE * count)
    descent.add(0, first_gaussians(target, alive, random))
    stored_steps: tuple[float, ...] = ()
    codes = torch.empty_like(descent.table, dtype=torch.int32)
    frozen = 0
    for number in track(range(ROUNDS)):
        if 0 < number <= DENSIFYING_ROUNDS and (more := (count - alive) // (DENSIFYING_ROUNDS + 1 - number)):
            descent.add(alive, later_gaussians(descent.residual, more, spacing, random))
            alive += more
        if number in FROZEN_FROM:
            stored_steps = stored_steps or choose_steps(
                descent.table, descent.residual, settings.rounding, spacing
            )
            codes[frozen:] = codes_of(descent.table, stored_steps, width, height)[frozen:]
            frozen = FROZEN_FROM[number]
            descent.table[:frozen] = table_from(codes, target.new_tensor(stored_steps)[:, None])[:frozen]
            learning_rates[:frozen] = 0
        descent.learning_rates.copy_(
            learning_rates * min(1, (ROUNDS - number) / (ROUNDS - DENSIFYING_ROUNDS))
        )
        descent.run((number + 1) * steps // ROUNDS - number * steps // ROUNDS)
    codes[COLOR] = codes_of(descent.table, stored_steps, width, height)[COLOR]
    return SplatImage(width, height, tuple(base.tolist()), stored_steps, _in_reading_order(codes.cpu()))


def _planes(pixels: np.ndarray | Tensor, device: torch.device | str | None) -> Tensor:
    """[C, H, W] from 0 to 1, premultiplied."""
    given = pixels if isinstance(pixels, Tensor) else torch.from_numpy(np.array(pixels))
    if given.dtype != torch.uint8 or given.ndim != 3 or given.shape[2] not in (3, 4) or not given.numel():
        raise InputError(
            f"Cannot fit {given.dtype} pixels of shape {list(given.shape)}; give uint8 [H, W, 3] or [H, W, 4]."
        )
    planes = given.to(device or given.device).permute(2, 0, 1).contiguous() / 255
    if len(planes) == 4:
        planes[:3] *= planes[3]
    return planes


def _in_reading_order(codes: Tensor) -> Tensor:
    """Without the Gaussians whose colour was rounded away."""
    codes = codes[:, codes[COLOR].any(dim=0)]
    x, y = codes[POSITION].long()
    return codes[:, (y << 32 | x).argsort(stable=True)]

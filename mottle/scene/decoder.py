"""The small network of a neural scene, which turns a picture of splatted features into colour.

    first  = (3x3 convolution of colour, features and alpha) * gates(ray, camera position, time)
    hidden = first + relu(a linear map of relu(first))
    colour = splatted colour + a linear map of hidden

A Gaussian's nine features are also the first degree of its harmonics, so a program without the network still
draws a fair picture. Only the gates have biases: what is empty stays black, and half the cover gives half the colour.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear, normalize, pad, silu

from mottle.errors import InputError

FEATURES = 9
HIDDEN, _GATE_HIDDEN = 32, 64
_OUTLOOK = 7  # a ray's direction, the camera's position, and the time
KNOTS = 12  # gates change slowly, so they are worked out on so many rays a side
FEATURE_GAIN, ALPHA_GAIN = 3.0, 0.25  # bring the inputs to one size
_PIXELS_AT_ONCE = {"cpu": 2**15, "cuda": 2**21}  # where no gradient is wanted

# In the order of `Decoder.weights`.
_SHAPES = {
    "filters": (HIDDEN, 3 + FEATURES + 1, 3, 3),
    "middle": (HIDDEN, HIDDEN),
    "output": (3, HIDDEN),
    "gate_in": (_GATE_HIDDEN, _OUTLOOK),
    "gate_in_bias": (_GATE_HIDDEN,),
    "gate_out": (HIDDEN, _GATE_HIDDEN),
    "gate_out_bias": (HIDDEN,),
}
_SIZES = [math.prod(shape) for shape in _SHAPES.values()]
WEIGHTS = sum(_SIZES)


def with_features(colors: Tensor, sh: Tensor) -> Tensor:
    """[N, 3 + FEATURES] what a neural scene splats, from the `colors` [N, 3 or 4] that its harmonics give."""
    return torch.cat([colors[:, :3], sh[:, 1:4].flatten(1)], dim=1)


@dataclass(frozen=True, eq=False)
class Decoder:
    weights: Tensor  # [WEIGHTS], on any device
    placing: Tensor  # [3, 4] a similarity, from the scene's positions to where its cameras lie around zero
    time: float = 0.5  # that it is told in a static scene, which may be one instant of a moving one

    def __post_init__(self) -> None:
        if self.weights.shape != (WEIGHTS,) or self.placing.shape != (3, 4):
            raise InputError(
                f"A decoder has weights [{WEIGHTS}] and a placing [3, 4], not {list(self.weights.shape)} "
                f"and {list(self.placing.shape)}; take one from a scene trained with --appearance neural."
            )

    @staticmethod
    def untrained(viewpoints: Tensor, generator: torch.Generator) -> "Decoder":
        """One that changes no colour, for cameras at `viewpoints` [V, 3]."""
        parts = _parts(weights := torch.zeros(WEIGHTS))
        parts["filters"][..., 1, 1].normal_(std=0.4, generator=generator)
        for name, deviation in (("middle", 0.25), ("gate_in", 1.0), ("gate_in_bias", 0.5), ("gate_out", 0.1)):
            parts[name].normal_(std=deviation, generator=generator)
        parts["gate_out_bias"].fill_(1)
        middle = viewpoints.mean(dim=0)
        spread = float((viewpoints - middle).square().sum(dim=1).mean().sqrt())
        placing = torch.cat([torch.eye(3), -middle[:, None].cpu().float()], dim=1)
        return Decoder(weights, placing / spread if spread > 1e-6 else placing)

    def moved(self, old_from_new: Tensor, feature_turn: Tensor | None = None) -> "Decoder":
        """For a scene whose positions moved, by the inverse of `old_from_new` [4, 4], and whose features turned."""
        weights = self.weights.detach().clone()
        if feature_turn is not None:
            filters = _parts(weights)["filters"][:, 3 : 3 + FEATURES].unflatten(1, (3, 3))
            filters.copy_(torch.einsum("jk,hk...->hj...", feature_turn.to(weights), filters))
        placing = self.placing.to(old_from_new) @ old_from_new
        return replace(self, weights=weights, placing=placing.to(self.placing))

    def __call__(self, splatted: Tensor, alpha: Tensor, view: Tensor, time: float | None = None) -> Tensor:
        """[H, W, 3] over black, from `splatted` [H, W, 3 + FEATURES] and a camera as `pack_view` gives it."""
        color, features = splatted.split_with_sizes([3, FEATURES], dim=-1)
        return color + self.change(color, features, alpha, view, time)

    def change(
        self, color: Tensor, features: Tensor, alpha: Tensor, view: Tensor, time: Tensor | float | None
    ) -> Tensor:
        """[H, W, 3] what it adds to the splatted `color`."""
        parts, (height, width), device = _parts(self.weights.to(color)), alpha.shape, alpha.device
        knots = self._gates(view.to(color), time)
        # Products, since the gradient of `interpolate` would add every pixel to a few knots atomically.
        gate_rows = (_between_knots(width, device).to(knots) @ knots).flatten(1)
        shares = _between_knots(height, device).to(knots)

        given = torch.cat([color, features, alpha[..., None]], dim=-1)
        given = torch.cat([given[:1], given, given[-1:]])
        given = torch.cat([given[:, :1], given, given[:, -1:]], dim=1)
        color, features, cover = parts["filters"].split_with_sizes([3, FEATURES, 1], dim=1)
        cover = ALPHA_GAIN * cover - color.sum(dim=1, keepdim=True) / 2  # so that colours count from grey
        filters = torch.cat([color, FEATURE_GAIN * features, cover], dim=1)

        def change(given: Tensor, shares: Tensor) -> Tensor:
            first = conv2d(given[None].permute(0, 3, 1, 2), filters)[0].permute(1, 2, 0)
            first = first * (shares @ gate_rows).view_as(first)
            return linear(first + linear(first.relu(), parts["middle"]).relu(), parts["output"])

        rows = max(_PIXELS_AT_ONCE[device.type] // width, 1)
        if given.requires_grad or rows >= height:
            return change(given, shares)
        strips = [
            change(given[top : top + rows + 2], shares[top : top + rows]) for top in range(0, height, rows)
        ]
        return torch.cat(strips)

    def row_gates(self, view: Tensor, time: Tensor | float | None, height: int) -> Tensor:
        """[height, KNOTS, HIDDEN] the gates of each row of pixels, at the knots across it."""
        return (_between_knots(height, view.device) @ self._gates(view, time).flatten(1)).view(
            height, KNOTS, HIDDEN
        )

    def _gates(self, view: Tensor, time: Tensor | float | None) -> Tensor:
        """[KNOTS, KNOTS, HIDDEN]"""
        parts, time = _parts(self.weights.to(view)), self.time if time is None else time
        outlook = self._outlook(view, time if isinstance(time, Tensor) else view.new_full((), time))
        hidden = silu(linear(outlook, parts["gate_in"], parts["gate_in_bias"]))
        return linear(hidden, parts["gate_out"], parts["gate_out_bias"])

    def _outlook(self, view: Tensor, time: Tensor) -> Tensor:
        """[KNOTS, KNOTS, _OUTLOOK] from the picture's first pixel to its last."""
        placing, (focal, centre, size) = self.placing.to(view), view[15:21].view(3, 2)
        steps = torch.linspace(0, 1, KNOTS, dtype=view.dtype, device=view.device)
        knots = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1)
        slopes = torch.addcmul(0.5 - centre, knots, size - 1) / focal
        slopes = torch.addcmul(slopes, slopes, view[26], value=-1)  # zero for an orthographic camera
        rays = pad(slopes, (0, 1), value=1.0)
        directions = normalize(rays @ (view[:9].view(3, 3) @ placing[:, :3].T), dim=-1)
        position = placing[:, :3] @ view[12:15] + placing[:, 3]
        position = position * (1 + position.square().sum() / 4).rsqrt()  # no far camera gets wild gates
        shared = torch.cat([position, 2 * time.clamp(0, 1)[None] - 1])
        return torch.cat([directions, shared.expand(KNOTS, KNOTS, -1)], dim=-1)


def _parts(weights: Tensor) -> dict[str, Tensor]:
    pieces = zip(_SHAPES.items(), weights.split_with_sizes(_SIZES), strict=True)
    return {name: piece.view(shape) for (name, shape), piece in pieces}


@lru_cache(16)
def _between_knots(pixels: int, device: torch.device) -> Tensor:
    """[pixels, KNOTS] the weights of linear interpolation."""
    with torch.inference_mode(False):
        places = torch.linspace(0, KNOTS - 1, pixels)
        return (1 - (places[:, None] - torch.arange(KNOTS)).abs()).clamp_min(0).to(device)

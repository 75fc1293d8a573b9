"""The small network of a neural scene, which turns a picture of splatted features into colour.

    hidden = relu(3x3 convolution of colour, features and alpha) * gates(ray, camera position, time)
    colour = splatted colour + a linear map of hidden

Only the gates have biases. So what is empty stays black, and a half-covered area gets half the colour.
"""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import conv2d, interpolate, linear, normalize, pad, silu

from mottle.errors import InputError

FEATURES = 9  # of each Gaussian, beside its colour
_HIDDEN, _GATE_HIDDEN = 32, 64
_OUTLOOK = 7  # a ray's direction, the camera's position, and the time
_GATE_GRID = 12  # gates change slowly, so they are worked out on so many rays a side

# In the order of `Decoder.weights`.
_SHAPES = {
    "filters": (_HIDDEN, 3 + FEATURES + 1, 3, 3),
    "gate_in": (_GATE_HIDDEN, _OUTLOOK),
    "gate_in_bias": (_GATE_HIDDEN,),
    "gate_out": (_HIDDEN, _GATE_HIDDEN),
    "gate_out_bias": (_HIDDEN,),
    "output": (3, _HIDDEN),
}
_SIZES = [math.prod(shape) for shape in _SHAPES.values()]
WEIGHTS = sum(_SIZES)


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
        weights = torch.zeros(WEIGHTS)
        parts = _parts(weights)
        parts["filters"][..., 1, 1].normal_(std=0.4, generator=generator)
        parts["gate_in"].normal_(std=1.0, generator=generator)
        parts["gate_in_bias"].normal_(std=0.5, generator=generator)
        parts["gate_out"].normal_(std=0.1, generator=generator)
        parts["gate_out_bias"].fill_(1)
        middle = viewpoints.mean(dim=0)
        spread = float((viewpoints - middle).square().sum(dim=1).mean().sqrt())
        placing = torch.cat([torch.eye(3), -middle[:, None].cpu().float()], dim=1)
        return Decoder(weights, placing / spread if spread > 1e-6 else placing)

    def __call__(self, splatted: Tensor, alpha: Tensor, view: Tensor, time: float | None = None) -> Tensor:
        """[H, W, 3] over black, from `splatted` [H, W, 3 + FEATURES] and a camera as `pack_view` gives it."""
        parts = _parts(self.weights.to(splatted))
        outlook = self._outlook(view.to(splatted), self.time if time is None else time)
        gates = silu(linear(outlook, parts["gate_in"], parts["gate_in_bias"]))
        gates = linear(gates, parts["gate_out"], parts["gate_out_bias"])
        gates = interpolate(_planes(gates), alpha.shape, mode="bilinear", align_corners=True)
        given = _planes(torch.cat([splatted, alpha[..., None]], dim=-1))
        hidden = conv2d(pad(given, (1, 1, 1, 1), "replicate"), parts["filters"]).relu_() * gates
        return splatted[..., :3] + linear(hidden[0].permute(1, 2, 0), parts["output"])

    def _outlook(self, view: Tensor, time: float) -> Tensor:
        """[grid, grid, _OUTLOOK] from the picture's first pixel to its last."""
        placing, (focal, centre, size) = self.placing.to(view), view[15:21].view(3, 2)
        rays = pad((0.5 + _grid(view.device) * (size - 1) - centre) / focal, (0, 1), value=1.0)
        directions = normalize(rays @ (view[:9].view(3, 3) @ placing[:, :3].T), dim=-1)
        position = placing[:, :3] @ view[12:15] + placing[:, 3]
        position = position * (1 + position.square().sum() / 4).rsqrt()  # no far camera gets wild gates
        moment = 2 * min(max(time, 0), 1) - 1
        return pad(torch.cat([directions, position.expand_as(directions)], dim=-1), (0, 1), value=moment)


def _parts(weights: Tensor) -> dict[str, Tensor]:
    pieces = zip(_SHAPES.items(), weights.split_with_sizes(_SIZES), strict=True)
    return {name: piece.view(shape) for (name, shape), piece in pieces}


def _planes(image: Tensor) -> Tensor:
    """[1, C, H, W] from [H, W, C], in the same memory."""
    return image[None].permute(0, 3, 1, 2)


@cache
def _grid(device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        steps = torch.linspace(0, 1, _GATE_GRID, device=device)
        return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1)

"""The anchors' network as training holds it: its units, its first weights, and its pass in a step."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from mottle.scene.anchors import FEATURES, GAUSSIANS, OUTPUTS, SIZES, WIDTH, Network, columns_of
from mottle.scene.gaussians import Gaussians

# Each output is learned in a unit of its own, so that one learning rate suits them all.
_UNITS = {"log_scales": 1.2, "rotations": 0.5, "opacity_logits": 5.0, "base_color": 0.33, "harmonics": 0.1}
_COMPONENT_LENGTH = 5.0  # in those units: how far one feature moves the harmonics of an anchor's Gaussians
_SHAPES = OUTPUTS - SIZES[-1]  # the outputs before the harmonics
_MOST_FITTED, _RIDGE = 2**16, 0.01  # anchors; and on the mean square of each feature
_FAINT_LOGIT = -20.0


@cache
def units(device: torch.device) -> Tensor:
    """[OUTPUTS]"""
    sh = torch.full((GAUSSIANS, 16, 3), _UNITS["harmonics"])
    sh[:, 0] = _UNITS["base_color"]
    shapes = (torch.full((size,), unit) for size, unit in zip(SIZES[:-1], _UNITS.values(), strict=False))
    return torch.cat([*shapes, sh.flatten()]).to(device)


def network_of(weights: Tensor) -> Network:
    """From the trained `weights`, which give the outputs in their units."""
    network = Network.of(weights)
    return network._replace(last=network.last * units(weights.device))


def outputs_for(gaussians: Gaussians) -> Tensor:
    """[A, OUTPUTS] in their units, that would decode to these rows. One that is not finite becomes invisible."""
    rotations = normalize(gaussians.rotations, dim=1)
    logits = gaussians.opacity_logits.where(gaussians.finite_rows(), _FAINT_LOGIT)
    columns = gaussians.log_scales, rotations.where(rotations[:, :1] >= 0, -rotations), logits, gaussians.sh
    outputs = torch.cat(
        [column.reshape(-1, size) for column, size in zip(columns, SIZES, strict=True)], dim=1
    )
    return outputs.nan_to_num_(0, 0, 0).div_(units(outputs.device))


class LinearFit:
    """The linear network that a grown scene's anchors begin with, and the features that it needs to decode them.

    Shapes and base colours hardly resemble their neighbours', so each starts from a feature of its own. Those predict
    the higher harmonics, and the other features are the principal components of what that prediction misses.
    """

    def __init__(self, outputs: Tensor) -> None:
        """`outputs` are those of some of the anchors."""
        sample = outputs[:: 1 + len(outputs) // _MOST_FITTED].double()
        mean = sample.mean(dim=0)
        covariance = ((sample - mean).T @ (sample - mean) / len(sample)).cpu()
        is_own = (torch.arange(OUTPUTS) < _SHAPES) | ((torch.arange(OUTPUTS) - _SHAPES) % 48 < 3)
        own, count = torch.eye(OUTPUTS, dtype=torch.float64)[:, is_own], int(is_own.sum())
        among = own.T @ covariance @ own + _RIDGE * torch.eye(count)
        prediction = own.T + torch.linalg.solve(among, own.T @ covariance) * ~is_own
        missed = torch.eye(OUTPUTS) - own @ prediction
        # The identity breaks ties, so that harmonics that are all zero still get components.
        spread = missed.T @ covariance @ missed + 1e-9 * (~is_own).diag()
        components = torch.linalg.eigh(spread).eigenvectors[:, count - FEATURES :]
        # Every row holds a share of its anchor's features, and learns only while it is drawn.
        owners = torch.cat([torch.arange(size) // (size // GAUSSIANS) for size in SIZES])[is_own]
        order = torch.cat([owners, torch.arange(FEATURES - count) % GAUSSIANS]).argsort(stable=True)
        self._mean = mean.to(outputs)
        self._encoder = torch.cat([own, missed @ components / _COMPONENT_LENGTH], dim=1)[:, order].to(outputs)
        self._decoder = torch.cat([prediction, _COMPONENT_LENGTH * components.T])[order].to(outputs)

    def features(self, outputs: Tensor) -> Tensor:
        return (outputs - self._mean) @ self._encoder

    def weights(self, generator: torch.Generator) -> Tensor:
        """The hidden layer adds nothing yet."""
        first = torch.randn(FEATURES, WIDTH, generator=generator).to(self._mean) / FEATURES**0.5
        last = torch.cat([self._decoder, first.new_zeros(WIDTH - 1, OUTPUTS), self._mean[None]])
        return Network(first, first.new_zeros(WIDTH), last).packed()


def decode(features: Tensor, network: Network) -> dict[str, Tensor]:
    """As `Anchors.decoded`, in fewer passes over memory, and on a GPU in TF32."""
    # The first layer is widened, so that its one product also copies the features and gives the constant unit.
    first, biases, last = network
    first = torch.cat([torch.eye(FEATURES, device=first.device), pad(first[:, :-1], (0, 1))], dim=1)
    biases = pad(pad(biases[:-1], (FEATURES, 0)), (0, 1), value=1.0)
    shapes, sh = _Decode.apply(features, first, biases, last)
    return columns_of([*shapes.split_with_sizes(SIZES[:-1], dim=1), sh])


class _Decode(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, features: Tensor, first: Tensor, biases: Tensor, last: Tensor
    ) -> tuple[Tensor, Tensor]:
        with _in_tf32():
            inputs = torch.addmm(biases, features, first)
            inputs[:, FEATURES:].relu_()
            ctx.save_for_backward(inputs, first, last)
            return inputs @ last[:, :_SHAPES], inputs @ last[:, _SHAPES:]

    @staticmethod
    def backward(ctx: Any, by_shapes: Tensor, by_sh: Tensor) -> tuple[Tensor, ...]:
        inputs, first, last = ctx.saved_tensors
        with _in_tf32():
            by_last = torch.cat([inputs.T @ by_shapes, inputs.T @ by_sh], dim=1)
            by_inputs = (by_shapes @ last[:, :_SHAPES].T).addmm_(by_sh, last[:, _SHAPES:].T)
            by_hidden = by_inputs[:, FEATURES:]
            torch.ops.aten.threshold_backward(by_hidden, inputs[:, FEATURES:], 0, grad_input=by_hidden)
            by_first = pad(
                inputs.T @ by_hidden, (FEATURES, 0)
            )  # its last row, the constant unit's, is the biases'
            return by_inputs @ first.T, by_first[:FEATURES], by_first[-1], by_last


@contextmanager
def _in_tf32() -> Iterator[None]:
    products = torch.backends.cuda.matmul
    usual, products.fp32_precision = products.fp32_precision, "tf32"
    try:
        yield
    finally:
        products.fp32_precision = usual

"""A small multilayer perceptron, which a GPU runs in one kernel and differentiates in another."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from mottle.errors import InputError
from mottle.fields import reference
from mottle.fields.arguments import launcher_for, number_among, rows_of
from mottle.fields.cuda.kernels import MLP_ROWS, MLP_THREADS, MlpShape, mlp_kernel
from mottle.gpu.launcher import Launcher, blocks_for
from mottle.rasterizer.autograd import dense

_SINE_FREQUENCY = 30.0
_MOST_BLOCKS = 528  # each ends by adding its share of the weights' gradient; so many fill a large card


class Mlp(nn.Module):
    """Takes [..., inputs] to [..., outputs], with no activation after the last layer.

    Its one parameter is `weights`, of which `layers()` gives views. A GPU keeps 10 bits of each factor's fraction,
    and sums in float32. On sm_75 the factors are halves, so inputs and activations must stay below 65,504.

    Args:
        inputs: Up to 128, like `outputs`.
        width: Of the hidden layers: a multiple of 16, up to 128.
        hidden_layers: From 1 to 8.
        activation: ReLU, or sin(30 x) with the first weights of SIREN (Sitzmann et al. 2020).
        bias: Whether each layer adds a learned constant.
        precise: On a GPU, take three products for each one of the forward pass, which keeps about 21 bits. With 10,
            a unit near zero may fall on the other side of ReLU's kink, which changes its whole gradient.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        width: int = 64,
        hidden_layers: int = 2,
        activation: Literal["relu", "sine"] = "relu",
        bias: bool = True,
        precise: bool = False,
    ) -> None:
        super().__init__()
        if activation not in ("relu", "sine"):
            raise InputError(f"activation is {activation!r}; give 'relu' or 'sine'.")
        self.shape = MlpShape(
            number_among(inputs, "inputs", range(1, 129)),
            number_among(outputs, "outputs", range(1, 129)),
            number_among(width, "width", range(16, 129, 16)),
            number_among(hidden_layers, "hidden_layers", range(1, 9)),
            bool(bias),
            _SINE_FREQUENCY if activation == "sine" else 0.0,
            bool(precise),
        )
        self.weights = nn.Parameter(first_weights(self.shape))

    def layers(self) -> list[tuple[Tensor, Tensor | None]]:
        """Each one's matrix [outputs, inputs] and biases, as views of `weights`."""
        return layers_of(self.weights, self.shape)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = rows_of(inputs, self.shape.inputs, "inputs", self.weights)
        return evaluate(rows, self.weights, self.shape, launcher_for(rows)).view(
            *inputs.shape[:-1], self.shape.outputs
        )


def first_weights(shape: MlpShape, generator: torch.Generator | None = None) -> Tensor:
    weights = torch.zeros(sum(outs * (ins + shape.bias) for outs, ins in shape.layers))
    for number, (matrix, _) in enumerate(layers_of(weights, shape)):
        outs, ins = matrix.shape
        limit = math.sqrt(6 / (ins + outs))
        if shape.sine:
            limit = math.sqrt(6 / ins) / shape.sine if number else 1 / ins
        matrix.uniform_(-limit, limit, generator=generator)
    return weights


def layers_of(weights: Tensor, shape: MlpShape) -> list[tuple[Tensor, Tensor | None]]:
    layers, first = [], 0
    for outs, ins in shape.layers:
        end = first + outs * ins
        layers.append((weights[first:end].view(outs, ins), weights[end : end + outs] if shape.bias else None))
        first = end + outs * shape.bias
    return layers


def evaluate(inputs: Tensor, weights: Tensor, shape: MlpShape, launcher: Launcher | None) -> Tensor:
    """[N, outputs], for a caller that keeps the weights itself."""
    if launcher:
        return _OnGpu.apply(dense(inputs), dense(weights), shape, launcher)
    return reference.mlp(inputs, layers_of(weights, shape), shape.sine)


class _OnGpu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weights: Tensor, shape: MlpShape, launcher: Launcher) -> Tensor:
        count, arranged = len(inputs), weights.new_empty(2 * shape.padded_weights)
        ctx.save_for_backward(inputs, weights, arranged)
        ctx.shape, ctx.launcher, outputs = shape, launcher, inputs.new_empty(count, shape.outputs)
        launcher.launch(
            mlp_kernel("mlp_arrange", shape), blocks_for(len(arranged), MLP_THREADS), weights, arranged
        )
        launcher.launch(
            mlp_kernel("mlp", shape), blocks_for(count, MLP_ROWS), (weights, arranged), inputs, count, outputs
        )
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weights, arranged), shape, grad = ctx.saved_tensors, ctx.shape, dense(grad)
        by_inputs, by_weights = (
            torch.empty_like(inputs) if ctx.needs_input_grad[0] else None,
            torch.zeros_like(weights),
        )
        count, blocks = len(inputs), blocks_for(len(inputs), MLP_ROWS)
        hidden = None if shape.summed else inputs.new_empty(2, shape.hidden_layers, count, shape.width)
        in_halves = getattr(ctx.launcher, "target", "_75").endswith("_75")  # the emulator scales as that does
        largest = grad.abs().amax() if in_halves and count else None
        ctx.launcher.launch(
            mlp_kernel("mlp_grad", shape),
            min(blocks, _MOST_BLOCKS) if shape.summed else blocks,
            *((weights, arranged), inputs, count, grad, by_inputs, by_weights, hidden, largest),
        )
        if hidden is not None:
            given = zip(layers_of(by_weights, shape), [inputs, *hidden[0]], [*hidden[1], grad], strict=True)
            for (by_matrix, by_bias), entering, leaving in given:
                torch.mm(leaving.T, entering, out=by_matrix)
                if by_bias is not None:
                    torch.sum(leaving, dim=0, out=by_bias)
        return by_inputs, by_weights, None, None

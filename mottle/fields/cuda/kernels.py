"""The variants of the fields' CUDA source."""

import struct
from functools import cache
from typing import NamedTuple

from mottle.gpu.launcher import Kernel
from mottle.gpu.source import Source
from mottle.rasterizer.cuda.project import projection_settings

THREADS = 256
MLP_THREADS, MLP_ROWS = 128, 64  # of a block
_MOST_SUMS = 96  # of the weights' gradient, in the registers of each thread
_WIDEST_SUMMED = 168  # a layer's inputs and outputs together, of which 64 rows fit the shared memory


def as_bits(value: float) -> tuple[int]:
    """A kernel's argument of the type `Number`."""
    return struct.unpack("I", struct.pack("f", value))


def levels_at_once(features: int) -> int:
    return min(max(8 // features, 1), 4)


@cache
def hash_grid_kernel(name: str, dimensions: int, features: int, probes: int) -> Kernel:
    settings = {"kDimensions": dimensions, "kFeatures": features, "kProbes": probes}
    source = Source.of(
        "fields/cuda/hash_grid.cu", **settings, kGroup=levels_at_once(features), kThreads=THREADS
    )
    return Kernel(source, name, THREADS)


@cache
def factors_kernel(name: str, dimensions: int, order: int, many: bool) -> Kernel:
    source = Source.of(
        "fields/cuda/factors.cu", kDimensions=dimensions, kOrder=order, kMany=many, kThreads=THREADS
    )
    return Kernel(source, name, THREADS)


@cache
def encoding_kernel(name: str) -> Kernel:
    source = Source.of("fields/cuda/encodings.cu", kThreads=THREADS, **projection_settings(16, False, False))
    return Kernel(source, name, THREADS)


@cache
def rays_kernel(name: str, channels: int = 3) -> Kernel:
    return Kernel(Source.of("fields/cuda/rays.cu", kChannels=channels, kThreads=THREADS), name, THREADS)


class MlpShape(NamedTuple):
    inputs: int
    outputs: int
    width: int
    hidden_layers: int
    bias: bool
    sine: float  # its frequency, or 0 for ReLU
    precise: bool = False

    @property
    def layers(self) -> list[tuple[int, int]]:
        """The outputs and the inputs of each."""
        hidden = [self.width] * self.hidden_layers
        return list(zip([*hidden, self.outputs], [self.inputs, *hidden], strict=True))

    @property
    def padded_layers(self) -> list[tuple[int, int]]:
        return [(outs + -outs % 16, ins + -ins % 16) for outs, ins in self.layers]

    @property
    def padded_weights(self) -> int:
        return sum(outs * ins for outs, ins in self.padded_layers)

    @property
    def summed(self) -> bool:
        """Whether the kernel sums the weights' gradient itself."""
        widest = self.width + max(map(max, self.padded_layers))
        return self.padded_weights <= _MOST_SUMS * MLP_THREADS and widest <= _WIDEST_SUMMED


@cache
def mlp_kernel(name: str, shape: MlpShape) -> Kernel:
    source = Source.of(
        "fields/cuda/mlp.cu",
        kInputs=shape.inputs,
        kOutputs=shape.outputs,
        kWidth=shape.width,
        kHidden=shape.hidden_layers,
        kBias=shape.bias,
        kSine=float(shape.sine),
        kSummed=shape.summed,
        kPrecise=shape.precise,
    )
    return Kernel(source, name, MLP_THREADS)

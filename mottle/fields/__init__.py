"""Neural fields as PyTorch modules: encoders, a fused network and a ray marcher. None needs a compiler.

Each runs in CUDA kernels on a GPU, and also on a CPU. Given float64, each takes its reference in plain PyTorch, which
has derivatives of any order; the kernels have the first.
"""

from mottle.fields.compositing import Segment, composite, join, join_ranks
from mottle.fields.encodings import Frequencies, Harmonics
from mottle.fields.factors import Factors
from mottle.fields.hash_grid import HashGrid
from mottle.fields.marching import Samples, march, stop_early
from mottle.fields.mlp import Mlp
from mottle.fields.radiance import RadianceField, rays_of
from mottle.fields.replaying import replayed

__all__ = [
    "Factors",
    "Frequencies",
    "Harmonics",
    "HashGrid",
    "Mlp",
    "RadianceField",
    "Samples",
    "Segment",
    "composite",
    "join",
    "join_ranks",
    "march",
    "rays_of",
    "replayed",
    "stop_early",
]

from .compositing import Segment, composite, join, join_ranks
from .encodings import Frequencies, Harmonics
from .factors import Factors
from .hash_grid import HashGrid
from .marching import Samples, march, stop_early
from .mlp import Mlp
from .radiance import RadianceField, rays_of
from .replaying import replayed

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

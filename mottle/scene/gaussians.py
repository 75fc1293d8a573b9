"""A scene: a table of named columns with one row per Gaussian."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from mottle.errors import InputError
from mottle.gpu.arrays import shared_tensor
from mottle.scene.decoder import Decoder
from mottle.scene.harmonics import degree_of
from mottle.scene.motion import FOREVER, LINEAR, REACH, Basis, Clip, Motion, check_time
from mottle.scene.reflectance import Reflectance

COLUMNS = ("means", "log_scales", "rotations", "opacity_logits", "sh")  # that every scene has
FAR_FROM_ZERO = 1e4  # float32 steps here are a thousandth of a unit
MIP_FILTER_VARIANCE = 0.1  # px^2; what Mip-Splatting, Brush and PlayCanvas mean by antialiased

Origin = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Gaussians:
    """A scene of 3D Gaussians, encoded as they are optimised and stored.

    It is a table with a row for each: `len` counts them, and indexing by a slice, a mask or row numbers picks some.
    The tensors are not copied, and may require gradients.
    """

    means: Tensor  # [N, 3] centres, relative to `origin`
    log_scales: Tensor  # [N, 3] natural log of the standard deviations, in world units
    rotations: Tensor  # [N, 4] quaternions (w, x, y, z) of any nonzero length
    opacity_logits: Tensor  # [N]
    sh: Tensor  # [N, (degree + 1)^2, 3] spherical-harmonic colour
    origin: Origin = (0.0, 0.0, 0.0)  # float64; nonzero where float32 world positions would lose detail
    motion: Tensor | None = None  # [N, basis.width] if the scene moves; see motion.py
    basis: Basis = LINEAR
    clip: Clip = Clip()
    decoder: Decoder | None = None  # of a neural scene; see decoder.py
    # Further columns of any shape [N, ...], by name. They follow their rows, and nothing draws or turns them.
    attributes: Mapping[str, Tensor] = field(default_factory=dict)
    antialiased: bool = False  # it was trained to be drawn so, and is unless a caller says otherwise
    filter_variance: float = MIP_FILTER_VARIANCE  # px^2 added to a splat's axes when it is drawn antialiased
    up: Origin | None = None  # the direction that is up, if that is known; it is kept at unit length
    reflectance: Reflectance | None = None  # of a scene that was captured under a moving light

    def __post_init__(self) -> None:
        for name, column in self.drawn_columns().items():
            object.__setattr__(self, name, shared_tensor(column, name))
        object.__setattr__(self, "attributes", _checked_attributes(self.attributes))
        check_columns(self.columns())
        if self.up is not None:
            object.__setattr__(self, "up", unit_direction(self.up))
        if self.motion is not None and self.motion.shape[1] != self.basis.width:
            raise InputError(
                f"motion has {self.motion.shape[1]} values a row, but {self.basis} has {self.basis.width}; "
                "pass the basis that it was made for."
            )
        if not 0 < self.filter_variance < math.inf:
            raise InputError(
                f"filter_variance is {self.filter_variance}; give a positive number of square pixels, such as 0.1."
            )
        if self.decoder is not None and self.sh_degree == 0:
            raise InputError(
                "A decoder reads the harmonics of degree 1, and sh has none; call .plain() first."
            )

    def __len__(self) -> int:
        return len(self.means)

    @property
    def sh_degree(self) -> int:
        """From 0, the same colour from every side, to 3."""
        return degree_of(self.sh.shape[1])

    @property
    def device(self) -> torch.device:
        return self.means.device

    @property
    def scales(self) -> Tensor:
        """[N, 3] standard deviations."""
        return self.log_scales.exp()

    @property
    def opacities(self) -> Tensor:
        """[N] from 0 to 1."""
        return self.opacity_logits.sigmoid()

    def columns(self) -> dict[str, Tensor]:
        """Its own tensors by name: those that are drawn, and then the attributes."""
        return {**self.drawn_columns(), **self.attributes}

    def drawn_columns(self) -> dict[str, Tensor]:
        """The tensors that make its picture, with `motion` only if it moves."""
        named = {name: getattr(self, name) for name in COLUMNS}
        return named if self.motion is None else {**named, "motion": self.motion}

    def with_columns(self, columns: Mapping[str, Tensor]) -> "Gaussians":
        """The scene with these columns in place of its own. A name that it lacks adds an attribute."""
        drawn: dict[str, Any] = {name: columns[name] for name in (*COLUMNS, "motion") if name in columns}
        others = {name: column for name, column in columns.items() if name not in drawn}
        return replace(self, **drawn, attributes={**self.attributes, **others})

    def plain(self) -> "Gaussians":
        """Without any decoder: a neural scene as other programs show it."""
        return replace(self, decoder=None)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Gaussians":
        """The scene with `function` applied to every column."""
        return self.with_columns({name: function(column) for name, column in self.columns().items()})

    def __getitem__(self, rows: Tensor | slice) -> "Gaussians":
        return self.map(lambda column: column[rows])

    def to(self, target: torch.device | torch.dtype | str) -> "Gaussians":
        """The scene on another device, or in another precision."""
        return self.map(lambda column: column.to(target))

    def finite_rows(self) -> Tensor:
        """[N] True where every value that is drawn is finite. An attribute may use NaN for "unknown"."""
        tables = [column.detach().unsqueeze(-1).flatten(1) for column in self.drawn_columns().values()]
        # Testing each value would take more memory than the scene itself, and a NaN reaches both extremes.
        finite = [
            each.amin(dim=1).isfinite() & each.amax(dim=1).isfinite() for each in tables if each.shape[1]
        ]
        return torch.stack(finite).all(dim=0)

    @property
    def moves(self) -> Motion:
        """The parts of `motion`, sharing its memory; those of still rows if the scene has none."""
        return self.basis.split(self.basis.still(self.means) if self.motion is None else self.motion)

    def still_rows(self) -> Tensor:
        """[N] True where a Gaussian neither moves nor fades."""
        _, log_lifetimes, travel, turning = self.moves
        return (log_lifetimes >= FOREVER) & ~travel.flatten(1).any(dim=1) & ~turning.flatten(1).any(dim=1)

    def centres(self) -> Tensor:
        """[N, 3] where each Gaussian is at its own time."""
        if self.motion is None or self.basis.kind == "polynomial":
            return self.means
        return self.sliced(self.moves.times).means

    def sliced(self, time: float | Tensor) -> "Gaussians":
        """The static scene at one `time`, or at one for each row; row for row, and differentiable."""
        if self.motion is None:
            return self
        times, log_lifetimes, travel, turning = self.moves
        functions = self.basis.functions(time, times)[..., None]
        log_fade = -0.5 * ((time - times) * (-log_lifetimes).exp()).square()
        clear = (-self.opacity_logits).sigmoid() - self.opacities * log_fade.expm1()
        decoder = self.decoder
        if decoder is not None and not isinstance(time, Tensor):
            decoder = replace(decoder, time=time)
        return Gaussians(
            self.means + (functions * travel).sum(dim=1),
            self.log_scales,
            self.rotations + (functions[:, : self.basis.turns] * turning).sum(dim=1),
            logsigmoid(self.opacity_logits) + log_fade - clear.clamp_min(1e-30).log(),
            self.sh,
            self.origin,
            decoder=decoder,
            attributes=self.attributes,
            antialiased=self.antialiased,
            filter_variance=self.filter_variance,
            up=self.up,
        )

    def at(self, time: float) -> "Gaussians":
        """The static scene that shows at `time`, without the rows that have faded by then."""
        if self.motion is None:
            return self
        time, (times, log_lifetimes, _, _) = check_time(time), self.moves
        return self[(time - times).abs() <= REACH * log_lifetimes.exp()].sliced(time)


def unit_direction(vector: Any) -> tuple[float, float, float]:
    try:
        x, y, z = map(float, vector)
    except (TypeError, ValueError):
        x = y = z = 0.0
    if not 0 < (length := math.hypot(x, y, z)) < math.inf:
        raise InputError(f"{vector!s:.80} is no direction; give three finite numbers, such as 0 0 1.")
    return (x, y, z) if abs(length - 1) < 1e-12 else (x / length, y / length, z / length)


def concatenate(parts: Sequence[Gaussians]) -> Gaussians:
    """The rows of scenes that have one origin, one degree, one basis and the same attributes."""
    shapes = [{name: list(each.shape[1:]) for name, each in part.attributes.items()} for part in parts]
    for other in shapes:
        if other != shapes[0]:
            raise InputError(
                f"Scenes with the attributes {shapes[0]} and {other} cannot be joined; give both the same ones."
            )
    tables = [part.columns() for part in parts]
    return parts[0].with_columns({name: torch.cat([table[name] for table in tables]) for name in tables[0]})


# The shape of each known column after its first dimension. A letter stands for any size.
_ROW_SHAPES: dict[str, tuple[int | str, ...]] = {
    "means": (3,),
    "log_scales": (3,),
    "scales": (3,),
    "rotations": (4,),
    "opacity_logits": (),
    "opacities": (),
    "sh": ("K", 3),
    "colors": ("C",),
    "motion": ("M",),
}


def _checked_attributes(attributes: Mapping[str, Tensor]) -> dict[str, Tensor]:
    if not isinstance(attributes, Mapping | torch.nn.ParameterDict):
        raise InputError(f"attributes is a {type(attributes).__name__}; pass a dict of tensors by name.")
    for name in attributes:
        if not isinstance(name, str) or not name or name in _ROW_SHAPES:
            raise InputError(
                f"An attribute cannot be called {name!r}; give it any text but {', '.join(_ROW_SHAPES)}."
            )
    return {name: shared_tensor(column, name) for name, column in attributes.items()}


def check_columns(columns: dict[str, Tensor]) -> None:
    """Raise unless the columns have their shapes and share one length, dtype and device with `means`."""
    for name, column in columns.items():
        if not isinstance(column, Tensor):
            raise InputError(
                f"{name} must be a torch.Tensor, got {type(column).__name__}; "
                "convert it with torch.as_tensor(..., dtype=torch.float32)."
            )
    means = columns["means"]
    for name, column in columns.items():
        _check_shape(name, column, "N" if name == "means" else len(means))
        if not column.is_floating_point():
            raise InputError(f"{name} must hold floating-point values, got {column.dtype}; call .float().")
        if column.dtype != means.dtype:
            raise InputError(f"{name} is {column.dtype} but means is {means.dtype}; call .float() on both.")
        if column.device != means.device:
            raise InputError(
                f"{name} is on {column.device} but means is on {means.device}; call .to('{means.device}')."
            )
    if "sh" in columns:
        degree_of(columns["sh"].shape[1])


def _check_shape(name: str, column: Tensor, count: int | str) -> None:
    wanted = (count, *_ROW_SHAPES.get(name, column.shape[1:]))
    sizes = zip(wanted, column.shape, strict=False)
    if column.ndim == len(wanted) and all(isinstance(want, str) or want == size for want, size in sizes):
        return
    if column.ndim == len(wanted) + 1 and column.shape[-1] == 1:
        remedy = "call .squeeze(-1)"
    elif name == "sh" and column.ndim == 2:
        remedy = "pass plain colours as `colors`, or reshape the coefficients"
    elif name == "colors" and column.ndim == 3:
        remedy = "pass spherical harmonics as `sh`"
    else:
        remedy = "give one row of that shape per Gaussian"
    raise InputError(
        f"{name} must have shape [{', '.join(map(str, wanted))}], got {list(column.shape)}; {remedy}."
    )

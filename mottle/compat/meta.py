"""The `meta` dictionary that gsplat returns, with each entry worked out when it is first read."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer import backends
from mottle.rasterizer.stages import GEOMETRY, GEOMETRY_GRAD, Splats

_THREADS = 256
RADII = Kernel(Source.of("compat/radii.cu", kThreads=_THREADS), "gsplat_radii", _THREADS)

_X, _U_DX, _OPACITY, _DEPTH = map(GEOMETRY.index, ("x", "u_dx", "opacity", "depth"))
_COV_XX, _LOG_OPACITY = map(GEOMETRY_GRAD.index, ("cov_xx", "log_opacity"))


def stacked(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].unsqueeze(0) if len(tensors) == 1 else torch.stack(list(tensors))


def joined(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors))


def half_sides(geometry: Tensor) -> Tensor:
    """[..., 2] of the box around each splat's visible ellipse, in whole pixels; NaN if it is not drawn."""
    _, _, u_dx, u_dy, v_dy, _, _, reach = geometry.detach().unbind(-1)
    down = reach.sqrt() / v_dy
    return torch.stack([down * u_dy.hypot(v_dy) / u_dx, down], dim=-1).ceil_()


def radii_of(splats: Splats, launcher: Launcher | None) -> Tensor:
    """[N, 2] int32 `half_sides` of at least 1, and zeros where a splat is not drawn."""
    if launcher is None:
        return half_sides(splats.geometry).clamp_(1, 2**30).where(splats.radii.bool()[:, None], 0).int()
    rows = len(splats.radii)
    radii = splats.radii.new_empty(rows, 2)
    launcher.launch(RADII, blocks_for(rows, RADII.threads), splats.geometry, splats.radii, rows, radii)
    return radii


class Listing(NamedTuple):
    """gsplat's lists of the splats whose boxes reach each tile. Mottle's own are tighter."""

    tiles_per_gauss: Tensor
    isect_ids: Tensor  # image, tile and the depth's bits in one int64, ascending
    flatten_ids: Tensor
    isect_offsets: Tensor


class Projections:
    """The splats of every image in gsplat's terms: [..., C, N], or if packed a row for each that is drawn."""

    def __init__(
        self,
        projected: Sequence[tuple[Splats, Tensor]],
        leading: tuple[int, ...],
        packed: bool,
        tiles: tuple[int, int, int],
    ) -> None:
        """`leading` is [..., C]. `tiles` has their side in pixels, and how many lie across and down."""
        self._splats, self._centres = zip(*projected, strict=True)
        self._leading, self._packed, self._tiles = leading, packed, tiles

    @cached_property
    def rows(self) -> list[Tensor]:
        """Of each image, those that are drawn."""
        return [splats.radii.nonzero().squeeze(1) for splats in self._splats]

    def _laid_out(self, parts: Sequence[Tensor]) -> Tensor:
        if self._packed:
            return joined([part.index_select(0, rows) for part, rows in zip(parts, self.rows, strict=True)])
        return stacked(parts) if len(self._leading) == 1 else stacked(parts).unflatten(0, self._leading)

    @cached_property
    def means2d(self) -> Tensor:
        return self._laid_out(self._centres).contiguous()

    @cached_property
    def _geometry(self) -> Tensor:
        return self._laid_out([splats.geometry for splats in self._splats])

    @cached_property
    def _image_ids(self) -> Tensor:
        return joined([torch.full_like(rows, image) for image, rows in enumerate(self.rows)])

    @property
    def batch_ids(self) -> Tensor | None:
        return self._image_ids // self._leading[-1] if self._packed else None

    @property
    def camera_ids(self) -> Tensor | None:
        return self._image_ids % self._leading[-1] if self._packed else None

    @property
    def gaussian_ids(self) -> Tensor | None:
        return joined(self.rows) if self._packed else None

    @cached_property
    def radii(self) -> Tensor:
        return self._laid_out(
            [radii_of(splats, backends.launcher_on(splats.radii.device)) for splats in self._splats]
        )

    @property
    def depths(self) -> Tensor:
        return self._geometry[..., _DEPTH].contiguous()

    # The stages take the geometry's gradient by the covariance and by the log of the opacity. So these two are
    # their values plus a first-order change in those terms, which is zero but has the right derivative.

    @property
    def _change(self) -> Tensor:
        return self._geometry - self._geometry.detach()

    @property
    def opacities(self) -> Tensor:
        return self._geometry[..., _OPACITY].detach() * (1 + self._change[..., _LOG_OPACITY])

    @property
    def conics(self) -> Tensor:
        u_dx, u_dy, v_dy = self._geometry.detach()[..., _U_DX:_OPACITY].unbind(-1)
        a, b, c = (2 * math.log(2) * each for each in (u_dx * u_dx, u_dx * u_dy, u_dy * u_dy + v_dy * v_dy))
        xx, xy, yy = self._change[..., _COV_XX:_LOG_OPACITY].unbind(-1)
        return torch.stack(  # an inverse A changes by -A (the change) A
            [
                a - (a * a * xx + 2 * a * b * xy + b * b * yy),
                b - (a * b * xx + (a * c + b * b) * xy + b * c * yy),
                c - (b * b * xx + 2 * b * c * xy + c * c * yy),
            ],
            dim=-1,
        )

    @cached_property
    def listing(self) -> Listing:
        side, across, down = self._tiles
        geometry, radii = self._geometry.detach().flatten(0, -2), self.radii.flatten(0, -2)
        centres, grid = geometry[:, _X:_U_DX], radii.new_tensor([across, down])
        first = ((centres - radii) / side).floor().clamp_min(0).minimum(grid).long()
        spans = ((centres + radii) / side).ceil().clamp_min(0).minimum(grid).long() - first
        counts = spans.prod(dim=1) * (radii[:, 0] > 0)

        owners = torch.repeat_interleave(counts)
        places = torch.arange(len(owners), device=owners.device) - (counts.cumsum(0) - counts)[owners]
        (left, top), wide = first[owners].unbind(1), spans[owners, 0]
        tiles = (top + places // wide) * across + left + places % wide
        images = self._image_ids[owners] if self._packed else owners // max(1, self.radii.shape[-2])
        depth_bits = geometry[owners, _DEPTH].view(torch.int32)
        keys, order = ((images << (across * down).bit_length() | tiles) << 32 | depth_bits).sort(stable=True)
        sizes = torch.bincount(images * across * down + tiles, minlength=len(self._splats) * across * down)
        offsets = (sizes.cumsum(0) - sizes).view(*self._leading, down, across)
        return Listing(counts.view(self.radii.shape[:-1]).int(), keys, owners[order].int(), offsets.int())


class _Unread(NamedTuple):
    read: Callable[[Projections], Any]


_UNREAD = {
    name: _Unread(attrgetter(f"listing.{name}" if name in Listing._fields else name))
    for name in (
        *("batch_ids", "camera_ids", "gaussian_ids", "radii", "means2d", "depths", "conics", "opacities"),
        *Listing._fields,
    )
}


class Meta(dict[str, Any]):
    """Most programs read few of its entries, and making them all would take longer than the picture."""

    def __init__(self, projections: Projections, **sizes: int) -> None:
        super().__init__(_UNREAD, **sizes)
        self._projections, self._differentiable = projections, torch.is_grad_enabled()

    def _read(self, value: Any) -> Any:
        if not isinstance(value, _Unread):
            return value
        with torch.set_grad_enabled(self._differentiable):
            return value.read(self._projections)

    def __getitem__(self, name: str) -> Any:
        value = self[name] = self._read(super().__getitem__(name))
        return value

    def __iter__(self) -> Iterator[str]:  # with its own, dict(meta) and meta.copy() go through __getitem__
        return super().__iter__()

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def pop(self, name: str, *default: Any) -> Any:
        return self._read(super().pop(name, *default))

    def items(self) -> Any:
        return dict(self).items()

    def values(self) -> Any:
        return dict(self).values()

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

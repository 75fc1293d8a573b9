"""Finds floaters: geometry picks the suspects, and the capture's photos say which of them are not there.

Suspects are tried by drawing the photos' views without them. A group goes if that matches the photos much better.
One that hangs in empty space, or that the cameras see through, also goes if the photos have next to no use for it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy  # it loads a submodule on first use, which many runs are spared
import torch
from torch import Tensor

from mottle.compression.importance import ViewSet, removal_errors
from mottle.export.cleaning.attribution import attribute
from mottle.export.cleaning.photos import PosedPhoto, TrainingPhotos
from mottle.rasterizer.rendering import Rendering, render
from mottle.scene.edits import floater_rows
from mottle.scene.gaussians import Gaussians
from mottle.scene.similarity import as_float64
from mottle.scene.sky import sky_rows

MOST_LOSS = 0.02  # dB over the photos, for all that is removed although they have some use for it
MOST_PHOTOS = {"cpu": 64, "cuda": 256}

_NEIGHBOURS = 8
_LARGEST_CLUMP = 0.5  # of the scene's largest piece
_LEAST_GAP = 2.0  # from a clump to the rest, in the distance at which a Gaussian has eight neighbours
_WRONG = 8.0  # times a photo's mean error, in the pixels that a Gaussian paints
_SEEN_THROUGH = 0.85  # its depth over that of what those pixels show
_LEAST_MENDED = 0.25  # of the error in a group's pixels, for the photos to contradict it
_ROUNDS = 3
_FITTING_STEPS, _LEAST_KEPT = 60, 0.2
_DECIBELS = 10 / math.log(10)  # lost for a small relative rise of the error


def find_floaters(gaussians: Gaussians, photos: TrainingPhotos | None) -> Tensor:
    """[N] True for the floaters of a whole trained scene. Without photos, only for those of `floater_rows`."""
    if photos is None:
        return floater_rows(gaussians)
    finite = gaussians.finite_rows()
    scene = gaussians[finite].map(Tensor.detach)
    floats = torch.zeros(len(scene), dtype=torch.bool)
    for more in reversed(range(_ROUNDS)):  # a large floater hides others, and its own far side
        left = ~floats
        contradicted, needless, gain = _judge(scene[left.to(scene.device)], photos)
        again = more and gain >= MOST_LOSS and contradicted.any()
        floats[left] = contradicted if again else contradicted | needless
        if not again:
            break
    return finite.masked_scatter(finite, floats.to(finite.device))


def _judge(scene: Gaussians, photos: TrainingPhotos) -> tuple[Tensor, Tensor, float]:
    """[N] what the photos contradict, [N] what they have no use for, and the decibels gained without the first."""
    judged = ~sky_rows(scene).cpu()
    if judged.sum() <= 2 * _NEIGHBOURS:
        return torch.zeros_like(judged), torch.zeros_like(judged), 0.0
    comparison = _Comparison(scene, photos)
    painted, mismatch, depths, costs = comparison.measure()
    groups, pieces, dense, hanging = _clumps(
        scene.centres().cpu(), judged, judged & (mismatch > _WRONG * painted)
    )
    apart = pieces >= 0
    still = scene.still_rows().cpu()  # the others may show only at times that no chosen photo has
    hanging[hanging.clone()] = ~comparison.may_miss(hanging)

    # Many suspects are real, and their holes blur the others' verdicts. So a first trial only makes a shortlist.
    losses, errors = comparison.try_without(groups >= 0)
    listed = (groups >= 0) & (apart | (losses < 0))
    total, own = partial(_totals, groups=groups, among=listed), partial(_totals, groups=pieces, among=apart)
    listed = listed & (
        (total(losses) < total(errors))
        | (hanging & (total(losses) < MOST_LOSS))
        | (apart & ((own(losses) < 0) | (own(mismatch) > _WRONG * own(painted))))
    )
    haze = _cheapest(costs, painted, judged & still & ~listed & (depths < _SEEN_THROUGH * painted))
    groups[haze] = groups.max() + 1 + torch.arange(int(haze.sum()))
    listed |= haze

    total = partial(_totals, groups=groups, among=listed)
    losses, errors = comparison.try_without(listed)
    verdicts = losses + _LEAST_MENDED * errors
    # A floater and a real piece can share a group, so a piece's own verdict comes first where it is clear.
    contradicted = listed & (
        (apart & (own(verdicts) < 0)) | ((total(verdicts) < 0) & ~(dense & (own(losses) > 0)))
    )
    gain, losses, counts = -float(losses[contradicted].sum()), total(losses), total(torch.ones_like(losses))
    loose = listed & ~contradicted & (total((haze | (hanging & still)).float()) > counts / 2)
    needless = _cheapest(losses / counts, total(painted) / counts, loose)
    needless &= total(needless.float()) == counts  # all of a group, or none
    if gain >= MOST_LOSS:  # a group that large may have taken in real Gaussians which it hid
        contradicted &= ~comparison.would_help(contradicted & ~dense, contradicted)
    return contradicted, needless, gain


def _totals(values: Tensor, groups: Tensor, among: Tensor) -> Tensor:
    """[N] for each row, the sum of `values` [N] over those of its group that are True in `among`."""
    return values.new_zeros(int(groups.max()) + 2).index_add_(0, groups + 1, values * among)[groups + 1]


def _cheapest(losses: Tensor, painted: Tensor, among: Tensor) -> Tensor:
    """[N] the rows of `among` that lose least for the pixels that they paint, up to `MOST_LOSS` in all."""
    rows = among.nonzero()[:, 0]
    rows = rows[(losses[rows] / painted[rows].clamp_min(1e-9)).argsort(stable=True)]
    return torch.zeros_like(among).index_fill_(
        0, rows[losses[rows].clamp_min(0).cumsum(0) <= MOST_LOSS], True
    )


class _Clumps(NamedTuple):
    groups: Tensor  # [N] a number for each group of suspects, and -1 for the other Gaussians
    pieces: Tensor  # [N] a number for each small piece, and -1 for the large ones
    dense: Tensor  # [N] it is in a small piece that has more Gaussians than each has neighbours
    hanging: Tensor  # [N] it is in a small piece, and far from every large one


def _clumps(centres: Tensor, judged: Tensor, wrong: Tensor) -> _Clumps:
    """Pieces are the strongly connected components of the graph that leads from each centre to its nearest.

    No edge leaves a dense clump, whatever its size and however much haze lies around it.
    """
    points, count = centres[judged].numpy(), int(judged.sum())
    distances, neighbours = scipy.spatial.KDTree(points).query(points, _NEIGHBOURS + 1, workers=-1)
    starts = np.arange(count).repeat(_NEIGHBOURS + 1)
    graph = scipy.sparse.csr_array(
        (np.ones(len(starts), bool), (starts, neighbours.ravel())), shape=(count, count)
    )
    pieces = scipy.sparse.csgraph.connected_components(graph, connection="strong")[1]
    sizes = np.bincount(pieces)
    apart = sizes[pieces] <= _LARGEST_CLUMP * sizes.max()
    gaps, nearest = scipy.spatial.KDTree(points[~apart]).query(points[apart], workers=-1)
    hanging = apart.copy()
    hanging[apart] = gaps > _LEAST_GAP * np.minimum(distances[~apart, -1][nearest], 2 * distances[apart, -1])
    dense = apart & (sizes[pieces] > _NEIGHBOURS)
    suspects, groups = apart | wrong[judged].numpy(), np.full(count, -1, np.int64)
    groups[suspects] = scipy.sparse.csgraph.connected_components(
        graph[suspects][:, suspects], connection="weak"
    )[1]
    numbers = (groups, np.where(apart, pieces, -1).astype(np.int64))
    return _Clumps(
        *(torch.full((len(judged),), -1).masked_scatter(judged, torch.from_numpy(each)) for each in numbers),
        *(judged.masked_scatter(judged, torch.from_numpy(each)) for each in (dense, hanging)),
    )


@dataclass(frozen=True, eq=False)
class _Comparison:
    """A scene beside its photos. The results are [N] each, on the CPU."""

    scene: Gaussians
    photos: TrainingPhotos

    def measure(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """How many pixels each Gaussian paints; the sums over those of the relative error, and of its depth over
        the pixel's; and the decibels that would be lost without it alone, if the scene were trained to the end."""
        scene, sums, cameras, typical = self.scene, torch.zeros_like(self.scene.means), [], []
        for photo, color, gains in self._views():
            error = _error(color, photo, gains)
            its = attribute(scene, photo.camera, partial(_at_pixels, photo.valid, error))
            cameras.append(camera := photo.camera.relative_to(scene.origin))
            pose = camera.camera_from_world.to(scene.means)
            its[:, 2] *= scene.sliced(camera.time or 0.0).means @ pose[2, :3] + pose[2, 3]
            sums += its
            typical.append(error.mean())
        changes = removal_errors(scene.plain(), ViewSet(cameras, self.photos.background, scene.antialiased))
        painted, errors, depths = sums.cpu().T
        return (
            painted,
            errors,
            depths,
            (_DECIBELS * changes / torch.stack(typical).median().clamp_min(1e-9)).cpu(),
        )

    def try_without(self, suspects: Tensor) -> tuple[Tensor, Tensor]:
        """Each one's share of the decibels that are lost without them all, and of the error with them, in that unit."""
        suspects = suspects.to(self.scene.device)
        rest, sums, count = self.scene[~suspects], torch.zeros_like(self.scene.means), 0
        for photo, color, gains in self._views() if suspects.any() else ():
            before, after = _error(color, photo, gains), _error(self._draw(rest, photo), photo, gains)
            # The lower of the two, or a large floater would make every other loss look small.
            unit = _DECIBELS / before.minimum(after).sum().clamp_min(1e-9)
            pixels = unit * torch.stack([after - before, before, torch.zeros_like(before)], dim=2)
            sums += attribute(self.scene, photo.camera, partial(_per_mark, pixels), suspects)
            count += 1
        losses, errors, _ = (sums / max(count, 1)).cpu().T
        return losses, errors

    def would_help(self, rows: Tensor, removed: Tensor) -> Tensor:
        """Which of `rows` keep some of their opacity, if that is fitted to the photos without the other `removed`."""
        if not rows.any():
            return rows
        rows, shown = rows.to(self.scene.device), (rows | ~removed).to(self.scene.device)
        scene, fitted = self.scene[shown], rows[shown]
        shares = torch.full_like(scene.opacities[fitted], 0.5, requires_grad=True)
        optimizer = torch.optim.Adam([shares], lr=0.1, betas=(0.8, 0.95), eps=1e-20)
        for _ in range(math.ceil(_FITTING_STEPS / len(self.photos.views))):
            for photo, _, gains in replace(self, scene=scene[~fitted])._views():
                with torch.enable_grad():
                    logits = (shares * scene.opacities[fitted]).logit(eps=1e-6)
                    trial = replace(scene, opacity_logits=scene.opacity_logits.masked_scatter(fitted, logits))
                    optimizer.zero_grad()
                    _error(self._draw(trial, photo), photo, gains).sum().backward()
                optimizer.step()
                shares.data.clamp_(0.02, 1)
        return rows.masked_scatter(rows, shares > _LEAST_KEPT).cpu()

    def may_miss(self, rows: Tensor) -> Tensor:
        """[K] whether each of the `rows` [N] that are True faces some camera, but none of the chosen photos'."""
        points = self.scene.centres().cpu()[rows].double() + as_float64(self.scene.origin)
        chosen = set(self.photos.spread(MOST_PHOTOS[self.scene.device.type]))
        faced = torch.zeros(2, len(points), dtype=torch.bool)
        for index, camera in enumerate(self.photos.cameras):
            pose = as_float64(camera.camera_from_world)
            x, y, z = (points @ pose[:3, :3].T + pose[:3, 3]).T
            u, v = camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy
            faced[int(index in chosen)] |= (
                (z > 0) & (u >= 0) & (u <= camera.width) & (v >= 0) & (v <= camera.height)
            )
        return faced[0] & ~faced[1]

    def _views(self) -> Iterator[tuple[PosedPhoto, Tensor, Tensor]]:
        """Each photo, the scene from its camera, and its exposure [3]: a median, which a floater cannot sway."""
        for photo in self.photos.read(MOST_PHOTOS[self.scene.device.type], self.scene.device):
            color = self._draw(self.scene, photo)
            usable = (photo.valid[..., None] > 0) & (color > 0.05) & (photo.color < 0.98)
            ratios = (photo.color / color).where(usable, torch.nan)[::2, ::2].flatten(0, 1)
            yield photo, color, ratios.nanmedian(dim=0).values.nan_to_num(1)

    def _draw(self, scene: Gaussians, photo: PosedPhoto) -> Tensor:
        return render(
            scene, photo.camera, time=photo.camera.time or 0.0, background=self.photos.background
        ).color


def _error(color: Tensor, photo: PosedPhoto, gains: Tensor) -> Tensor:
    return ((gains * color).clamp(0, 1) - photo.color).square().mean(dim=2) * photo.valid


def _at_pixels(valid: Tensor, error: Tensor, drawn: Rendering) -> Tensor:
    inverse_depth = (valid / drawn.depth).where(drawn.depth > 0, 0)
    return torch.stack([valid, error / error.mean().clamp_min(1e-12), inverse_depth], dim=2)


def _per_mark(pixels: Tensor, drawn: Rendering) -> Tensor:
    """So that the marked Gaussians of a pixel share all of its value."""
    return pixels / drawn.color.clamp_min(1e-3)

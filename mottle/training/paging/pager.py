"""Keeps on the device the rows that the coming steps can draw, so that each step is that of the whole scene."""

import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mottle.scene.neighbours import drawing_order, morton_order
from mottle.training.features import focal_length
from mottle.training.optim.camera_optimization import POSE_VALUES, corrected_camera, rows_of
from mottle.training.optim.state import TrainingState
from mottle.training.paging.culling import camera_table, first_seen, frustums
from mottle.training.paging.host_store import RESIDENT, bounds_of
from mottle.training.pipeline.hooks import Hooks
from mottle.training.problem import PhotoSource, Pixels, Problem
from mottle.training.step import Step

_GRID = 8  # cells along each side of a picture, of which its windows are made
_CELLS = torch.cartesian_prod(*2 * [torch.arange(_GRID)], torch.zeros(1, dtype=torch.int64))
_CELLS = _CELLS[morton_order(_CELLS.float()), :2]  # so that a run of them is compact
_VIEW_BORDER, _WINDOW_BORDER = 3, 1  # pixels, for the dilation of splats
_POSE_MARGIN = 0.01  # radians that a pose may turn while its rows stay
_LONG_STAY = 8  # steps that repay sorting the rows, and hide the gathering of the next
_CROWDING = 1.3  # a window whose first cell does not fit takes further ones, up to so many times its rows


class PagedStep(Step):
    """The step of a static scene that has more rows than the device.

    It loads the rows of as many coming views as fit. If not even one does, that view's step is taken once for each of
    several windows of its picture, with the rest masked out. Only a Gaussian that lies in two is updated twice.
    """

    def __init__(
        self, state: TrainingState, problem: Problem, *given: Any, sweeps: Sequence[int], **options: Any
    ) -> None:
        """After the steps in `sweeps` all rows pass through the device anyway, so it loads nothing for later ones."""
        self._photos = _WindowedPhotos(problem.photos)
        super().__init__(state, problem._replace(photos=self._photos), *given, **options)
        self._stops, self._ahead, self._said = [*sweeps, len(problem.schedule)], 1, set[str]()
        self._named = {str(view): camera for view, camera in enumerate(problem.cameras)}
        self._table = camera_table(problem.cameras)
        self._margin = _POSE_MARGIN * bool(problem.schedule["pose_lr"].any())
        # A CPU has no idle cores for it, and its runs repeat to the bit.
        self.prefetches = state.parameters.device.type == "cuda"

    def advance(self, until: int) -> dict[str, float]:
        state, began, sums = self._state, self._state.step, defaultdict(float, photometric=0.0)
        while (first := state.step) < until:
            end = min(self._covered() or self._load_views(), until)
            losses = super().advance(end) if end > first else self._step_in_windows()
            for name, loss in losses.items():
                sums[name] += loss * (state.step - first)
        return {name: total / max(until - began, 1) for name, total in sums.items()}

    def _covered(self) -> int:
        """The step up to which the device has the rows, or zero. The schedule may have changed since they came."""
        first, end, checksum = self._state.records.get(RESIDENT, (0, 0, 0))
        return end if first <= self._state.step < end and checksum == self._checksum(first, end) else 0

    def _checksum(self, first: int, end: int) -> int:
        return zlib.crc32(self._problem.schedule["view"][first:end].tobytes())

    def _load_views(self) -> int:
        """Returns the step up to which the device then has the rows, which is the present one if no view fits."""
        state, first = self._state, self._state.step
        stop, batch = self._stops[bisect_right(self._stops, first)], self._batch
        state.records.pop(RESIDENT, None)
        while True:
            end = min(first + self._ahead, stop)
            views, steps = np.unique(self._problem.schedule["view"][first:end], return_index=True)
            views, steps = views[steps.argsort()], np.sort(steps)
            sizes = self._table[views, -2:]
            windows = np.stack([0 * sizes - _VIEW_BORDER, sizes + _VIEW_BORDER], axis=1)
            firsts, needed = self._survey(views, windows)
            if (fitting := int((needed <= state.budget).sum())) < len(views) or end == stop:
                break
            self._ahead *= 4
        if fitting < len(views):
            length = int(steps[fitting])
            end, self._ahead = first + (length - length % batch or length), 3 * length + 2
        if fitting:
            self._load(firsts, fitting)
            state.records[RESIDENT] = [first, end, self._checksum(first, end)]
            if end - first >= _LONG_STAY:
                state.keep(state.rows_in(drawing_order(state.gaussians[:: state.together])))
                if self.prefetches and end < stop:
                    soon = int((needed <= needed[fitting - 1] + state.budget).sum())
                    later = firsts[1][firsts[1] >= fitting]  # the rows that stayed in the store lead it
                    state.host_store.request((later < soon).nonzero()[:, 0])
        return end

    def _survey(self, views: Sequence[int] | np.ndarray, windows: np.ndarray) -> tuple[list[Tensor], Tensor]:
        """The first window that sees each row on the device and in the store, and [W] the rows needed up to each."""
        state, planes = self._state, frustums(self._refined(views), windows, self._margin)
        firsts = [
            first_seen(each, planes, state.budget)
            for each in (bounds_of(state.gaussians), state.host_store.bounds)
        ]
        if (size := state.together) > 1:
            firsts = [each.view(-1, size).amin(dim=1).repeat_interleave(size) for each in firsts]
        counts = torch.stack([each.bincount(minlength=len(planes) + 1) for each in firsts]).sum(dim=0)
        return firsts, state.ranks.gathered(counts[:-1].cumsum(dim=0).cpu()).amax(dim=0)

    def _refined(self, views: Sequence[int] | np.ndarray) -> np.ndarray:
        """Their cameras with the poses and focal lengths that training has given them, as a `camera_table`."""
        state, rows = self._state, rows_of(self._state.camera_parameters)
        if not (rows["values"][:, :POSE_VALUES].any() or focal_length.NAME in state.groups):
            return self._table[views]
        posed = {str(view): corrected_camera(self._problem.cameras[view], rows[view]) for view in views}
        return camera_table((posed | focal_length.with_refined_lenses(state, self._named, posed)).values())

    def _load(self, firsts: list[Tensor], count: int) -> None:
        resident, stored = firsts[0] < count, firsts[1] < count
        self.rows_moved()
        if resident.any() or stored.any():  # otherwise any rows will do, and a hook might fail on none
            self._state.page_in(resident, stored)

    def _step_in_windows(self) -> dict[str, float]:
        state, step, schedule = self._state, self._state.step, self._problem.schedule
        scheduled, losses, cells = schedule[step].copy(), defaultdict[str, float](float), _CELLS
        camera = self._problem.cameras[scheduled["view"]]
        size, device = np.array([camera.width, camera.height]), state.parameters.device
        columns, rows = (torch.arange(side, device=device) * _GRID // side for side in size.tolist())
        try:
            while len(cells):
                corners = np.ceil((cells.numpy()[:, None] + [[0], [1]]) * size / _GRID)
                firsts, needed = self._survey(
                    [scheduled["view"]], corners + _WINDOW_BORDER * np.array([[-1], [1]])
                )
                if crowded := bool(needed[0] > state.budget):
                    self._say(
                        "crowded",
                        f"A small part of one picture needs {int(needed[0]):,} Gaussians, and the device holds "
                        f"{state.budget:,}. Such steps leave out the faintest, which harms the scene. "
                        "Lower --blocks or --max-gaussians.",
                    )
                count = int((needed <= (_CROWDING * needed[0] if crowded else state.budget)).sum())
                self._load(firsts, count)
                inside, share = torch.zeros(_GRID, _GRID, dtype=torch.uint8), count / len(_CELLS)
                inside[cells[:count, 1], cells[:count, 0]] = 1
                self._photos.window, cells = inside.to(device)[rows][:, columns].contiguous(), cells[count:]
                for name in ("pose_lr", "exposure_lr"):  # the view's own parameters move in every window
                    schedule[name][step] = share * scheduled[name]
                state.step = step
                for name, loss in super().advance(step + 1).items():
                    losses[name] += loss if name == "photometric" else share * loss
        finally:
            self._photos.window, schedule[step] = None, scheduled
        return dict(losses)

    def _note(self, hooks: Hooks) -> None:
        super()._note(hooks)
        anchored = self._state.together > 1  # anchors keep the rows' scales up to date
        if "means" in hooks.replaced or ("log_scales" in hooks.replaced and not anchored):
            self._say(
                "moved",
                "A `before` hook moves or resizes the Gaussians, and paging goes by where they are without it. "
                "One that it brings into a view from outside may be missing there.",
            )

    def _say(self, topic: str, note: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self.recorder.notes.append(note)


class _WindowedPhotos:
    """A `PhotoSource` whose photos are masked outside a `window` [H, W], while there is one."""

    layered = True

    def __init__(self, photos: PhotoSource) -> None:
        self._photos, self.evict = photos, photos.evict
        self.window: Tensor | None = None

    def lend(self, order: np.ndarray, start: int, stop: int) -> Sequence[Pixels]:
        return [self._masked(photo, 0) for photo in self._photos.lend(order, start, stop)]

    def rows(self, view: int, first: int, end: int) -> Pixels:
        return self._masked(self._photos.rows(view, first, end), first)

    def _masked(self, photo: Pixels, first: int) -> Pixels:
        if self.window is None:
            return photo
        window = self.window[first : first + len(photo.color)]
        return photo._replace(keep=window.clone() if photo.keep is None else window * photo.keep)

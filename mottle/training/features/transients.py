"""Ignores passers-by and other things that only some photos show, by their residuals, after RobustNeRF.

A thin error is detail still to be learned, and a broad blob of error is something in the way, unless the photo has the
render's pattern there, as under a highlight or a shadow. But a part of the scene that few photos show begins as such a
blob too, and would never be learned. So a blob counts only near points of the capture, which other photos agree on. It
then keeps a small weight, and those photos outvote it.
"""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d

from mottle.errors import InputError
from mottle.scene.camera import Camera
from mottle.training.config.setup import Setup
from mottle.training.data.evidence import views_per_point
from mottle.training.data.lenses import are_from_many_cameras
from mottle.training.feature import Callback, Feature
from mottle.training.init.points import FEWEST_POINTS
from mottle.training.init.stereo import pixels_of
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.context import StepContext
from mottle.training.problem import Problem

FOUND = "transient_share"  # in the state's records: the `blocked_share` that the probe found
_NAME, _PROBE = "transients", "transient probe"
_LEAST_SHARE, _PROBED_STEPS = 0.04, (16, 64)
# More photos than this outvote what is in the way of one. With fewer it is sought in each, and all but ignored. That is
# safe only if this share of them faces a typical point, or what one photo alone shows would never be learned.
_FEW_PHOTOS, _FACING = 32, 0.75
_OF_WORST = 4 / 3  # the factor on that photo's share, so that 3% of it is enough
_CELLS = 160  # along a photo's longest side; pictures are compared at this size, where detail does not count
# An outlier has more error than the first, plus so many times the photo's usual error.
_PLAIN_ERROR, _FAINT_ERROR = (0.05, 3.0), (0.01, 1.2)
# Where the render has less than this share of the photo's local variance, a faint error is only unlearned detail.
_SHARP = 0.2
# Two patterns differ if the variance of their difference is over this share of that of their sum; unrelated ones have
# all of it. A share of the squared mean difference counts too, or two plain areas would never differ.
_UNRELATED, _OF_MEAN = 0.45, 0.02
_PATTERN = 5  # cells across the window of those variances
_BLOB, _MAJORITY = 9, 0.4  # cells across a window that has this share of outliers
_MARGIN = 5  # cells across the window by which a blob is widened
_AROUND, _FAIR_SHARE = 9, 0.25  # cells across a window that has so much of the mean density of points
_NEAR = 11  # cells across the window by which such an area is widened, once the probe has found cause
_REACH, _BROAD = 49, 0.05  # cells across a window, and the share of blobs in it that reaches into the unknown
_MOST_POINTS = 50_000
_WEIGHT, _STRICT_WEIGHT = 0.03, 0.001  # Adam would learn even a faint blob that no other photo contradicts
# At first all of the scene is in error, and later it has learned what is in the way. So this begins after so many steps
# a photo. With few photos it waits for so many steps, within these shares of the run.
_FIRST_VISITS, _FEWEST_STEPS, _EARLIEST = 5, 150, (0.03, 0.1)
_LATEST, _RAMP = 0.3, 0.03  # shares of the run


def blobs(color: Tensor, photo: Tensor, judged: Tensor, *, faint: bool) -> Tensor:
    """[h, w] 1 in those of the `judged` cells [h, w] where two [3, h, w] pictures broadly differ, and elsewhere 0.

    The usual error is that of those cells, since a plain sky has next to none. With `faint`, small errors count too.
    """
    errors = (color - photo).abs().mean(dim=0)
    usual = (torch.xlogy(judged, errors + 1e-3).sum() / judged.sum()).exp()
    ours, theirs = color.mean(dim=0), photo.mean(dim=0)
    greys = torch.stack([ours, theirs, ours + theirs, ours - theirs])
    squared_means = _local_mean(greys, _PATTERN).square()
    of_ours, of_theirs, of_sum, of_difference = _local_mean(greys.square(), _PATTERN) - squared_means

    def over(least: float, usual_errors: float) -> Tensor:
        return errors.sub(usual, alpha=usual_errors) > least

    outliers = over(*_PLAIN_ERROR)
    if faint:
        outliers |= over(*_FAINT_ERROR) & (of_ours > _SHARP * of_theirs)
    outliers &= of_difference.add(squared_means[3], alpha=_OF_MEAN) > _UNRELATED * of_sum
    return _widened(_local_mean(outliers[None].float(), _BLOB).gt_(_MAJORITY), _MARGIN)[0] * judged


def continued(found: Tensor, known: Tensor) -> Tensor:
    """[h, w] the blobs that were `found`, and the cells near a broad one that are not `known`.

    What is in the way goes on where no point can tell, as over the sky. A few photos would learn it there as a blot.
    """
    near = found[None]
    for window in ((1, _REACH), (_REACH, 1)):
        near = avg_pool2d(near, window, 1, (window[0] // 2, window[1] // 2))
    return found.masked_fill((near[0] > _BROAD) & ~known, 1)


def blocked_share(shares: np.ndarray, views: np.ndarray, *, strict: bool) -> float:
    """Given the `shares` of blobs in some steps, and their `views`: the mean, or if `strict` that of the worst photo.

    What is still unlearned shows in all photos, and comes and goes. So a photo counts by its least share, and the
    worst only beyond twice the median.
    """
    if not strict:
        return float(shares.mean())
    each = [shares[views == view].min() for view in np.unique(views)]
    worst = max(each) - 2 * np.median(each)
    return float(max(shares.mean(), _OF_WORST * worst))


def well_known(camera: Camera, points: Tensor) -> Tensor:
    """[h, w] 1 in the cells around which the view has its fair share of the capture's `points`, and elsewhere 0."""
    size = _cell_size(camera.width, camera.height)
    pixels, inside = pixels_of(camera, points)
    height, width = -(-camera.height // size), -(-camera.width // size)
    x, y = (pixels.where(inside[:, None], 0).long() // size).unbind(dim=1)
    counts = (
        points.new_zeros(height * width).index_add_(0, y * width + x, inside.float()).view(1, height, width)
    )
    return (_local_mean(counts, _AROUND)[0] > _FAIR_SHARE * counts.mean()).float()


class Transients:
    """The `probe` measures the blobs in a few dozen steps, so that a capture without any pays for no more."""

    def __init__(self, setup: Setup) -> None:
        if not can_judge(setup):
            raise InputError(
                f"--ignore-transients on needs opaque photos and the capture's points, and {setup.capture.path} lacks "
                "one of them; --views sets the points aside. Mask what passes by, or solve the poses with "
                "`mottle poses`."
            )
        sample = setup.capture.points[:: len(setup.capture.points) // _MOST_POINTS + 1] - np.array(
            setup.origin
        )
        self._points = torch.from_numpy(sample).float().to(setup.device)
        self._cameras, self._known = setup.cameras, dict[int, Tensor]()
        steps, views = max(setup.limits.steps, 1), len(setup.cameras)
        earliest = np.clip(_FEWEST_STEPS / steps, *_EARLIEST)
        first = round(steps * np.clip(_FIRST_VISITS * views / steps, earliest, _LATEST))
        few = views <= _FEW_PHOTOS
        alike = not are_from_many_cameras(setup.cameras)  # tourists' photos disagree almost everywhere
        self._strict = few and alike and views_per_point(setup.cameras, sample) >= _FACING * views
        first += -first % views if few else 0  # two whole passes then show every photo twice
        self._probed = range(first, first + int(np.clip(2 * views, *_PROBED_STEPS)))
        self._start = self._probed.stop / steps
        self._shares = torch.zeros(0)

    @property
    def probe(self) -> Feature:
        def probing(state: TrainingState) -> bool:
            return state.step in self._probed and FOUND not in state.records

        return Feature(
            _PROBE,
            view_data=self._known_in,
            after=self._measure,
            prepare=self._make_room,
            active=probing,
            callbacks=self._decision,
        )

    @property
    def feature(self) -> Feature:
        weight = _STRICT_WEIGHT if self._strict else _WEIGHT
        return Feature(
            _NAME,
            schedules={_NAME: lambda done: weight ** np.clip((done - self._start) / _RAMP, 0, 1)},
            view_data=self._known_in,
            after=partial(_weigh, strict=self._strict),
        )

    def _known_in(self, view: int) -> Tensor:
        if view not in self._known:
            self._known[view] = well_known(self._cameras[view], self._points).bool()
        return self._known[view]

    def _make_room(self, state: TrainingState) -> None:
        """A share for each probed step, so that a step which is taken again counts once."""
        if len(state.buffers.get(_PROBE, ())) != len(self._probed):
            state.buffers[_PROBE] = self._points.new_zeros(len(self._probed))
        self._shares = state.buffers[_PROBE]

    @torch.no_grad()
    def _measure(self, step: StepContext) -> None:
        share = _blobs_in(step, step.data[_PROBE], faint=False).mean()
        self._shares.index_copy_(0, step.number.long() % len(self._shares), share[None])

    def _decision(self, state: TrainingState, problem: Problem) -> list[Callback]:
        def decide() -> None:
            if (shares := state.buffers.pop(_PROBE, None)) is not None:
                steps = np.array(self._probed)
                state.records[FOUND] = blocked_share(
                    shares.cpu().numpy()[steps % len(steps)],
                    problem.schedule["view"][steps],
                    strict=self._strict,
                )

        return [Callback([self._probed.start], lambda: None), Callback([self._probed.stop], decide)]


def can_judge(setup: Setup) -> bool:
    return len(setup.capture.points) >= FEWEST_POINTS and not setup.photos.transparent


def are_found(state: TrainingState) -> bool:
    """Whether the probe has run, and has seen enough of them."""
    return state.records.get(FOUND, 0) > _LEAST_SHARE


def _local_mean(planes: Tensor, side: int) -> Tensor:
    return avg_pool2d(planes, side, 1, side // 2, count_include_pad=False)


def _widened(planes: Tensor, side: int) -> Tensor:
    return max_pool2d(planes, side, 1, side // 2)


def _cell_size(width: int, height: int) -> int:
    return math.ceil(max(width, height) / _CELLS)


def _blobs_in(step: StepContext, judged: Tensor, *, faint: bool) -> Tensor:
    size = _cell_size(step.camera.width, step.camera.height)
    color, photo = (
        avg_pool2d(each.permute(2, 0, 1)[None], size, ceil_mode=True)[0]
        for each in (step.color, step.pixels.color / 255)
    )
    if (keep := step.pixels.keep) is not None:
        judged = judged & (max_pool2d((keep == 0)[None].float(), size, ceil_mode=True)[0] == 0)
    return blobs((color * step.exposure[:, None, None]).clamp_max(1), photo, judged, faint=faint)


@torch.no_grad()
def _weigh(step: StepContext, *, strict: bool) -> None:
    height, width = step.alpha.shape
    known = step.data[_NAME]
    found = _blobs_in(step, _widened(known[None].float(), _NEAR)[0] > 0, faint=True)
    weights = step.value(_NAME) ** (continued(found, known) if strict else found)
    step.weight = interpolate(weights[None, None], scale_factor=_cell_size(width, height))[
        0, 0, :height, :width
    ]

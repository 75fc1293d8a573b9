"""What a compressed scene must go on looking like: a capture's photos, or renders of the scene as it was."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from mottle.compression.importance import ViewSet
from mottle.compression.sampling import spread, views_needed
from mottle.compression.settings import CompressSettings
from mottle.compression.viewpoints import cameras_around
from mottle.datasets.capture import Capture
from mottle.datasets.photos import Photo, load_layers
from mottle.errors import InputError
from mottle.formats.scene_file import SceneFile
from mottle.gpu.memory import free_bytes
from mottle.metrics.evaluation import evaluate
from mottle.metrics.images import SSIM_WEIGHT, psnr, ssim
from mottle.rasterizer.rendering import render
from mottle.scene.backgrounds import BACKGROUNDS
from mottle.scene.camera import Camera
from mottle.scene.edits import transform_camera
from mottle.scene.gaussians import Gaussians
from mottle.training.config import overrides
from mottle.training.data.photo_store import PhotoStore
from mottle.training.feature import Feature
from mottle.training.features.depths import DepthMaps
from mottle.training.features.dropout import dropout_feature, share_for_few_photos
from mottle.training.features.surface.feature import surface_feature
from mottle.training.optim import camera_optimization
from mottle.training.optim.state import TrainingState
from mottle.training.run.folder import Run
from mottle.training.settings import TrainSettings

LARGEST_PHOTO = 1600  # pixels, unless a run or the user says otherwise
RENDERED_VIEWS = {"cpu": 160, "cuda": 320}
_SMALL_SCENE, _FEWEST_VIEWS = 20_000, 70  # with fewer Gaussians, a CPU's views fall with their square root
RENDERED_SIZE = 1200
# A CPU works on views of at most so many pixels for each Gaussian, unless the user has given a size.
PIXELS_PER_GAUSSIAN, SMALLEST_VIEW = 32, 160
_SCORED_ZOOM = 2  # renders are then scored at this multiple of their size, to show what that has lost
# Of a clip. Importance is measured on more if its length needs them; no more than these are scored.
SAMPLED_VIEWS = {"cpu": 400, "cuda": 2000}
SCORED_EVERY = 10  # of the rendered views, which are used for nothing else
_PHOTO_SHARE = 0.3  # of the free memory
_ELSEWHERE_IF_GUESSED = 0.2
_ERROR_VIEWS = 8
_NO_ORIGIN = (0.0, 0.0, 0.0)
_UNKNOWN_ERROR = 1e-3  # 30 dB, a typical scene's distance from its photos


@dataclass(frozen=True, eq=False)
class ReferenceViews:
    view_set: ViewSet
    importance_views: ViewSet  # those on which importance is measured: all of them, unless the scene moves
    device: torch.device
    pictures: Callable[[Sequence[int]], Iterable[Photo]]  # of some of the cameras of `view_set`
    score: Callable[[SceneFile], dict[str, Any]]  # as `evaluate` does
    log_exposures: Tensor | None = None  # [V, 3] each view's exposure
    rendered: bool = False
    trained: TrainSettings = TrainSettings()  # those of the run, as far as they shape the loss
    depths: Callable[[], DepthMaps] | None = None

    @property
    def ssim_weight(self) -> float:
        return overrides.chosen(self.trained.loss_weights.ssim, SSIM_WEIGHT)

    def features(self, state: TrainingState, geometry_until: float) -> list[Feature]:
        """The run's own regularisers, without which fine-tuning would undo their work."""
        features = []
        if self.trained.surface:
            features.append(surface_feature(self.trained.loss_weights, flat_until=geometry_until))
        if self.depths:
            try:
                maps = self.depths()
                maps.choose_kind(state)
                features.append(maps.feature)
            except InputError as error:
                warnings.warn(
                    f"Fine-tuning without the run's depth maps. {error}", RuntimeWarning, stacklevel=2
                )
        if self.trained.views and not self.rendered:
            features.append(dropout_feature(share_for_few_photos(self.trained.views)))
        return features

    @cached_property
    def photos(self) -> PhotoStore:
        cameras, budget = self.view_set.cameras, int(_PHOTO_SHARE * free_bytes(self.device))
        return PhotoStore(cameras, self.pictures(range(len(cameras))), self.device, budget)

    @contextmanager
    def loading_photos(self) -> Iterator[None]:
        """Decode `photos` during a block in which a GPU has other work, and which does not use them."""
        if self.rendered or self.device.type != "cuda":
            yield
            return
        with ThreadPoolExecutor(1) as loader:
            loaded = loader.submit(lambda: self.photos)
            yield
            loaded.result()

    def camera_parameters(self, gaussians: Gaussians) -> Tensor:
        log_exposures = None if self.log_exposures is None else self.log_exposures.numpy()
        return camera_optimization.initial_camera_parameters(
            self.view_set.cameras, gaussians.means, log_exposures
        )

    def own_error(self, gaussians: Gaussians) -> float:
        """The mean squared error that the scene has before anything is lost; the median over a few views."""
        if self.rendered:
            return _UNKNOWN_ERROR
        views = range(0, len(self.view_set.cameras), math.ceil(len(self.view_set.cameras) / _ERROR_VIEWS))
        errors = []
        for view, photo in zip(views, self.pictures(views), strict=True):
            image = _draw(gaussians, self.view_set.cameras[view], self.view_set).cpu()
            image = image if self.log_exposures is None else image * self.log_exposures[view].exp()
            keep = None if photo.keep is None else torch.from_numpy(photo.keep)
            errors.append(10 ** (-psnr(image, torch.from_numpy(photo.color) / 255, keep) / 10))
        return float(torch.stack(errors).nanmedian().nan_to_num(_UNKNOWN_ERROR))

    def close(self) -> None:
        if "photos" in vars(self):
            self.photos.close()


def from_capture(
    scene: SceneFile, capture: Capture, run: Run | None, settings: CompressSettings
) -> ReferenceViews:
    """The training photos. Those that `run` held out stay out, whatever `settings` say."""
    if scene.gaussians.reflectance is not None:
        raise InputError(
            "The scene was captured under a moving light, so no one set of colours fits its photos. Write it under "
            "one light with `mottle relight`, and go on with that file."
        )
    trained = run.settings if run else {}
    holdout, background = settings.holdout or trained.get("holdout"), _background(run, settings)
    max_size = settings.max_size or trained.get("max_size") or LARGEST_PHOTO
    withheld, refined, gains = (set(run.held_out), run.refined_cameras, run.gains) if run else (set(), {}, {})
    source = capture = capture.with_few_views(trained.get("views"), trained.get("holdout"))
    views = [view for view in capture.split(holdout)[0] if view.name not in withheld]
    if not views:
        raise InputError(
            f"{capture.path} has only photos that are held out. Give the capture that was trained on."
        )
    if scene.gaussians.motion is not None and capture.clip is None:
        raise InputError(
            f"The scene moves, and {capture.path} has no times. Give the capture that was trained on, "
            "or compress without photos."
        )
    cameras = [view.camera.corrected(refined.get(view.name, view.camera)) for view in views]
    color, device = BACKGROUNDS[background], scene.gaussians.device
    working_size = (
        _working_size(scene.gaussians, [each.limited_to(max_size) for each in cameras], settings) or max_size
    )
    placed = _placed(scene, cameras, working_size)
    used, importance_views = _chosen(scene.gaussians, placed, settings)
    views = [views[index] for index in used]
    view_set = ViewSet([placed[index] for index in used], color, scene.antialiased)
    if scene.gaussians.motion is not None:
        capture, holdout = _for_scoring(capture, holdout, SAMPLED_VIEWS[device.type]), None

    def pictures(chosen: Sequence[int]) -> Iterator[Photo]:
        layers = load_layers([views[index] for index in chosen], max_size=working_size, background=color)
        return (photo for _, photo in layers)

    def score(file: SceneFile) -> dict[str, Any]:
        return evaluate(
            file.in_capture_frame().to(device),
            capture,
            holdout=holdout,
            max_size=max_size,
            background=background,
            antialiased=file.antialiased,
            refined=refined,
        )

    log_exposures = torch.tensor([gains.get(view.name, [1.0] * 3) for view in views]).log()
    own, depths = _loss_settings(run), None
    if own.depths is not None:
        depths = partial(DepthMaps, source, views, view_set.cameras, own, device)
    return ReferenceViews(
        view_set,
        view_set._replace(cameras=importance_views),
        device,
        pictures,
        score,
        log_exposures,
        trained=own,
        depths=depths,
    )


def from_renders(
    scene: SceneFile, run: Run | None, settings: CompressSettings, given: Sequence[Camera] = ()
) -> ReferenceViews:
    """Renders from a run's training cameras, else from those `given` in the file's frame, else from all around."""
    gaussians, color = scene.gaussians, BACKGROUNDS[_background(run, settings)]
    if run and (gaussians.motion is None or all(each.time is not None for each in run.cameras.values())):
        cameras = _placed(scene, run.cameras.values(), settings.max_size)
        held = [name in run.held_out for name in run.cameras]
    else:
        usable = [each for each in given if gaussians.motion is None or each.time is not None]
        cameras = _placed(SceneFile(gaussians), usable, settings.max_size) or cameras_around(
            gaussians,
            views_needed(gaussians, _rendered_views(gaussians)),
            settings.max_size or RENDERED_SIZE,
            settings.seed,
        )
        held = [index % SCORED_EVERY == SCORED_EVERY // 2 for index in range(len(cameras))]
    used, scored = (
        [each for each, out in zip(cameras, held, strict=True) if out == side] for side in (False, True)
    )
    scored = scored or used[::SCORED_EVERY]
    if size := _working_size(gaussians, used, settings):
        used = [camera.limited_to(size) for camera in used]
        scored = [camera.limited_to(_SCORED_ZOOM * size) for camera in scored]
    chosen, importance_views = _chosen(gaussians, used, settings)
    used = [used[index] for index in chosen]
    if gaussians.motion is not None:
        scored = [scored[index] for index in spread(scored, SAMPLED_VIEWS[gaussians.device.type])]
    view_set = ViewSet(used, color, scene.antialiased, any_background=not (run or settings.background))
    if not run:
        view_set = view_set._replace(elsewhere=_ELSEWHERE_IF_GUESSED)

    def pictures(chosen: Sequence[int]) -> Iterator[Photo]:
        return (_photograph(gaussians, used[index], view_set) for index in chosen)

    def score(file: SceneFile) -> dict[str, Any]:
        other = file.in_capture_frame().to(gaussians.device)
        scores = []
        for camera in scored:
            in_world = camera.relative_to([-value for value in gaussians.origin])
            if scene.file_from_capture is not None:
                in_world = transform_camera(in_world, scene.file_from_capture.inverse())
            pair = (
                _draw(other, in_world.relative_to(other.origin), view_set),
                _draw(gaussians, camera, view_set),
            )
            scores.append((float(psnr(*pair)), float(ssim(*pair))))
        mean_psnr, mean_ssim = torch.tensor(scores, dtype=torch.float64).mean(dim=0).tolist()
        return {"psnr": mean_psnr, "ssim": mean_ssim, "scored_on": "renders", "views": len(scores)}

    return ReferenceViews(
        view_set,
        view_set._replace(cameras=importance_views),
        gaussians.device,
        pictures,
        score,
        rendered=True,
        trained=_loss_settings(run),
    )


def _rendered_views(gaussians: Gaussians) -> int:
    most = RENDERED_VIEWS[gaussians.device.type]
    share = math.sqrt(len(gaussians) / _SMALL_SCENE) if gaussians.device.type == "cpu" else 1
    return min(max(round(share * most), _FEWEST_VIEWS), most)


def _working_size(gaussians: Gaussians, cameras: Sequence[Camera], settings: CompressSettings) -> int | None:
    """The longest side of the views, if the scene is too small to need more."""
    if settings.max_size or gaussians.device.type != "cpu" or not cameras:
        return None
    largest = max(cameras, key=lambda camera: camera.width * camera.height)
    shrink = math.sqrt(PIXELS_PER_GAUSSIAN * len(gaussians) / (largest.width * largest.height))
    side = max(largest.width, largest.height)
    return size if (size := max(round(shrink * side), SMALLEST_VIEW)) < side else None


def _loss_settings(run: Run | None) -> TrainSettings:
    names = "surface", "views", "depths", "depth_kind", "depth_weight", "loss_weights"
    return TrainSettings(**{name: run.settings[name] for name in names if run and name in run.settings})


def _chosen(
    gaussians: Gaussians, cameras: list[Camera], settings: CompressSettings
) -> tuple[list[int], list[Camera]]:
    """The views whose pictures fine-tuning needs, and the cameras of the importance views."""
    if gaussians.motion is None:
        return list(range(len(cameras))), cameras
    importance_views = spread(cameras, views_needed(gaussians, SAMPLED_VIEWS[gaussians.device.type]))
    visited = len(cameras) if settings.steps is None else max(settings.steps, _ERROR_VIEWS)
    return sorted(spread(cameras, visited)), [cameras[index] for index in importance_views]


def _for_scoring(capture: Capture, holdout: int | None, most: int) -> Capture:
    """With a split of its own, of which at most so many views are scored."""
    train, held_out = capture.split(holdout)
    scored = held_out or train
    scored = [scored[index] for index in sorted(spread([view.camera for view in scored], most))]
    if not held_out:
        return replace(capture, views=scored, test_names=frozenset())
    return replace(capture, views=[*train, *scored], test_names=frozenset(view.name for view in scored))


def _background(run: Run | None, settings: CompressSettings) -> str:
    trained = run.settings.get("background") if run else None
    return settings.background or (trained if trained in BACKGROUNDS else "black")


def _placed(scene: SceneFile, cameras: Iterable[Camera], max_size: int | None) -> list[Camera]:
    """A capture's cameras, moved as the scene's file has moved it and relative to its origin."""
    if scene.file_from_capture is not None:
        cameras = (transform_camera(camera, scene.file_from_capture) for camera in cameras)
    return [camera.limited_to(max_size).relative_to(scene.gaussians.origin) for camera in cameras]


def _draw(gaussians: Gaussians, camera: Camera, view_set: ViewSet) -> Tensor:
    """`camera` is relative to the scene's origin."""
    drawn = render(
        replace(gaussians, origin=_NO_ORIGIN),
        camera,
        background=view_set.background,
        antialiased=view_set.antialiased,
    )
    return drawn.color.clamp(0, 1)


def _photograph(gaussians: Gaussians, camera: Camera, view_set: ViewSet) -> Photo:
    """With alpha, so that fine-tuning keeps the scene right over any background."""
    drawn = render(replace(gaussians, origin=_NO_ORIGIN), camera, background=view_set.background)
    color, alpha = (
        (255 * image.clamp(0, 1)).round().byte().cpu().numpy() for image in (drawn.color, drawn.alpha)
    )
    return Photo(color, alpha, None)

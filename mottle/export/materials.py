"""`mottle.fit_materials`: the materials that a scene's photos show, or a refusal of what they cannot describe."""

import math
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mottle.compression import reference_views
from mottle.compression.settings import CompressSettings
from mottle.datasets.capture import Capture
from mottle.errors import InputError, whole_number
from mottle.files import owning, write_bytes
from mottle.formats.names import SCENE_FILE
from mottle.formats.ply import vertices
from mottle.formats.reading import read_scene
from mottle.formats.scene_file import SceneFile
from mottle.relighting.environment_files import is_own_map, radiance_bytes
from mottle.relighting.materials import MATERIAL_ATTRIBUTES
from mottle.relighting.sphere import texel_directions
from mottle.relighting.transport import DIRECTIONS
from mottle.scene.camera import Camera
from mottle.scene.framing import Frame, cut_out, estimate_frame, focus_of
from mottle.scene.gaussians import Gaussians
from mottle.scene.sky import sky_rows
from mottle.training.features.materials.fitting import (
    DEFAULT_STEPS,
    Solution,
    Watcher,
    is_flat,
    solve_materials,
)
from mottle.training.run.folder import Run
from mottle.training.run.saving import claimed

ENVIRONMENT_FILE = "environment.hdr"

_REACH = 1.2  # radii of the subject, within which its ground is relit with it
_STRAYS = 1.5  # radii of a scene that has no surroundings
_FEWEST = 64  # Gaussians
_LEAST_OPENNESS = 0.25
_WORST_PSNR, _MOST_LOSS = 20.0, 2.5  # dB; a fit that is under the first and has lost the second is refused
_MAP_HEIGHT = 64
_FORCE = "To try all the same, pass --force."


@dataclass(frozen=True, eq=False)
class MaterialFit:
    """What `fit_materials` found. The scores are over the subject's pixels, in some of the training photos."""

    gaussians: Gaussians  # the same rows and the same picture, with the materials as attributes
    environment: np.ndarray  # [64, 128, 3] the capture's light, as a map whose middle lies at the azimuth 0
    psnr: float  # of the materials under that light
    own_psnr: float  # of the scene's harmonics
    notes: list[str]

    def __str__(self) -> str:
        fact = (
            f"Fitted materials and a light that score {self.psnr:.1f} dB on the subject in the photos, where the "
            f"scene's own colours score {self.own_psnr:.1f} dB."
        )
        return "\n  ".join([fact, *self.notes])


def fit_materials(
    gaussians: Gaussians,
    capture: Capture,
    *,
    steps: int | None = None,
    metal: bool = False,
    force: bool = False,
    run: Run | None = None,
    source: SceneFile | None = None,
    watch: Watcher | None = None,
) -> MaterialFit:
    """Fit albedo, gloss, normals and a distant light to the training photos of an object, on the Gaussians' device.

    Args:
        steps: One photo each. By default 1,000 on a GPU and 400 on a CPU.
        metal: Also learn which parts are metal.
        force: Go on although the scene seems to be a room or a mirror.
        run: The run that made the scene, whose held-out views, poses, exposures and size of photos then serve.
        source: The file that `gaussians` were read from, which may have been moved from the capture's frame.
        watch: Wraps the fit's progress, to show it.
    """
    if gaussians.motion is not None:
        raise InputError("A moving scene cannot be relit. Relight a capture of something that stands still.")
    steps = (
        DEFAULT_STEPS.get(gaussians.device.type, 0) if steps is None else whole_number(steps, "--steps", 0)
    )
    gaussians = gaussians.map(lambda column: column.detach().float())
    file = SceneFile(gaussians) if source is None else replace(source, gaussians=gaussians)
    with closing(reference_views.from_capture(file, capture, run, CompressSettings())) as views:
        scene, cameras = replace(gaussians.plain(), origin=(0.0, 0.0, 0.0)), views.view_set.cameras
        frame = estimate_frame(scene, cameras)
        subject, surroundings = _divided(scene, cameras, frame, views.photos.transparent, force)
        given = (
            scene[torch.cat([subject, surroundings])],
            len(subject),
            cameras,
            views.photos,
            views.view_set.background,
        )
        assert views.log_exposures is not None
        found = solve_materials(*given, views.log_exposures, steps=steps, metal=metal, watch=watch)
    psnr, own_psnr = (-10 * math.log10(max(each, 1e-10)) for each in found.errors)
    if not force:
        _refuse_a_poor_fit(found, psnr, own_psnr)

    attributes = {
        name: column for name, column in gaussians.attributes.items() if name not in MATERIAL_ATTRIBUTES
    }
    for name, column in found.materials.as_attributes(scene[subject]).items():
        if metal or name != "metallic":
            attributes[name] = column.new_zeros(len(scene), *column.shape[1:]).index_copy_(0, subject, column)
    notes = []
    if not is_flat(scene[subject]):
        notes.append("A scene trained with --surface gets truer normals and cleaner shadows.")
    return MaterialFit(
        replace(gaussians, attributes=attributes), _as_map(found, frame), psnr, own_psnr, notes
    )


def _divided(
    scene: Gaussians, cameras: Sequence[Camera], frame: Frame, transparent: bool, force: bool
) -> tuple[Tensor, Tensor]:
    """The numbers of the subject's rows, and of the other sound ones."""
    sound = scene.finite_rows() & scene.rotations.any(dim=1)
    # Beside opaque photos, what only a few of them show is poorly shaped, and would cast false shadows.
    subject, alone = sound & ~sky_rows(scene), cut_out(scene) if transparent else None
    if alone is None:
        if focus_of(cameras) is None and not force:
            raise InputError(
                "The cameras do not look at one object from around it, so this seems to be a room or an open place. "
                f"Relighting is for objects, whose light comes from far off. {_FORCE}"
            )
        distances = (scene.means - frame.center.to(scene.means)).norm(dim=1)
        subject &= distances < _REACH * frame.radius
    else:  # a few far strays would cost the shadows their resolution
        subject &= (scene.means - alone[0].to(scene.means)).norm(dim=1) < _STRAYS * alone[1]
    if subject.sum() < _FEWEST:
        raise InputError(
            "Too few Gaussians lie where the cameras look. Check that the capture is the scene's own."
        )
    return subject.nonzero()[:, 0], (sound & ~subject).nonzero()[:, 0]


def _refuse_a_poor_fit(found: Solution, psnr: float, own_psnr: float) -> None:
    if found.openness < _LEAST_OPENNESS:
        raise InputError(
            f"Its surfaces see only {found.openness:.0%} of the sky, so this seems to be a room. Relighting is for "
            f"objects, whose light comes from far off. {_FORCE}"
        )
    if psnr < _WORST_PSNR and own_psnr - psnr > _MOST_LOSS:
        raise InputError(
            f"Materials explain its photos at only {psnr:.1f} dB, against {own_psnr:.1f} dB for the scene itself. It "
            "seems to be a mirror or glass, or the light changed between the photos; relighting is for matte and "
            f"glossy things under one light. For a torch beside the lens, train with --light camera. {_FORCE}"
        )


def ahead_of(frame: Frame) -> Tensor:
    """[3] the azimuth 0: north if the scene has that, and else the way that its first photo faces."""
    return frame.forward if frame.north is None else frame.north


def _as_map(found: Solution, frame: Frame) -> np.ndarray:
    ahead, (directions, areas) = ahead_of(frame), texel_directions(_MAP_HEIGHT)
    axes = torch.stack([torch.linalg.cross(ahead, frame.up), frame.up, ahead]).float()
    bells = (0.4 * DIRECTIONS * (directions @ axes @ found.directions.cpu().T - 1)).exp()
    return (bells / (bells * areas[..., None]).sum(dim=(0, 1)) @ found.powers.cpu()).numpy()


def keep_in_run(folder: Path, fit: MaterialFit) -> None:
    """Add the materials to the run's scene, whose picture and edits stay as they are, and write the light beside it."""
    with claimed(folder), owning(folder):
        stored, fitted = read_scene(folder / SCENE_FILE), fit.gaussians.to("cpu")
        if stored.gaussians.means.numpy().tobytes() != fitted.means.numpy().tobytes():
            raise InputError(f"{folder} was trained further during the fit. Relight it again.")
        vertices.write(
            folder / SCENE_FILE,
            replace(stored, gaussians=replace(stored.gaussians, attributes=fitted.attributes)),
        )
        if not os.path.lexists(path := folder / ENVIRONMENT_FILE) or is_own_map(path):
            write_bytes(path, radiance_bytes(fit.environment))

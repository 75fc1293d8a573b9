"""Writes a scene in the format that a file name asks for."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from mottle.errors import DeviceError, InputError
from mottle.export.baking import bake_harmonics
from mottle.export.frames import prepare_frames
from mottle.export.georeferencing import georeference_of
from mottle.export.levels.folders import INDEX_FILES, LevelOptions, has_levels, is_for_a_globe, write_folder
from mottle.export.location import KEPT, Site
from mottle.export.pages import write_page
from mottle.export.preparing import Edits, Prepared, prepare, with_unit_rotations
from mottle.files import check_output
from mottle.formats import native, page, sog, splat, spz
from mottle.formats.scene_file import SceneFile
from mottle.formats.table import Format, formats
from mottle.gpu import memory
from mottle.scene.camera import Camera
from mottle.scene.edits import transform_camera
from mottle.scene.gaussians import MIP_FILTER_VARIANCE, Gaussians
from mottle.scene.georeference import Georeference
from mottle.scene.harmonics import MAX_DEGREE
from mottle.scene.motion import check_time
from mottle.scene.similarity import Similarity
from mottle.scene.sky import SKY

EXPORT_SUFFIXES = tuple(suffix for suffix in formats() if suffix != native.SUFFIX)
MOVING_SUFFIXES = tuple(suffix for suffix in EXPORT_SUFFIXES if formats()[suffix].keeps_motion)

_CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class ExportReport:
    path: Path
    bytes: int
    gaussians: int
    dropped: list[str]  # what the edits removed and what the format lost, a sentence each
    file_from_capture: (
        Similarity | None
    )  # None if that is the capture's frame. The file records all but a location

    def __str__(self) -> str:
        lines = [
            f"Wrote {self.path}: {self.gaussians:,} Gaussians, {size_in_words(self.bytes)}.",
            *self.dropped,
        ]
        if self.file_from_capture is not None:
            lines.append("The scene was moved from its capture's frame, and the transform is recorded.")
        return "\n  ".join(lines)


@dataclass(frozen=True, eq=False)
class Export:
    """A scene on its way into a format."""

    scene: SceneFile
    format: Format
    cameras: Sequence[Camera]
    edits: Edits
    device: torch.device  # where to compute
    keep_location: bool = False

    def baked(self, **options: Any) -> tuple["Export", list[str]]:
        """With harmonics in place of any neural appearance, and what that lost. `options` are `bake_harmonics`'s."""
        if self.scene.gaussians.decoder is None:
            return self, []
        degree = MAX_DEGREE if self.edits.sh_degree is None else min(self.edits.sh_degree, MAX_DEGREE)
        # Without a run, the fit needs no capture, and so no location.
        source = replace(self.scene, withheld_location=None)
        with needing_memory("bake the neural appearance", self.device):
            gaussians = self.scene.gaussians.to(self.device)
            baked = bake_harmonics(
                gaussians, cameras=self.cameras, sh_degree=degree, source=source, **options
            )
        scene = replace(self.scene, gaussians=baked.gaussians.to(self.scene.gaussians.device))
        return replace(self, scene=scene), [str(baked)]

    def write(self, path: Path, time: float | None = None) -> ExportReport:
        gaussians = self.scene.gaussians
        if gaussians.motion is None or (time is None and self.format.keeps_motion):

            def whole(device: torch.device) -> Iterator[Prepared]:
                scene = replace(self.scene, gaussians=gaussians.to(device))
                yield prepare(scene, self.cameras, self.edits, for_sharing=self.format.for_sharing)

            [report] = self._write_all([path], lambda device, _: whole(device))
            return report
        [report] = self.write_frames([path], [0.0 if time is None else check_time(time)])
        if time is None:
            report.dropped.append(self._first_frame_note())
        return report

    def write_levels(self, path: Path, options: LevelOptions, time: float | None = None) -> ExportReport:
        """To the folder whose index is `path`, which `has_levels`."""
        with needing_memory("make the levels of detail", self.device):
            size, count, notes, recorded = write_folder(
                path,
                self.scene,
                self.cameras,
                self.edits,
                options,
                time=0.0 if time is None else check_time(time),
                keep_location=self.keep_location,
                device=self.device,
            )
        notes += without_attributes(self.scene)[1]
        notes += [self._first_frame_note()] * (time is None and self.scene.gaussians.motion is not None)
        return ExportReport(path, size, count, notes, recorded)

    def _first_frame_note(self) -> str:
        return (
            f"This format has no motion, so it holds the first of {self.scene.gaussians.clip.frames:,} frames. "
            "`mottle export` takes --time T for another, and --sequence for a file of each."
        )

    def write_frames(self, paths: Sequence[Path], times: Sequence[float]) -> Iterator[ExportReport]:
        def frames(device: torch.device, first: int) -> Iterator[Prepared]:
            sharing = self.format.for_sharing
            return prepare_frames(
                self.scene, self.cameras, self.edits, times, first, for_sharing=sharing, device=device
            )

        return self._write_all(paths, frames)

    def _write_all(
        self, paths: Sequence[Path], scenes: Callable[[torch.device, int], Iterator[Prepared]]
    ) -> Iterator[ExportReport]:
        """`scenes` prepares one for each path from a given one on. What does not fit a GPU is done on the CPU."""
        site, written = Site.of(self.scene, self.cameras), 0
        for device in dict.fromkeys([self.device, _CPU]):
            notes = [f"{self.device} had too little memory free, so the CPU did the work."] * (
                device != self.device
            )
            try:
                for path, prepared in zip(paths[written:], scenes(device, written), strict=True):
                    yield self._write(path, prepared._replace(dropped=[*prepared.dropped, *notes]), site)
                    written += 1
                return
            except (MemoryError, RuntimeError) as error:
                if not memory.is_out_of_memory(error):
                    raise
        raise DeviceError(
            f"There is too little memory to export {len(self.scene.gaussians):,} Gaussians. Free some, or keep "
            "fewer with --crop, --max-gaussians or --sh-degree."
        )

    def _write(self, path: Path, prepared: Prepared, site: Site) -> ExportReport:
        scene, cameras, dropped = prepared
        recorded = scene.file_from_capture
        if self.format.for_sharing and not self.keep_location:
            scene, move, _, notes = site.withhold(scene)
            if move is not None:
                cameras = [] if site.has_stray_cameras else [transform_camera(each, move) for each in cameras]
                recorded = move @ (recorded or Similarity())
                dropped += notes
        elif site.shows_in(scene):
            dropped.append(KEPT)
        if not self.format.keeps_attributes:
            dropped += without_attributes(scene)[
                1
            ]  # the writer ignores them, but a page is framed without the sky
        if self.format.for_sharing:
            scene = replace(scene, gaussians=with_unit_rotations(scene.gaussians))
        assert self.format.write
        dropped += self.format.write(path, scene, cameras)
        variance = scene.gaussians.filter_variance
        if scene.antialiased and variance != MIP_FILTER_VARIANCE and export_suffix(path) != page.SUFFIX:
            dropped.append(
                f"The scene is antialiased with a filter of {variance:g} square pixels, which Mottle reads back. "
                f"Most other programs will draw it with {MIP_FILTER_VARIANCE}."
            )
        count = min(len(scene.gaussians), self.format.most or len(scene.gaussians))
        return ExportReport(path, path.stat().st_size, count, dropped, recorded)


def export_scene(
    gaussians: Gaussians,
    path: Path | str,
    *,
    cameras: Sequence[Camera] = (),
    edits: Edits | None = None,
    source: SceneFile | None = None,
    background: Sequence[float] = (0.0, 0.0, 0.0),
    sog_quality: sog.Quality = "normal",
    spz_version: int = 3,
    spz_axes: spz.Axes = "rub",
    time: float | None = None,
    keep_neural: bool | None = None,
    keep_location: bool = False,
    lod_steps: int | None = None,
    georeference: Georeference | None = None,
    device: torch.device | str | None = None,
) -> ExportReport:
    """Write `gaussians` in the format that the suffix of `path` names.

    The names lod-meta.json and tileset.json ask for Streamed SOG and 3D Tiles, which fill the folder around them.

    Args:
        cameras: The capture's, in the frame of `gaussians`. They show the subject and which way is up.
        edits: What to change on the way. Every format but plain PLY comes out upright unless these say not.
        source: The file that `gaussians` were read from, so that what it has recorded carries over.
        background: The colour behind the scene in a page.
        sog_quality: "high" takes finer steps and a larger palette of view-dependent colours.
        spz_version: 3, or 4, which fewer programs read.
        spz_axes: "rub" as SPZ specifies, or "rdf" for programs that expect a PLY's axes in it.
        time: Write a moving scene as it stands then, from 0 to 1. Without it, a format that has no motion
            gets the first frame.
        keep_neural: Write a neural scene's decoder, which only a plain PLY holds and only Mottle reads.
            Otherwise it is baked into harmonics. By default a plain PLY keeps it, unless `edits` set an SH degree.
        keep_location: Keep a geo-referenced scene's place in a format other than plain PLY, which always has it.
        lod_steps: Steps for which each coarse level of detail is trained.
        georeference: Where 3D Tiles go on the Earth, such as a capture's. By default geocentric coordinates tell.
        device: Where to compute; by default where the Gaussians are.
    """
    path = check_output(path)
    form = format_of(path, background, sog_quality, spz_version, spz_axes)
    gaussians = gaussians.map(lambda column: column.detach().float())
    scene = SceneFile(gaussians) if source is None else replace(source, gaussians=gaussians)
    export = Export(
        scene, form, cameras, edits or Edits(), torch.device(device or gaussians.device), keep_location
    )
    if keep_neural is None:
        keep_neural = not form.for_sharing and export.edits.sh_degree is None
    elif keep_neural:
        require_room_for_a_decoder(path)
    export, losses = (export, []) if keep_neural else export.baked()
    if has_levels(path):
        place = georeference or (georeference_of(scene, None) if is_for_a_globe(path) else None)
        options = LevelOptions(lod_steps, sog_quality, background, place)
        report = export.write_levels(path, options, time)
    else:
        report = export.write(path, time)
    report.dropped[:0] = losses
    return report


def require_room_for_a_decoder(path: Path) -> None:
    if has_levels(path) or export_suffix(path) != ".ply":
        raise InputError(
            f"{path} cannot hold a neural appearance. Write a plain .ply, or leave out --keep-neural."
        )


def format_of(
    path: Path,
    background: Sequence[float] = (0.0, 0.0, 0.0),
    sog_quality: sog.Quality = "normal",
    spz_version: int = 3,
    spz_axes: spz.Axes = "rub",
) -> Format:
    if has_levels(path):
        return Format(None)
    suffix = export_suffix(path)
    form = formats(sog_quality, spz_version, spz_axes)[suffix]
    return replace(form, write=partial(write_page, background=background)) if suffix == page.SUFFIX else form


def files_written(path: Path) -> list[Path]:
    """All that an export to `path` may write."""
    return [path, splat.sidecar(path)] if path.suffix.lower() == ".splat" else [path]


@contextmanager
def needing_memory(task: str, device: torch.device) -> Iterator[None]:
    """Turns a failed allocation into a message. `task` follows the word "to"."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not memory.is_out_of_memory(error):
            raise
        raise DeviceError(
            f"There is too little memory on {device} to {task}. Free some, or first keep fewer Gaussians with "
            f"`mottle export --crop` or `--max-gaussians`{', or use --device cpu' * (device.type != 'cpu')}."
        ) from error


def numbered(path: Path, count: int) -> list[Path]:
    """ball_0000.ply, ball_0001.ply and so on, for ball.ply."""
    cut, digits = len(export_suffix(path)), max(4, len(str(count - 1)))
    stem, suffix = path.name[:-cut], path.name[-cut:]
    return [path.with_name(f"{stem}_{number:0{digits}}{suffix}") for number in range(count)]


def summary_of(reports: Sequence[ExportReport]) -> str:
    """Of a sequence. A loss is told once, for the first frame that has it."""
    first, counts = reports[0], [report.gaussians for report in reports]
    if len(reports) == 1:
        return str(first)
    count = f"{min(counts):,}" + f" to {max(counts):,}" * (min(counts) < max(counts))
    size = size_in_words(sum(report.bytes for report in reports))
    losses: dict[str, str] = {}  # by their wording, without the numbers
    for report in reports:
        for loss in report.dropped:
            losses.setdefault(re.sub(r"[\d,.]", "", loss), f"First in {report.path.name}: {loss}")
    lines = [
        f"Wrote {len(reports):,} files, {first.path} to {reports[-1].path.name}: "
        f"{count} Gaussians each, {size} in all.",
        *losses.values(),
    ]
    if first.file_from_capture is not None:
        lines.append("All were moved alike from their capture's frame, and the transform is recorded.")
    return "\n  ".join(lines)


def size_in_words(size: float) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def export_suffix(path: Path) -> str:
    """The one of `EXPORT_SUFFIXES` that `path` has."""
    matches = [suffix for suffix in EXPORT_SUFFIXES if path.name.lower().endswith(suffix)]
    if path.suffix.lower() == native.SUFFIX:
        raise InputError(f"{path} is not a format that is exported. Write it with `mottle compress`.")
    if has_levels(path):
        raise InputError(f"{path} is a folder of many files, which only `mottle export` writes.")
    if path.suffix.lower() == ".json":
        raise InputError(f"{path} names no format. For levels of detail, name it {' or '.join(INDEX_FILES)}.")
    if not matches:
        raise InputError(f"{path} names no format. End the name with one of {', '.join(EXPORT_SUFFIXES)}.")
    return max(matches, key=len)


def without_attributes(scene: SceneFile) -> tuple[SceneFile, list[str]]:
    """The scene for a format that holds no attributes, and what it lost."""
    if not scene.gaussians.attributes:
        return scene, []
    names = ", ".join(repr(name) for name in scene.gaussians.attributes if name != SKY)  # which no user added
    bare = replace(scene, gaussians=replace(scene.gaussians, attributes={}))
    return bare, [f"Dropped the attributes {names}, which only a plain PLY holds."] * bool(names)

"""Solves the cameras of photos or video, and keeps them as a capture."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from mottle.datasets.control_points import control_file, digest_of
from mottle.datasets.masks import MaskUse
from mottle.datasets.notes import counted
from mottle.datasets.sequence import check_unsolved
from mottle.datasets.solved import OtherPosesError, Record, is_whole, read_record
from mottle.datasets.source import MIN_PICTURES, SourceFiles, fingerprint, list_source
from mottle.errors import InputError
from mottle.files import is_run, user_path
from mottle.poses import advice
from mottle.poses.colmap.child import require_pycolmap
from mottle.poses.features import may_be_panorama
from mottle.poses.gathering import gather
from mottle.poses.job import Job, LensChoice, Report
from mottle.poses.masking import as_used
from mottle.poses.reconstructing import reconstruct
from mottle.poses.result import publish, repoint, workspace, written_files
from mottle.poses.video import MOVING_FRAMES_PER_SECOND, read_clip, usual_frames


@dataclass(frozen=True)
class Solution:
    folder: Path  # a capture
    registered: int
    total: int
    notes: list[str]
    reused: bool  # whether it was there already

    def __str__(self) -> str:
        place = f"{'as solved earlier in' if self.reused else 'saved in'} {self.folder}"
        return "\n  ".join(
            [f"Registered {self.registered:,} of {self.total:,} pictures, {place}", *self.notes]
        )


def solve_poses(
    source: Path | str,
    out: Path | str,
    *,
    frames: int | None = None,
    seed: int = 0,
    report: Report | None = None,
    overwrite: bool = False,
    dynamic: bool = False,
    masks: MaskUse = "auto",
    lens: LensChoice = "auto",
    device: str = "auto",
) -> Solution:
    """Make `out` a capture of `source`: a folder of photos, a video, or a folder of clips and photos.

    `frames` is how many to take from all clips together; `dynamic`, for a moving scene, raises its default.
    Masked pixels give no features; `masks` says how to read the masks, as in `read_capture`.
    `lens` names the kind of lens, which is otherwise recognised, and `device` is as for training.
    What `out` holds is kept if it came from the same files and options; other poses are replaced only with
    `overwrite`, and only by a finished result.
    """
    if frames is not None and frames < MIN_PICTURES:
        raise InputError(f"--frames {frames} is too few; ask for at least {MIN_PICTURES}, and better 60.")
    if masks not in get_args(MaskUse):
        raise InputError(f"--masks {masks} is not known; use auto, inverted or none.")
    if lens not in get_args(LensChoice):
        raise InputError(f"--lens {lens} is not known; use auto, perspective, fisheye or 360.")
    out = user_path(out)
    try:
        listing = list_source(user_path(source).resolve(), out.resolve())
        if dynamic:
            check_unsolved(listing)
        if dynamic and frames is None and listing.clips:
            frames = usual_frames(read_clip(listing.clips[0]).seconds, MOVING_FRAMES_PER_SECOND)
        options = {"masks": masks if listing.masks else "auto", "lens": lens}
        control = control_file(listing.path) if listing.photos else None
        wanted = Record(
            str(listing.path),
            listing.fingerprint(),
            frames if listing.clips else None,
            seed,
            registered=0,
            total=0,
            notes=[],
            reference=None,
            masks=fingerprint(listing.masks) if listing.masks else None,
            options={name: value for name, value in options.items() if value != "auto"} or None,
            control=digest_of(control) if control else None,
        )
        record = _reusable(out, wanted, listing, overwrite)
        reused = record is not None
        if record is None:
            require_pycolmap()
            with workspace(out.resolve()) as work:
                record = _reusable(out, wanted, listing, overwrite)  # another process may just have finished
                if record is None:
                    job = Job([], seed % 2**31, lens, device, dynamic, control)
                    record = _solve(listing, work, wanted, job, masks, report or (lambda *_: None))
                    if frames is not None and not listing.clips:
                        record.notes.append("--frames applies to video only; every photo is used.")
                    publish(work, out, record)
    except OSError as error:
        raise InputError(
            f"Cannot solve poses into {out}: {error.strerror or error} ({error.filename or out}). "
            "Check permissions and free space."
        ) from error
    return Solution(out, record.registered, record.total, record.notes, reused)


def _reusable(out: Path, wanted: Record, source: SourceFiles, overwrite: bool) -> Record | None:
    """The record in `out` if its poses are the wanted ones, or None if they may be solved into it."""
    found = read_record(out)
    if source.path.is_relative_to(out.resolve()):
        raise InputError(f"{source.path} lies inside {out}. Choose another folder for the poses.")
    if found is None:
        return None
    difference = _difference(out, found, wanted, source)
    if difference is None and found.control != wanted.control:
        # Other control points still place poses that are kept. A run's are, since its scene fits them.
        if overwrite and not _is_of_a_run(out):
            difference = "tied to other ground control points"
        elif wanted.control:
            note = "They were solved before the ground control points changed, so those only place them."
            found = replace(found, notes=[*found.notes, note]) if found.source == wanted.source else found
    if difference is None and is_whole(out):
        if found.source == wanted.source:
            return found
        moved = replace(found, source=wanted.source)
        repoint(out, moved)
        return replace(
            moved, notes=[*found.notes, f"They were solved from the same files at {found.source}."]
        )
    if overwrite and is_whole(out) and _is_of_a_run(out):
        raise InputError(f"{out} holds the poses of the run {out.resolve().parent}. Choose another --out.")
    if written_files(out, found) and difference and not overwrite:
        raise OtherPosesError(
            f"{out} holds poses {difference}. Choose another --out, or replace them with --overwrite."
        )
    return None


def _is_of_a_run(out: Path) -> bool:
    return out.resolve().name == "capture" and is_run(out.resolve().parent)


def _difference(out: Path, found: Record, wanted: Record, source: SourceFiles) -> str | None:
    if found.fingerprint != wanted.fingerprint:
        return f"of {found.source}" + " as it was before it changed" * (found.source == wanted.source)
    if (found.frames, found.seed) != (wanted.frames, wanted.seed):
        frames = "no --frames" if found.frames is None else f"--frames {found.frames}"
        return f"solved with {f'{frames} and ' * bool(source.clips)}--seed {found.seed}"
    for name in sorted({*(found.options or {}), *(wanted.options or {})}):
        if (value := (found.options or {}).get(name, "auto")) != (wanted.options or {}).get(name, "auto"):
            return f"solved with --{name} {value}"
    # Masks that came later still reach training where the photos stayed in place, or where they were put by hand.
    reachable = found.masks is None and (not (out / "images").is_dir() or (out / "masks").is_dir())
    if found.masks != wanted.masks and not reachable:
        return "solved with other masks" if found.masks else "solved without the masks"
    return None


def _solve(
    source: SourceFiles, work: Path, wanted: Record, job: Job, masks: MaskUse, report: Report
) -> Record:
    notes: list[str] = []
    pictures = as_used(gather(source, work / "images", wanted.frames, report, notes), masks)
    if masked := sum(picture.mask is not None for picture in pictures):
        notes.append(f"The masked parts of {counted(masked, 'picture')} played no part.")
    if job.lens == "360" and (odd := next((each for each in pictures if not may_be_panorama(each)), None)):
        raise InputError(
            f"{odd.name} is {odd.width}x{odd.height}, and --lens 360 needs equirectangular pictures, twice as wide "
            "as they are high. Export them so from the camera's app, or leave --lens out."
        )
    outcome = reconstruct(replace(job, pictures=pictures), work, report)
    if not outcome.registered:
        raise InputError(f"Cannot solve poses for {source.path}: {advice.why_unsolved(outcome, pictures)}")
    return replace(
        wanted,
        registered=len(outcome.registered),
        total=len(pictures),
        notes=notes + advice.findings(outcome, pictures),
        reference=outcome.reference,
        times={p.name: [p.clip, p.seconds] for p in pictures if p.clip is not None},
    )

"""Solves the cameras of photos or video, and keeps them as a capture."""

from dataclasses import dataclass, replace
from pathlib import Path

from mottle.datasets.sequence import check_unsolved
from mottle.datasets.solved import Record, read_record, write_record
from mottle.datasets.source import MIN_PICTURES, Source, list_source
from mottle.errors import InputError
from mottle.poses import advice
from mottle.poses.child import require_pycolmap, solve_in_child
from mottle.poses.gathering import gather
from mottle.poses.job import Job, Report
from mottle.poses.result import publish, workspace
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
) -> Solution:
    """Make `out` a capture of `source`: a folder of photos, a video, or a folder of clips and photos.

    `frames` is how many to take from all clips together; `dynamic`, for a moving scene, raises its default.
    What `out` holds is kept if it came from the same files and options; other poses are replaced only with
    `overwrite`, and only by a finished result.
    """
    if frames is not None and frames < MIN_PICTURES:
        raise InputError(f"--frames {frames} is too few; ask for at least {MIN_PICTURES}, and better 60.")
    out = Path(out)
    try:
        listing = list_source(Path(source).resolve(), out.resolve())
        if dynamic:
            check_unsolved(listing)
        if dynamic and frames is None and listing.clips:
            frames = usual_frames(read_clip(listing.clips[0]).seconds, MOVING_FRAMES_PER_SECOND)
        wanted = Record(
            str(listing.path), listing.fingerprint(), frames if listing.clips else None, seed, 0, 0, [], None
        )
        record = _reusable(out, wanted, listing, overwrite)
        reused = record is not None
        if record is None:
            require_pycolmap()
            with workspace(out.resolve()) as work:
                record = _reusable(out, wanted, listing, overwrite)  # another process may just have finished
                if record is None:
                    record = _solve(listing, work, wanted, frames, report or (lambda *_: None))
                    publish(work, out, record)
    except OSError as error:
        raise InputError(
            f"Cannot solve poses into {out}: {error.strerror or error} ({error.filename or out}). "
            "Check permissions and free space."
        ) from error
    return Solution(out, record.registered, record.total, record.notes, reused)


def _reusable(out: Path, wanted: Record, source: Source, overwrite: bool) -> Record | None:
    found = read_record(out)
    if source.path.is_relative_to(out.resolve()):
        raise InputError(f"{source.path} lies inside {out}. Choose another folder for the poses.")
    if found is None:
        return None
    if found.fingerprint != wanted.fingerprint:
        difference = f"of {found.source}" + " as it was before it changed" * (found.source == wanted.source)
    elif (found.frames, found.seed) != (wanted.frames, wanted.seed):
        frames = "no --frames" if found.frames is None else f"--frames {found.frames}"
        difference = f"solved with {f'{frames} and ' * bool(source.clips)}--seed {found.seed}"
    elif found.source == wanted.source:
        return found
    else:
        moved = replace(found, source=wanted.source)
        write_record(out, moved, pointer=not (out / "images").is_dir())
        return replace(
            moved, notes=[*found.notes, f"They were solved from the same files at {found.source}."]
        )
    if overwrite:
        return None
    raise InputError(
        f"{out} holds poses {difference}. Choose another --out, or replace them with --overwrite."
    )


def _solve(source: Source, work: Path, wanted: Record, frames: int | None, report: Report) -> Record:
    notes: list[str] = []
    pictures = gather(source, work / "images", frames, report, notes)
    outcome = solve_in_child(Job(pictures, wanted.seed % 2**31), work, report)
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

"""Reads Neural 3D Video: a video from each fixed camera, with a row of LLFF's poses_bounds.npy for each."""

import re
from dataclasses import replace
from pathlib import Path

from mottle.datasets.assembly import PosedPhoto, views_from_photos
from mottle.datasets.capture import Capture, View
from mottle.datasets.finding import (
    MissingPhotosError,
    PhotoHeader,
    natural,
    photos_under,
    portable,
    refuse_too_many,
    videos_in,
)
from mottle.datasets.llff import depth_range, read_rows, shot_of
from mottle.datasets.notes import counted, listed, most_of
from mottle.datasets.points import points_beside
from mottle.datasets.timing import timed

_CAMERA = re.compile(r"cam(?:era)?[_-]?(\d+)", re.IGNORECASE)


def camera_videos(folder: Path) -> list[Path]:
    """In the order of the rows. Beside photos, a video may merely be where those came from."""
    videos = videos_in(folder)
    named = [video for video in videos if _CAMERA.fullmatch(video.stem)]
    if len(named) > 1 or not videos:
        return named
    return [] if next(photos_under(folder), None) else videos


def read_multiview(path: Path) -> Capture:
    from mottle.datasets.video.decoding import first_still
    from mottle.datasets.video.files import read_index

    notes: list[str] = []
    rows, videos = read_rows(path), camera_videos(path.parent)
    if len(videos) != len(rows):
        raise MissingPhotosError(
            f"{path} has {counted(len(rows), 'camera')}, but there are {counted(len(videos), 'video')} beside "
            f"it: {listed([video.name for video in videos])}. Its rows carry no names, so keep exactly the "
            "videos that were solved."
        )
    files = {video.name: video for video in videos}
    if list(files) != sorted(files, key=natural):
        notes.append(
            f"The rows of {path.name} are paired with the videos as LLFF sorts them: {listed(list(files))}. "
            "If they are in the order of the numbers, pad those with zeros."
        )
    headers = most_of(files, lambda v: (read_index(v), first_still(v).size), "video", notes)
    refuse_too_many(sum(len(index.times) for index, _ in headers.values()), path.parent)
    shots: list[PosedPhoto] = []
    for video, row in zip(videos, rows, strict=True):
        if video.name in headers:
            (index, size), camera = headers[video.name], portable(video.stem)
            shot = shot_of(row, video.name, PhotoHeader(video, *size, sideways=False), path)
            shots += [
                replace(shot, name=f"{camera}/{frame:06}.png", time=time, rig_camera=camera, frame=frame)
                for frame, time in enumerate(index.instants())
            ]
    if cut := [name for name, (index, _) in headers.items() if index.cut_short]:
        notes.append(f"Using what is left of {counted(len(cut), 'video')} cut short: {listed(cut)}.")
    views = views_from_photos(shots, path, notes)
    held = _held_out(views, notes)
    points, depths = points_beside(path.parent, views, notes), depth_range(rows, path, notes)
    return timed(Capture(path.parent, "Neural 3D Video", views, *points, held, notes, depths), rate=None)


def _held_out(views: list[View], notes: list[str]) -> frozenset[str]:
    """The frames of camera 0, which the layout reserves for testing, if that leaves a rig to train on."""
    cameras = {view.rig_camera or "" for view in views}
    zero = [name for name in cameras if (match := _CAMERA.fullmatch(name)) and not int(match[1])]
    if len(zero) != 1 or len(cameras) < 3:
        return frozenset()
    notes.append(f"{zero[0]} is held out, as in Neural 3D Video. Number the videos from 1 to train on all.")
    return frozenset(view.name for view in views if view.rig_camera == zero[0])

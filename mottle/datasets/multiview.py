"""Reads Neural 3D Video: a video from each fixed camera, with a row of LLFF's poses_bounds.npy for each."""

import re
from dataclasses import replace
from pathlib import Path

from mottle.datasets.assembly import Shot, views_from_shots
from mottle.datasets.capture import Capture
from mottle.datasets.finding import MissingPhotosError, PhotoFile, natural, refuse_too_many, videos_in
from mottle.datasets.llff import depth_range, read_rows, shot_of
from mottle.datasets.notes import counted, listed, most_of
from mottle.datasets.points import points_beside
from mottle.datasets.timing import timed

_CAMERA = re.compile(r"cam(era)?[_-]?\d+", re.IGNORECASE)


def camera_videos(folder: Path) -> list[Path]:
    return sorted((v for v in videos_in(folder) if _CAMERA.fullmatch(v.stem)), key=lambda v: natural(v.name))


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
    headers = most_of(files, lambda v: (read_index(v), first_still(v).picture().size), "video", notes)
    refuse_too_many(sum(len(index.times) for index, _ in headers.values()), path.parent)
    shots: list[Shot] = []
    for video, row in zip(videos, rows, strict=True):
        if video.name in headers:
            index, size = headers[video.name]
            shot = shot_of(row, video.name, PhotoFile(video, *size, sideways=False), path)
            shots += [
                replace(
                    shot, name=f"{video.stem}/{frame:06}.png", time=time, rig_camera=video.stem, frame=frame
                )
                for frame, time in enumerate(index.instants())
            ]
    if cut := [name for name, (index, _) in headers.items() if index.cut_short]:
        notes.append(f"Using what is left of {counted(len(cut), 'video')} cut short: {listed(cut)}.")
    views = views_from_shots(shots, path, notes)
    held = frozenset(view.name for view in views if view.path == videos[0] and len(headers) > 1)
    points, depths = points_beside(path.parent, views, notes), depth_range(rows, path, notes)
    return timed(Capture(path.parent, "Neural 3D Video", views, *points, held, notes, depths), rate=None)

"""Any frame of a video can be asked for, and those asked for in order are decoded once."""

import os
import random

import av
import numpy as np
import pytest
from PIL import Image

from mottle.datasets.photos import MAX_THREADS, load_photos
from mottle.datasets.reading import read_capture
from mottle.datasets.video import decoding
from mottle.errors import InputError
from tests.datasets.captures import HEIGHT, WIDTH, load
from tests.datasets.films import shown, times_of, write_multiview
from tests.datasets.test_damage import refusals
from tests.poses import room


class Work:
    decoded = open = most_open = 0


@pytest.fixture
def work(monkeypatch):
    """Counts the frames that are decoded and the videos that are open."""
    counts, decoded = Work(), decoding._decoded

    def counting(*arguments):
        counts.open += 1
        counts.most_open = max(counts.most_open, counts.open)
        try:
            for each in decoded(*arguments):
                counts.decoded += 1
                yield each
        finally:
            counts.open -= 1

    monkeypatch.setattr(decoding, "_decoded", counting)
    return counts


@pytest.mark.parametrize(
    ("suffix", "codec", "start"),
    [
        (".mp4", "libx264", 0),
        (".mp4", "libx264", -3),  # trimmed without encoding it again, so that three frames are hidden
        (".mov", "libx265", 0),
        (".mkv", "libx264", 7),
        (".mts", "libx264", 100),
        (".avi", "libx264", 0),
        (".avi", "mpeg4", 0),
        (".mpg", "mpeg2video", 0),
        (".webm", "libvpx-vp9", 0),
    ],
)
def test_frames_are_right_in_any_order(tmp_path, suffix, codec, start):
    if codec not in av.codecs_available:
        pytest.skip(f"PyAV has no {codec}")
    write_multiview(tmp_path, [28], [f"cam01{suffix}"], codec=codec, start=start)
    views, hidden = read_capture(tmp_path).views, max(-start, 0)
    assert times_of(views) == pytest.approx(np.linspace(0, 1, 28 - hidden))
    order = [*range(len(views)), 5, 5, 4, *random.Random(0).sample(range(len(views)), len(views))]
    assert shown([views[frame] for frame in order]) == [(0, frame + hidden) for frame in order]


@pytest.mark.parametrize("keys", [1, 8, 1000])
@pytest.mark.parametrize(("by_time", "most_open"), [(False, 1), (True, 2)])
def test_frames_in_order_are_decoded_once(tmp_path, work, keys, by_time, most_open):
    train, _ = read_capture(write_multiview(tmp_path, [40] * 3, keys=keys)).split(None)
    assert work.decoded == 3  # one of each video, for its size
    views = sorted(train, key=lambda view: view.camera.time) if by_time else train
    assert shown(views) == [(int(view.rig_camera[3:]), view.frame) for view in views]
    assert (work.decoded - 3, work.most_open, work.open) == (80, most_open, 0)


def test_a_jump_decodes_only_from_the_key_frame_before_it(tmp_path, work):
    views = read_capture(write_multiview(tmp_path, [80])).views
    assert shown([views[74], views[3], views[42]]) == [(0, 74), (0, 3), (0, 42)]
    assert work.decoded == 1 + 3 + 4 + 3


def test_frames_are_decoded_as_they_are_wanted_and_stopping_closes_the_video(tmp_path, work):
    views = read_capture(write_multiview(tmp_path, [80])).views
    photos = load_photos(views, max_size=None, background=(0, 0, 0))
    next(photos)
    assert work.decoded <= 2 + 2 * min(os.cpu_count(), MAX_THREADS) and work.open == 1
    photos.close()
    assert work.open == 0


def test_more_cameras_than_may_be_open_take_turns(tmp_path, work, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_OPEN", 2)
    views = sorted(read_capture(write_multiview(tmp_path, [4] * 4)).views, key=lambda view: view.frame)
    assert shown(views) == [(camera, frame) for frame in range(4) for camera in range(4)]
    assert (work.most_open, work.open) == (2, 0)


@pytest.mark.parametrize("max_size", [None, 32, 27])
@pytest.mark.parametrize("turned", [False, True])
def test_a_frame_is_set_upright_and_shrunk_as_a_photo_is(tmp_path, max_size, turned):
    photo = room.photograph(room.pose(0, 0)).resize((WIDTH, HEIGHT))
    stored = photo.transpose(Image.Transpose.ROTATE_90) if turned else photo
    room.write_clip(write_multiview(tmp_path, [2]) / "cam00.mp4", [stored] * 2, rotation=-90 * turned)
    camera, pixels = load(read_capture(tmp_path).views[0], max_size)
    expected = np.asarray(photo.resize((camera.width, camera.height), Image.Resampling.BICUBIC), float)
    error, shifted = (np.abs(pixels - each).mean() for each in (expected, np.roll(expected, 1, axis=1)))
    assert camera.width == (max_size or WIDTH) and error < shifted / 3


def packet_places(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def test_a_video_that_is_cut_short_gives_the_frames_that_are_whole(tmp_path):
    video = write_multiview(tmp_path, [24, 24], muxing={"movflags": "faststart"}) / "cam01.mp4"
    start, size = packet_places(video)[12]
    video.write_bytes(video.read_bytes()[: start + size // 2])
    capture = read_capture(tmp_path)
    left = [view for view in capture.views if view.rig_camera == "cam01"]
    assert shown(left) == [(1, round(23 * time)) for time in times_of(left)] and len(left) == 12
    assert "Using what is left of 1 video cut short: cam01.mp4." in capture.notes


def test_damage_within_a_video_is_named_and_spares_the_frames_around_it(tmp_path):
    video = write_multiview(tmp_path, [40]) / "cam00.mp4"
    data, (start, size) = video.read_bytes(), packet_places(video)[20]
    video.write_bytes(data[:start] + b"\xff" * size + data[start + size :])
    views = read_capture(tmp_path).views
    with pytest.raises(InputError, match=r"cam00\.mp4 is damaged or cut short near frame \d\d"):
        shown(views)
    assert shown([views[2], views[30]]) == [(0, 2), (0, 30)]


def test_a_tag_that_is_not_utf8_is_no_obstacle(tmp_path):
    video = write_multiview(tmp_path, [3]) / "cam00.mp4"
    assert b"VideoHandler" in video.read_bytes()
    video.write_bytes(video.read_bytes().replace(b"VideoHandler", "VidéoHandler".encode("latin-1")))
    assert shown(read_capture(tmp_path).views) == [(0, 0), (0, 1), (0, 2)]


def test_a_video_that_went_away_is_named(tmp_path):
    views = read_capture(write_multiview(tmp_path, [3])).views
    (tmp_path / "cam00.mp4").unlink()
    with pytest.raises(InputError, match=r"Cannot read the video .*cam00\.mp4"):
        shown(views)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_damaged_video_is_usable_or_refused(tmp_path, suffix):
    def read():
        views = read_capture(tmp_path).views
        assert all(0 <= (time or 0) <= 1 for time in times_of(views))
        assert len(list(load_photos(views[::-3], max_size=None, background=(0, 0, 0)))) == len(views[::3])

    write_multiview(tmp_path, [6], [f"cam00{suffix}"], keys=3)
    read()
    assert refusals([tmp_path / f"cam00{suffix}"], read) > 0.1

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from mottle.datasets.color.tones import HLG, PQ, tone_map
from mottle.errors import InputError
from mottle.poses.video import VideoClip, read_clip, share_frames, sharp_frames, stretches
from tests.poses import room


@pytest.fixture(scope="module")
def pictures():
    return [room.photograph(pose, scale=0.5) for pose in room.walk(24)]


def picked(path, count):
    return list(sharp_frames(read_clip(path), count))


def difference(one, other):
    return np.abs(np.asarray(one, float) - np.asarray(other)).mean()


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.avi", "clip.mts"])
def test_the_sharp_frame_of_each_stretch_is_picked(tmp_path, pictures, name):
    sharp = [0, 8, 17, 19]
    shaken = [
        picture if index in sharp else Image.fromarray(ndimage.uniform_filter1d(picture, 4, axis=index % 2))
        for index, picture in enumerate(pictures)
    ]
    frames = picked(room.write_clip(tmp_path / name, shaken), 4)
    assert [frame.index for frame in frames] == sharp
    assert all(difference(frame.image, pictures[frame.index]) < 5 for frame in frames)


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_turned_clip_is_set_upright(tmp_path, pictures, degrees):
    path = room.write_clip(tmp_path / "a.mov", [pictures[0].rotate(-degrees, expand=True)], rotation=degrees)
    (frame,) = picked(path, 1)
    assert difference(frame.image, pictures[0]) < 5


def test_oblong_pixels_become_square(tmp_path, pictures):
    path = room.write_clip(tmp_path / "a.mp4", pictures[:1], aspect=Fraction(3, 2))
    assert picked(path, 1)[0].image.size == (192, 96)


def test_frames_are_spread_by_time_when_the_rate_varies(tmp_path, pictures):
    milliseconds = [*range(0, 1000, 50), 1250, 1500, 1750, 1990]
    path = room.write_clip(tmp_path / "a.mp4", pictures, milliseconds=milliseconds)
    assert read_clip(path).times == pytest.approx(np.array(milliseconds) / 1000)
    assert [milliseconds[frame.index] >= 1000 for frame in picked(path, 4)] == [False, False, True, True]


def test_no_stretch_is_empty_whatever_the_timestamps():
    random = np.random.default_rng(0)
    for _ in range(200):
        times = np.cumsum(random.exponential(size=random.integers(1, 40)) ** 4)
        count = random.integers(1, len(times) + 1)
        cuts = stretches(times, count)
        assert (len(cuts), cuts[0], cuts[-1]) == (count + 1, 0, len(times))
        assert (np.diff(cuts) > 0).all()


@pytest.mark.parametrize(
    ("seconds", "frames", "counts"),
    [
        ([1], None, [31]),
        ([5], None, [60]),
        ([10, 30], None, [30, 90]),
        ([3600], None, [300]),
        ([10, 20], 30, [10, 20]),
        ([1, 0], 10**9, [31, 1]),
    ],
)
def test_clips_share_the_frames_by_duration(seconds, frames, counts):
    clips = [VideoClip(Path("a.mp4"), np.arange(30 * length + 1) / 30) for length in seconds]
    assert share_frames(clips, frames) == counts


def hdr_frame(path, signals, transfer):
    """What is picked from a 10-bit HEVC clip of four upright bars with these R'G'B' [4, 3]."""
    luma = signals @ [0.2627, 0.6780, 0.0593]
    blue, red = (signals[:, 2] - luma) / 1.8814, (signals[:, 0] - luma) / 1.4746
    frame = av.VideoFrame(256, 64, "yuv420p10le")
    for plane, codes in zip(frame.planes, (64 + 876 * luma, 512 + 896 * blue, 512 + 896 * red), strict=True):
        plane.update(np.tile(np.rint(codes).astype("<u2").repeat(plane.width // 4), plane.height))
    with av.open(str(path), "w") as container:
        # With B-frames, x265 leaves a lone frame's decoding time unset, and the muxer sometimes refuses it.
        stream = container.add_stream("libx265", 30, {"x265-params": "bframes=0:lossless=1:log-level=none"})
        stream.width, stream.height, stream.pix_fmt = 256, 64, "yuv420p10le"
        for tagged in (stream.codec_context, frame):
            tagged.color_primaries = tagged.colorspace = 9  # BT.2020
            tagged.color_trc, tagged.color_range = transfer, 1
        container.mux(stream.encode(frame) + stream.encode())
    return picked(path, 1)[0]


# The signals of black, an 18% grey card and white paper, from BT.2408, and of the brightest light.
@pytest.mark.parametrize(("transfer", "signals"), [(HLG, (0, 0.38, 0.75, 1)), (PQ, (0, 0.38, 0.58, 1))])
def test_ten_bit_hdr_is_tone_mapped(tmp_path, transfer, signals):
    frame = hdr_frame(tmp_path / "a.mov", np.repeat(signals, 3).reshape(4, 3), transfer)
    assert frame.tone_mapped
    # 26 of 203 nits is 100 in sRGB; white keeps three quarters of its light, which is 225.
    expected = np.repeat([[0], [100], [225], [252]], 3, axis=1)
    assert np.asarray(frame.image)[32, 32::64] == pytest.approx(expected, abs=3)


def test_wide_gamut_red_becomes_srgb_red(tmp_path):
    # BT.709's red at 50 nits is (0.6274, 0.0691, 0.0164) of that in BT.2020, by BT.2087.
    power = (np.array([0.6274, 0.0691, 0.0164]) * 50 / 10_000) ** 0.1593017578125
    signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    frame = hdr_frame(tmp_path / "a.mov", np.tile(signal, (4, 1)), PQ)
    assert frame.image.getpixel((32, 32)) == pytest.approx([136, 0, 0], abs=3)


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_brighter_is_never_darker(transfer):
    ramp = np.repeat(np.arange(65536, dtype=np.uint16), 3).reshape(256, 256, 3)
    assert (np.diff(tone_map(ramp, transfer)[..., 1].ravel().astype(int)) >= 0).all()


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_damaged_clip_gives_frames_or_a_message(tmp_path, pictures, name):
    whole = np.frombuffer(room.write_clip(tmp_path / name, pictures[:12]).read_bytes(), np.uint8)
    random, outcomes = np.random.default_rng(0), set()
    for trial in range(40):
        data = whole[: len(whole) * trial // 10].copy()
        if trial >= 10:
            data[random.integers(len(data), size=20)] = random.integers(256, size=20)
        (tmp_path / name).write_bytes(data.tobytes())
        try:
            indices = [frame.index for frame in picked(tmp_path / name, 1)]
            outcomes.add(f"{len(indices)} frames")
        except InputError as error:
            assert name in str(error)
            outcomes.add("message")
    assert {"1 frames", "message"} <= outcomes

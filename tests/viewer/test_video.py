import av
import imageio.v3 as iio
import numpy as np
import pytest

from mottle.errors import InputError
from mottle.viewer.video import VIDEO_SUFFIXES, write_video

COLORS = np.array([(200, 30, 30), (30, 200, 30), (30, 30, 200), (0, 0, 0), (255, 255, 255)], np.uint8)


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
def test_frames_colours_and_rate_survive(tmp_path, suffix):
    frames = np.tile(COLORS[:, None, None], (1, 34, 50, 1))
    write_video(path := tmp_path / f"a video{suffix}", iter(frames), 12.5)
    read = iio.imread(path, plugin="pyav")
    assert read.shape == frames.shape
    assert abs(read.astype(int) - frames).max() <= 4  # the wrong colour matrix would be off by over 20
    with av.open(str(path)) as video:
        stream = video.streams.video[0]
        assert (float(stream.guessed_rate), stream.codec_context.pix_fmt) == (12.5, "yuv420p")
        assert stream.codec_context.colorspace in (5, 6)  # both are BT.601


def test_an_interrupted_video_leaves_the_old_file(tmp_path):
    def frames():
        yield np.zeros((16, 16, 3), np.uint8)
        raise KeyboardInterrupt

    (path := tmp_path / "old.mp4").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write_video(path, frames(), 30)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_an_unwritable_place_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        write_video(tmp_path / "file" / "a.mp4", [], 30)

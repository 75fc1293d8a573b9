import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from tests.datasets.captures import frame, layers, notes_of, write_colmap, write_model, write_transforms

KEEP = np.full((48, 64), 255, np.uint8)
KEEP[:16, :24] = 0


def write_mask(path, pixels=KEEP, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def keep_of(root, max_size=None, **options):
    return layers(read_capture(root, **options).views[0], max_size).keep


@pytest.mark.parametrize(
    "mask",
    [
        *("masks/cam/x.png", "masks/cam/x.jpg.png", "masks/cam/x.mask.png", "masks/x.png", "Mask/CAM/X.PNG"),
        *("masks_2/cam/x.png", "images/cam/masks/x.png", "masks/cam/x.jpg"),
        *(
            "images/cam/x.mask.png",
            "images/cam/x.jpg.mask.png",
            "images/cam/x.jpg.png",
            "images/cam/x_mask.png",
        ),
    ],
)
def test_every_spelling_is_found_and_reported(tmp_path, mask):
    write_mask(write_colmap(tmp_path, names=["cam/x.jpg", "cam/y.jpg"]) / mask)
    capture = read_capture(tmp_path)
    np.testing.assert_array_equal(layers(capture.views[0]).keep, KEEP)
    assert layers(capture.views[1]).keep is None
    assert "masks for 1 of 2 photos" in notes_of(capture) and "none for cam/y.jpg" in notes_of(capture)


def test_a_frame_names_its_mask_and_instant_ngp_marks_what_to_leave_out(tmp_path):
    write_transforms(
        tmp_path / "transforms.json", [frame("a", mask_path="Masks\\7.png"), frame("b")], fl_x=50
    )
    write_mask(tmp_path / "masks/7.png")
    write_mask(tmp_path / "dynamic_mask_b.png", 255 - KEEP)
    np.testing.assert_array_equal([layers(view).keep for view in read_capture(tmp_path).views], [KEEP, KEEP])
    assert keep_of(tmp_path, masks="none") is None


def test_masks_can_be_inverted_or_left_out(tmp_path):
    write_mask(write_colmap(tmp_path) / "masks/a.png")
    np.testing.assert_array_equal(keep_of(tmp_path, masks="inverted"), 255 - KEEP)
    assert "white parts are ignored" in notes_of(read_capture(tmp_path, masks="inverted"))
    assert keep_of(tmp_path, masks="none") is None
    with pytest.raises(InputError, match="--masks off"):
        read_capture(tmp_path, masks="off")


@pytest.mark.parametrize(
    "pixels",
    [
        KEEP > 0,
        KEEP // 255,
        KEEP.astype(np.uint16) // 255,
        KEEP.astype(np.uint16) * 257,
        KEEP.clip(9, 240),
        np.dstack([KEEP, 0 * KEEP, 0 * KEEP]),
        np.dstack([0 * KEEP] * 3 + [KEEP]),
        np.dstack([KEEP] * 3 + [KEEP | 255]),
        KEEP[::8, ::8],
    ],
    ids=["bits", "labels", "deep labels", "deep", "noisy", "red", "alpha", "opaque", "small"],
)
def test_masks_as_tools_paint_them(tmp_path, pixels):
    write_mask(write_colmap(tmp_path) / "masks/a.png", pixels)
    np.testing.assert_array_equal(keep_of(tmp_path), KEEP)


def test_a_shrunk_pixel_is_ignored_if_any_of_it_is(tmp_path):
    speck = KEEP | 255
    speck[13, 41] = 0
    write_mask(write_colmap(tmp_path) / "masks/a.png", speck)
    assert np.argwhere(keep_of(tmp_path, 16) != 255).tolist() == [[3, 10]]


def test_a_mask_and_alpha_stay_apart_and_are_undistorted_with_their_photo(tmp_path):
    write_colmap(tmp_path, model="SIMPLE_RADIAL", parameters=(50, 32, 24, 0.4))
    write_mask(tmp_path / "masks/a.png")
    write_mask(tmp_path / "images/a.png", np.dstack([KEEP] * 3 + [KEEP[::-1, ::-1]]))
    photo = layers(read_capture(tmp_path).views[0], background=(1, 1, 1))
    seen = layers(read_capture(tmp_path, masks="none").views[0]).keep > 0
    dark, clear = photo.color[..., 0] < 128, (photo.alpha < 128) & seen
    assert (dark != (KEEP == 0))[seen].sum() > 8  # the lens moves the corner
    assert not photo.keep[dark].any() and (photo.keep == 0)[seen].sum() < 1.2 * dark.sum()
    np.testing.assert_array_equal(clear, dark[::-1, ::-1])


@pytest.mark.parametrize("painted_upright", [False, True])
@pytest.mark.parametrize("calibrated", [(64, 48), (48, 64)])
def test_a_mask_turns_with_its_photo(tmp_path, calibrated, painted_upright):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write_model(tmp_path / "sparse", names=["a.png"], size=calibrated)
    write_mask(tmp_path / "images/a.png", exif=exif)
    write_mask(tmp_path / "masks/a.png", np.rot90(KEEP, -1) if painted_upright else KEEP)
    photo = layers(read_capture(tmp_path).views[0])
    np.testing.assert_array_equal(photo.keep, photo.color[..., 0])


def test_a_mask_that_two_photos_could_claim_is_used_for_neither(tmp_path):
    write_mask(write_colmap(tmp_path, names=["left/x.png", "right/x.png"]) / "masks/x.png")
    capture = read_capture(tmp_path)
    assert [view.mask for view in capture.views] == [None, None]
    assert "matches a photo, so no masks are used" in notes_of(capture)


def test_masks_of_the_original_photos_are_not_laid_over_undistorted_ones(tmp_path):
    write_mask(write_colmap(tmp_path) / "masks/a.png")
    write_model(tmp_path / "dense/0/sparse")
    shutil.copytree(tmp_path / "images", tmp_path / "dense/0/images")
    assert keep_of(tmp_path) is None
    shutil.copytree(tmp_path / "masks", tmp_path / "dense/0/masks")
    np.testing.assert_array_equal(keep_of(tmp_path), KEEP)


def test_a_bad_mask_is_refused_up_front(tmp_path):
    write_mask(write_colmap(tmp_path) / "masks/a.png", KEEP[:, :48])
    with pytest.raises(InputError, match=r"mask .*a.png is 48x48, but its photo is 64x48"):
        read_capture(tmp_path)
    (tmp_path / "masks/a.png").write_text("no")
    with pytest.raises(InputError, match=r"masks.a.png is no image"):
        read_capture(tmp_path)

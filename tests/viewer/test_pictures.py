import numpy as np
import pytest
import torch

from mottle import Camera, Gaussians, Renderer
from mottle.scene.harmonics import sh_from_colors
from mottle.viewer import renderers
from mottle.viewer.pictures import Style, draw, psnr
from mottle.viewer.renderers import FRAMES_WITHOUT, KeptRenderer

CAMERA = Camera(torch.eye(4), 20, 20, 20.5, 10.5, 41, 21)
NEAR, FAR, EMPTY = (10, 10), (10, 30), (0, 20)


def two_dots():
    """Red and 60% opaque, at depths 2 and 4."""
    return Gaussians(
        means=torch.tensor([[-1.0, 0, 2], [2, 0, 4]]),
        log_scales=torch.tensor([[0.2] * 3, [0.4] * 3]).log(),
        rotations=torch.tensor([[1.0, 0, 0, 0]] * 2),
        opacity_logits=torch.tensor([0.6] * 2).logit(),
        sh=sh_from_colors(torch.tensor([[1.0, 0, 0]] * 2)),
    )


@pytest.mark.parametrize(
    ("style", "dot", "empty"),
    [
        (Style(), [153, 0, 0], [0, 0, 0]),
        (Style(background=(0, 0, 1)), [153, 0, 102], [0, 0, 255]),
        (Style(background=None), [255, 0, 0, 153], [0, 0, 0, 0]),
        (Style("alpha", background=(1, 1, 1)), [153] * 3, [0, 0, 0]),
        (Style(sh_degree=3), [153, 0, 0], [0, 0, 0]),
    ],
)
def test_styles_have_their_closed_forms(style, dot, empty):
    picture = draw(two_dots(), CAMERA, style)
    assert (picture[NEAR].tolist(), picture[EMPTY].tolist()) == (dot, empty)


def test_depth_is_brighter_nearby_and_an_empty_view_is_background():
    picture = draw(two_dots(), CAMERA, Style("depth")).sum(axis=2)
    assert picture[NEAR] > 3 * picture[FAR] > picture[EMPTY] == 0
    assert (draw(two_dots()[:0], CAMERA, Style("depth", (1, 1, 1))) == 255).all()


def test_median_depth_shows_where_half_the_light_is_gone():
    picture = draw(two_dots(), CAMERA, Style("median-depth", None))
    assert picture[NEAR][:3].sum() > 3 * picture[FAR][:3].sum()
    assert picture[10, 10:14, 3].tolist() == [255, 255, 0, 0]


def test_a_ball_s_normal_faces_the_camera():
    picture = draw(two_dots(), CAMERA, Style("normal", None))
    toward = np.array([1, 0, 2]) / 5**0.5
    assert picture[NEAR] == pytest.approx([*(127.5 + 127.5 * toward), 153], abs=0.51)
    assert not picture[EMPTY].any()


def test_an_error_of_a_fifth_is_14_decibels():
    dark, light = (np.full((2, 2, 3), value, np.uint8) for value in (0, 51))
    assert psnr(dark, light) == pytest.approx(13.979, abs=1e-3)


def test_a_scene_that_stays_is_drawn_by_one_half_precision_renderer(monkeypatch):
    made, kept, scene = [], KeptRenderer(), two_dots()
    monkeypatch.setattr(
        renderers, "Renderer", lambda *args, **more: made.append(more) or Renderer(*args, **more)
    )
    for _ in range(2 * FRAMES_WITHOUT):
        draw(two_dots(), CAMERA, Style(), kept)
    assert not made
    blue = Style(background=(0, 0, 1))
    for style in (Style(), blue, Style("alpha"), Style(background=None), Style(gain=(0.5, 1, 1))):
        for _ in range(FRAMES_WITHOUT + 2):
            assert psnr(draw(scene, CAMERA, style, kept), draw(scene, CAMERA, style)) > 55
    assert [(each["background"], each["half"]) for each in made] == [((0, 0, 0), True), ((0, 0, 1), True)]


def test_a_scene_with_no_room_for_its_copy_is_still_drawn(monkeypatch):
    tried, kept, scene = [], KeptRenderer(), two_dots()

    def no_room(*_, **__):
        tried.append(True)
        raise torch.OutOfMemoryError

    monkeypatch.setattr(renderers, "Renderer", no_room)
    for _ in range(FRAMES_WITHOUT + 3):
        assert draw(scene, CAMERA, Style(), kept)[NEAR].tolist() == [153, 0, 0]
    assert len(tried) == 1

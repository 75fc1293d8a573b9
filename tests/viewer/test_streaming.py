"""Browser mode sends levels of detail of a scene that is over its budget, and the viewer reads out coordinates."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle import Camera, read_edits
from mottle.scene.georeference import Georeference
from mottle.training.run.folder import read_run
from mottle.viewer.highlight import TINT
from mottle.viewer.streaming import chosen_levels, coverage
from tests.viewer.subjects import until
from tests.viewer.wire import has_text
from tests.viewer.yard import GREEN, on_ground


def test_the_budget_goes_to_the_leaves_that_are_near_and_in_view():
    middles = np.array([[0, 3, 0], [0, 12, 0], [0, 90, 0], [0, -3, 0]], float)
    camera = Camera.look_at((0, 0, 0), (0, 1, 0), width=200, height=100)
    pixels = coverage(np.stack([middles - 0.5, middles + 0.5], axis=1), camera)
    counts = np.array([[800] * 4, [400] * 4, [200] * 4, [100] * 4])
    assert chosen_levels(counts, pixels, 1200) == [0, 2, 3, 3]
    assert chosen_levels(counts, pixels, 0) == [3] * 4 and chosen_levels(counts, pixels, 3200) == [0] * 4


def test_a_large_scene_streams_within_the_budget_and_is_tinted_and_edited(serve, edit, monkeypatch):
    monkeypatch.setattr("mottle.viewer.splats.BROWSER_LIMIT", 200)
    assert "streams" not in serve(mode="exact").greeting()
    hand = edit()
    assert "streams levels of detail, at most 200" in hand.viewer.greeting()
    [session] = hand.viewer._render_thread.sessions.values()

    def colors():
        nodes = [*session.levels._nodes.values()]
        return np.concatenate([np.zeros((0, 3)), *(node._sent.colors for node in nodes if node._sent)])

    def green():
        return int((colors()[:, 1] > 0.75).sum())

    until(lambda: 170 < len(colors()) <= 200 and green())
    until(
        lambda: any(
            each["name"].startswith("/levels/") for each in hand.client.of_type("GaussianSplatsMessage")
        )
    )
    assert len(set(session.levels.chosen)) > 1 and (colors()[:, 2] > 0.55).sum() == 20  # all of the sky
    count, levels = green(), hand.viewer._render_thread.levels
    hand.act("Rectangle")
    hand.frame(GREEN)
    until(lambda: not green() and (colors()[:, 0] > 0.6 * TINT[0]).sum() >= count)
    hand.act("Delete")
    until(
        lambda: has_text(hand.client, "305 of 365") and not (colors()[:, 2] > 0.58).sum() > 20 and not green()
    )
    assert len(colors()) <= 200 and hand.viewer._render_thread.levels is levels


def test_a_click_reads_out_where_a_point_lies_on_the_earth(edit, run):
    place = Georeference.east_north_up(-70.5, -33.25, 600.0)
    replace(read_run(run / "run.json"), georeference=place).write(run)
    hand, point = edit(read_edits(run), run=read_run(run / "run.json")), on_ground(0.9, 0.9)
    hand.act("Measure")
    hand.click(point)
    text = hand.viewer.editor.measure.marks()[-1].text
    latitude, longitude, height = (
        float(word) for word in text.replace(",", "").split() if word[-1].isdigit()
    )
    assert (
        torch.dist(torch.from_numpy(place.positions(np.array([longitude, latitude, height]))), point) < 0.04
    )
    until(lambda: has_text(hand.client, text))
    hand.click(on_ground(0.9, -0.9))
    length, unit = hand.viewer.editor.measure.marks()[-1].text.split()
    assert (float(length), unit) == (pytest.approx(1.8, rel=0.02), "m")

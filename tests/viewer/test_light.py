"""The Light tab, and the layers of materials."""

from dataclasses import replace

import pytest

import mottle
from mottle.export.lighting import LightSetup
from mottle.viewer.panels.light import HANDLE
from mottle.viewer.pictures import Style
from tests.relighting.surfaces import ball_on_sheet
from tests.viewer.subjects import until
from tests.viewer.wire import client_camera_of, has_text, shows, state_of


def test_a_dragged_sun_lights_the_scene_as_the_command_would(serve, connect):
    scene = replace(ball_on_sheet(), up=(0, 0, 1))
    viewer = serve(scene, mode="browser")
    client = connect(viewer)
    client.set("Light", "Sun")
    client.set("Ambient", 0)
    until(lambda: has_text(client, "--sun 120 30 --ambient 0"))
    place = viewer.state.space.viewer_from_world(
        mottle.estimate_frame(scene).center + scene.means.new_tensor([-1, 0, 1])
    )
    client.send("TransformControlsUpdateMessage", name=HANDLE, wxyz=[1, 0, 0, 0], position=place.tolist())
    until(lambda: has_text(client, "--sun -90 45"))
    assert state_of(client, "Elevation")["value"] == pytest.approx(45)

    relighter, camera = mottle.Relighter(scene), viewer.state.space.camera_of(client_camera_of(viewer))
    lights, exposure = LightSetup(sun=(-90, 45), ambient=0).exposed(relighter, mottle.estimate_frame(scene))
    relit = relighter.seen_from(lights, camera, exposure=exposure)
    until(lambda: shows(viewer, client, relit))
    assert not shows(viewer, client, scene)

    client.set("Show", "Albedo")
    until(lambda: shows(viewer, client, scene, Style("albedo")))
    client.set("Show", "Colour")
    client.set("Light", "As captured")
    until(lambda: viewer.state.settings.drawn_by_browser)


def test_a_scene_without_materials_has_neither(serve, connect):
    client = connect(serve())
    assert (
        has_text(client, "Median depth")
        and not has_text(client, "Azimuth")
        and not has_text(client, "Albedo")
    )

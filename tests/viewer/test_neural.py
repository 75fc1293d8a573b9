import torch

from tests.scene.test_decoder import neural
from tests.viewer.subjects import subject, until
from tests.viewer.wire import shows
from tests.viewer.yard import tinted


def test_a_neural_scene_is_shown_through_its_decoder_from_the_start(serve, connect):
    scene = neural(subject())
    viewer = serve(scene, mode="auto")
    client = connect(viewer)
    until(lambda: shows(viewer, client, scene))
    assert not shows(viewer, client, scene.plain())


def test_a_selection_is_tinted_in_its_base_colours(serve, connect):
    scene = neural(subject())
    viewer = serve(scene)
    client = connect(viewer)
    client.set("Select", "All")
    until(lambda: shows(viewer, client, tinted(scene.plain(), torch.ones(len(scene)))))

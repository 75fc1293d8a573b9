import pytest

from mottle import InputError, TrainSettings, read_capture
from mottle.training.combinations import refuse_unsupported
from mottle.training.kinds import kind_of


@pytest.mark.parametrize(
    ("settings", "ranks", "cameras", "words"),
    [
        ({"optimizer": "lm"}, 2, slice(None), "lm runs on one device"),
        ({"surface": True}, 2, slice(None), "--surface trains on one device"),
        ({"surface": True, "surfels": True}, 1, slice(None), "static ones only"),
        ({"blocks": 4}, 2, slice(None), "--gpus or --blocks"),
        ({"batch": 2}, 1, slice(12), "one moving camera"),
    ],
)
def test_what_does_not_go_together_is_named(tiny_rig, settings, ranks, cameras, words):
    capture = read_capture(tiny_rig)
    kind = kind_of(capture, [view.camera for view in capture.views[cameras]], "auto", TrainSettings())
    with pytest.raises(InputError, match=words):
        refuse_unsupported(capture, TrainSettings(**settings), ranks, one_camera=kind.one_camera)


def test_blocks_take_no_batches():
    with pytest.raises(InputError, match="--batch or --blocks"):
        TrainSettings(blocks=2, batch=2).check()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"surface": True, "optimizer": "lm"}, "--surface trains with Adam only"),
        ({"depths": "maps", "blocks": 2}, "--depths needs the whole scene"),
        ({"surfels": True}, "Add --surface"),
        ({"depth_kind": "inverse"}, "Add --depths"),
        ({"depths": "maps", "depth_weight": -1.0}, "from 0 up"),
    ],
)
def test_settings_of_surfaces_are_checked(settings, words):
    with pytest.raises(InputError, match=words):
        TrainSettings(**settings).check()

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from mottle import InputError, TrainSettings


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"optimizer": "lm", "blocks": 2}, "needs the whole scene"),
        ({"surfels": True}, "Add --surface"),
        ({"depth_kind": "inverse"}, "Add --depths"),
        ({"depths": "maps", "depth_weight": -1.0}, "from 0 up"),
    ],
)
def test_settings_of_surfaces_are_checked(settings, words):
    with pytest.raises(InputError, match=words):
        TrainSettings(**settings).check()


def test_numbers_of_other_types_become_plain_ones():
    settings = TrainSettings(steps=np.int64(5), seed=3.0, lm_memory=np.float32(0.5), depths=Path("maps"))
    assert (
        json.dumps([settings.steps, settings.seed, settings.lm_memory, settings.depths])
        == '[5, 3, 0.5, "maps"]'
    )


@pytest.mark.parametrize(
    "given",
    [
        {"steps": 5.5},
        {"steps": "5"},
        {"steps": True},
        {"seed": None},
        {"surface": "no"},
        {"preset": 1},
        {"learning_rates": 0.1},
        {"learning_rates": {"mean": 1}},
        {"loss_weights": {"ssim": "much"}},
    ],
)
def test_a_value_of_the_wrong_kind_is_refused_at_once(given):
    with pytest.raises(InputError, match=next(iter(given))):
        TrainSettings(**given)


def test_learning_rates_and_loss_weights_come_back_from_json():
    settings = TrainSettings(learning_rates={"means": 1e-4}, loss_weights={"ssim": 0})
    assert TrainSettings(**json.loads(json.dumps(asdict(settings)))) == settings != TrainSettings()
    with pytest.raises(InputError, match="from 0 to 1"):
        TrainSettings(loss_weights={"ssim": 2}).check()

"""`train --config`, and the settings that come in groups."""

import json
import shutil
from pathlib import Path

import pytest

CAPTURE = Path(__file__).with_name("release-0.1.0") / "still" / "capture"
TOML = """
steps = 3
max-gaussians = 40
background = "white"
holdout = 2
device = "cpu"

[learning_rates]
means = 1e-3
scales = 1
"""


@pytest.fixture
def train(shell):
    """Returns the settings that the run recorded."""
    shutil.copytree(CAPTURE, "data")

    def train(out, flags):
        status, _, error = shell(f"train data --out {out} {flags}")
        assert status == 0, error
        return json.loads(Path(out, "run.json").read_text())["settings"]

    return train


def chosen(group):
    return {name: value for name, value in group.items() if value is not None}


def test_flags_win_over_the_file_even_at_their_defaults(train):
    Path("a.toml").write_text(TOML, encoding="utf-8-sig")
    flags = "--background black --holdout None --learning-rates.scales 0.01 --loss-weights.ssim 0.5"
    settings = train("run", f"{flags} --config a.toml")
    assert [settings[name] for name in ("steps", "max_gaussians", "background", "holdout")] == [
        3,
        40,
        "black",
        None,
    ]
    assert chosen(settings["learning_rates"]) == {"means": 1e-3, "scales": 0.01}
    assert chosen(settings["loss_weights"]) == {"ssim": 0.5}


def test_groups_survive_a_resume_and_a_runs_record_repeats_it(train):
    Path("a.json").write_text(json.dumps({"steps": 3.0, "max_gaussians": 40, "loss_weights": {"ssim": 0.1}}))
    first = train("run", "--config a.json --learning-rates.means 0.002 --device cpu")
    assert train("again", "--config run/run.json --device cpu") == first
    assert Path("again/scene.ply").read_bytes() == Path("run/scene.ply").read_bytes()
    resumed = train("run", "--resume --steps 5 --learning_rates.scales 0.01")
    assert chosen(resumed["learning_rates"]) == {"means": 0.002, "scales": 0.01}
    assert resumed["loss_weights"] == first["loss_weights"] and first["loss_weights"]["ssim"] == 0.1


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.toml", "stepz = 3\nout = 'x'", "stepz (did you mean steps?), out"),
        ("a.toml", "[learning_rates]\nmean = 1", "learning_rates.mean (did you mean means?)"),
        ("a.toml", "steps = 2.5", "steps"),
        ("a.toml", "preset = 'slow'", "preset"),
        ("a.toml", "learning_rates = 3", "learning_rates"),
        ("a.toml", "steps = ", "not valid TOML"),
        ("a.json", "{", "not valid JSON"),
        ("a.json", "[1]", "by name"),
        ("absent.toml", None, "Cannot read"),
    ],
)
def test_a_faulty_file_gets_one_message(shell, name, text, words):
    if text is not None:
        Path(name).write_text(text)
    status, out, error = shell(f"train data --out run --config {name}")
    assert (status, out, error.count("\n")) == (2, "", 1) and name in error and words in error, error
    assert not Path("run").exists()

"""The entry point of benchmarks/, and how the headline figures reach their file and the manual."""

import json

import pytest

from benchmarks.__main__ import main
from benchmarks.headline import measure, tables
from benchmarks.headline.figures import Bench
from tests.docs.test_manual import PAGES, text_of


def test_a_subject_lists_its_programs_and_not_its_helpers(capsys):
    main(["headline"])
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    assert names == ["measure", "tables"]


@pytest.mark.parametrize(
    ("arguments", "choice"), [(["nothing"], "headline"), (["headline", "figures"], "tables")]
)
def test_an_unknown_name_gets_the_choices(arguments, choice):
    with pytest.raises(SystemExit, match=f"Choose from .*{choice}"):
        main(arguments)


def test_a_figure_that_fails_loses_no_other(tmp_path, monkeypatch):
    out = tmp_path / "figures.json"
    out.write_text(json.dumps({"skipped": {"commit": "old"}, "failing": {"commit": "old"}}), encoding="utf-8")
    figures = {
        "first": lambda _: {"psnr": 1},
        "failing": lambda _: 1 / 0,
        "skipped": lambda _: {"psnr": 2},
        "last": lambda _: {"saved": "first" in json.loads(out.read_bytes())},
    }
    monkeypatch.setattr(measure, "FIGURES", figures)
    failed = measure.measure(["last", "failing", "first"], Bench(*[tmp_path] * 4), out, {"commit": "new"})
    assert failed == ["failing"]
    assert json.loads(out.read_bytes()) == {
        "first": {"commit": "new", "psnr": 1},
        "failing": {"commit": "old"},
        "skipped": {"commit": "old"},
        "last": {"commit": "new", "saved": True},
    }


def test_figures_of_other_settings_make_no_table(tmp_path):
    file = tmp_path / "figures.json"
    file.write_text(json.dumps({"garden": {"training": "--steps 20"}, "lego": {}}), encoding="utf-8")
    with pytest.raises(SystemExit, match=r"--training.*: garden$"):
        tables.read_figures(file)


def test_the_manuals_tables_are_those_of_the_measured_figures():
    figures, text = tables.read_figures(), "".join(map(text_of, PAGES))
    assert all(text.count(f"<!-- table: {name} -->") <= 1 for name in tables.TABLES)
    assert tables.filled(text, figures) == text, "run python -m benchmarks headline tables"
    figures["garden"]["psnr"] += 0.1
    assert tables.filled(text, figures) != text

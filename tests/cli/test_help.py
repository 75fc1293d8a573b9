"""The help, and what a mistyped command line gets."""

import re
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest

from mottle.cli.main import main
from mottle.cli.options import COMMANDS, Command
from mottle.cli.parsing import parse


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_fits_a_screen(name, capsys):
    main([*name.split(), "--help"])
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith(f"Usage: mottle {name}") and len(lines) <= 24 and max(map(len, lines)) <= 80


@pytest.mark.parametrize("name", COMMANDS)
def test_help_all_has_every_flag_and_each_reaches_its_parameter(name, capsys):
    command = Command.named(name)
    flags = [option for option in command.options if not option.positional]
    main([name, "--help-all"])
    listed = re.findall(r"^  (--[a-z.-]+)", capsys.readouterr().out, re.MULTILINE)
    assert listed == [option.flag for option in flags] != []

    needed = ["x"] * sum(option.positional for option in command.options) + ["--out", "x"] * (
        any(option.required for option in flags)
    )
    for option in flags:
        words = [] if option.kind is bool else option.placeholder.split()
        words = [word.split("|")[-1] if "|" in word else "7" for word in words]
        value = parse([name, *needed, option.flag, *words]).keywords[option.place[0]]
        value = reduce(getattr, option.place[1:], value)
        if option.kind is bool:
            assert value is not option.default
        else:
            values = value if isinstance(value, tuple) else [value]
            assert [str(each).removesuffix(".0") for each in values] == words


def test_the_groups_of_settings_are_kept_out_of_the_short_help(capsys):
    for flag, shown in (("--help", False), ("--help-all", True)):
        main(["train", flag])
        assert ("--learning-rates.means X" in capsys.readouterr().out) == shown


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from mottle.cli.main import main; main([]); print({'torch', 'numpy'} & set(sys.modules))"
    )
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "train" in out and out.endswith("set()\n")


def test_the_version(capsys):
    main(["--version"])
    assert re.fullmatch(r"mottle( \d\S+|, from a folder.*)\n", capsys.readouterr().out)


def test_options_may_come_first_and_be_spelt_in_other_ways():
    call = parse(["export", "--up", "0", "-1", "0", "a", "--max_gaussians=5", "b.ply"])
    assert list(map(str, call.args)) == ["a", "b.ply"]
    assert (call.keywords["up"], call.keywords["max_gaussians"]) == ((0, -1, 0), 5)
    call = parse(["export", "a", "--translate", "-1e3", "-.5", "0", "~/b.ply"])
    assert (call.keywords["translate"], call.args[1]) == ((-1000, -0.5, 0), Path.home() / "b.ply")
    assert parse(["eval", "a", "--json", "b"]).args == (Path("a"), Path("b"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("trian photos", "Did you mean train?"),
        ("--device cpu train", "Begin with one of demo, train"),
        ("train photos run", "required: --out"),
        ("train photos -o run", "required: --out"),
        ("train photos --out run --stepz 3", "Did you mean --steps?"),
        ("train photos --out run --steps 1e3", "--steps: give a whole number, not 1e3"),
        ("train photos --out run --steps", "--steps: expected one argument"),
        ("train photos --out run --preset slow", "use fast or balanced or quality"),
        ("export run", "required: OUT"),
        ("export run --out a.ply", "Write mottle export SCENE OUT"),
        ("export run a.ply b.ply", "b.ply is one word too many"),
        ("export run a.ply --up 0 -1", "--up: expected 3 arguments"),
        ("render --view a b run --out c", "required: SCENE"),
    ],
)
def test_a_mistyped_line_gets_one_message(line, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    out, err = capsys.readouterr()
    assert words in err and (out, err.count("\n")) == ("", 1)

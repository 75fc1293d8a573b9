"""The README and docs/ hold to the product: their commands parse, and what they name exists."""

import re
import shlex
from pathlib import Path

import pytest

from benchmarks.__main__ import catalogue
from mottle.cli.options import COMMANDS, Command
from mottle.cli.parsing import parse
from tests.docs.reference import PAGE, reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
BENCHMARKS = catalogue()
OTHER_PROJECTS = {"examples/simple_trainer.py"}  # gsplat's
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(page):
    return page.read_text(encoding="utf-8")


def shell_lines(page):
    blocks = [body for language, body in BLOCK.findall(text_of(page)) if language in ("", "sh", "bash")]
    return "\n".join(blocks).replace("\\\n", " ").splitlines()


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", BLOCK.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_command_reference_is_up_to_date():
    assert text_of(PAGE) == reference(), "run python -m tests.docs.reference"


@each_page
def test_commands_in_blocks_parse(page):
    for line in shell_lines(page):
        if match := re.search(r"(?:^|^\w+=\S+ |-m |&& )mottle (.*?)(?: &&.*)?$", line):
            assert callable(parse(shlex.split(match[1].replace(" FLAGS", ""), comments=True)))


@each_page
def test_commands_in_prose_have_their_flags(page):
    for name, rest in re.findall(r"`mottle ([a-z]+)([^`]*)`", BLOCK.sub("", text_of(page))):
        assert name in COMMANDS
        known = {"--help", "--help-all", *(option.flag for option in Command.named(name).options)}
        assert set(re.findall(r"--[a-z-]+(?:\.[a-z-]+)?", rest)) <= known, f"mottle {name}{rest}"


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", text_of(page))):
        file = page.parent / target if target else page
        assert file.exists(), target
        assert not anchor or anchor in anchors_of(file), f"{target}#{anchor}"


@each_page
def test_named_files_exist(page):
    named = r"(?<![\w/.-])(?:benchmarks|docs|examples|mottle|scripts|tests|\.ci)/[\w/.*-]*[\w*]"
    for name in set(re.findall(named, text_of(page))) - OTHER_PROJECTS:
        assert any(ROOT.glob(name)), name
    for module in re.findall(r"-m (tests\.[\w.]+)", text_of(page)):
        assert ROOT.joinpath(*module.split(".")).with_suffix(".py").is_file()
    for subject, name in re.findall(r"-m\s+benchmarks\s+([a-z]\w*)\s+(\w+)", text_of(page)):
        assert name in BENCHMARKS[subject]


def test_every_page_is_linked_from_another():
    for page in PAGES[1:]:
        link = re.compile(rf"[(/]{re.escape(page.name)}[)#]")
        assert any(link.search(text_of(other)) for other in PAGES if other != page), page.name

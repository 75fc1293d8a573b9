"""Writes docs/reference/commands.md from the commands themselves: python -m tests.docs.reference"""

import re
from pathlib import Path

from mottle.cli.options import COMMANDS, Command

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "commands.md"
TOPICS = {
    "train": "[Training](training.md), [Captures](captures.md), [Runs](runs.md), [Combinations](combinations.md)",
    "view": "[The viewer](viewer.md)",
    "export": "[Scene formats](formats.md), [Editing](editing.md)",
    "compress": "[Compression](compression.md)",
    "render": "[Pictures and video](rendering-video.md)",
    "mesh": "[Meshes](meshes.md)",
    "relight": "[Relighting](relighting.md)",
    "eval": "[Scores](training.md#scores)",
    "info": "[Captures](captures.md)",
    "poses": "[Poses](poses.md)",
    "image": "[Pictures as Gaussians](images.md)",
}
OPENING = """\
<!-- Written by `python -m tests.docs.reference`. Edit the docstrings in mottle/cli and the settings, not this. -->
# Commands

{index}

`mottle COMMAND --help` shows a command's common options, and `--help-all` every one.
`mottle --version` prints the version, and `python -m mottle` is the same program.
Results go to standard output, and progress and warnings to standard error.
With `--json`, standard output has one object and nothing else.
No command replaces a file without `--overwrite`, and [some files](files.md) not even with it.

| Exit status | Meaning |
|---|---|
| 0 | done |
| 1 | `doctor` found a problem |
| 2 | a mistake in the command or its files, or an unfit device; one message gives the cause and the remedy |
| 129, 130, 143 | stopped by SIGHUP, Ctrl-C or SIGTERM; `train` saves first |
| 141 | the reader of the output left, as `head` does; `train` stops and saves, and the others finish their files |
"""


def reference():
    index = " · ".join(f"[{name}](#{name})" for name in COMMANDS)
    return "\n".join([OPENING.format(index=index), *(_section(Command.named(name)) for name in COMMANDS)])


def _section(command):
    topics = f" See {TOPICS[command.name]}." if command.name in TOPICS else ""
    parts = [f"## {command.name}", f"`{command.usage}`", _prose(command.about) + topics]
    parts += [_table("Option", command.common), *[_table("Less common", command.rare)] * bool(command.rare)]
    return "\n\n".join(parts) + "\n"


def _table(title, options):
    rows = [(f"`{each.usage}`", each.shown_default, _prose(each.text)) for each in options]
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows]
    return "\n".join(
        [f"| {title} | Default | Meaning |", "|---|---|---|", *(f"| {line} |" for line in lines)]
    )


def _prose(text):
    """With flags as code."""
    return re.sub(r"(`[^`]*`)|(--[a-z-]+(?: (?:lm|cpu)\b)?)", lambda match: match[1] or f"`{match[2]}`", text)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")

"""Usage: python -m benchmarks SUBJECT NAME [its arguments, or --help]

Run it in a clone's root, with the extra `bench` installed."""

import ast
import runpy
import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def summary(file: Path) -> str:
    """The first line of its docstring. The file is not imported, since it may need a package that is absent."""
    return (ast.get_docstring(ast.parse(file.read_text(encoding="utf-8"))) or "").partition("\n")[0]


def catalogue() -> dict[str, dict[str, Path]]:
    """The modules that are programs, by subject and name."""
    found: dict[str, dict[str, Path]] = {}
    for file in sorted(FOLDER.glob("*/*.py")):
        if file.parent.name != "common" and 'if __name__ == "__main__":' in file.read_text(encoding="utf-8"):
            found.setdefault(file.parent.name, {})[file.stem] = file
    return found


def listing(subjects: dict[str, dict[str, Path]]) -> str:
    lines = [__doc__]
    for subject, programs in subjects.items():
        lines.append(f"\n{subject}: {summary(FOLDER / subject / '__init__.py')}")
        lines += [f"  {name:<19}{summary(file)}" for name, file in programs.items()]
    return "\n".join(lines)


def main(arguments: list[str]) -> None:
    subjects = catalogue()
    words = [word for word in arguments[:2] if word not in ("-h", "--help")]
    if words and words[0] not in subjects:
        raise SystemExit(f"There is no subject {words[0]!r}. Choose from {', '.join(subjects)}.")
    if len(words) < 2:
        print(listing({subject: subjects[subject] for subject in words or subjects}))
        return
    subject, name = words
    if name not in subjects[subject]:
        raise SystemExit(f"{subject} has no benchmark {name!r}. Choose from {', '.join(subjects[subject])}.")
    sys.argv[1:] = arguments[2:]
    runpy.run_module(f"benchmarks.{subject}.{name}", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main(sys.argv[1:])

"""The figures of the README and of docs/internals/performance.md."""

from pathlib import Path

FILE = Path(__file__).with_name("figures.json")

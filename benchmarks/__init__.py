"""Measurements of Mottle's speed, memory and quality. `python -m benchmarks` lists them."""

from pathlib import Path

ROOT = Path(__file__).parents[1]

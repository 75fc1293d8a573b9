"""The demo capture: a toy island, drawn by a small ray tracer that shares nothing with the rasterizer."""

from mottle.datasets.demo.filming import write_moving_demo_capture
from mottle.datasets.demo.writing import Flaws, write_demo_capture

__all__ = ["Flaws", "write_demo_capture", "write_moving_demo_capture"]

"""The shipped kernels in float64, for tests of identities that float32 would blur."""

import re
from dataclasses import dataclass

from mottle.gpu.source import Source
from tests.emulator.launcher import EmulatedLauncher

_PRIMITIVES = """
inline double wide_exp2(double x) { return exp2(x); }
inline double wide_reciprocal(double x) { return 1 / x; }
inline double wide_product(double a, double b) { return a * b; }
inline double wide_if_both_at_least(double a, double least_a, double b, double least_b, double value) {
  return a >= least_a && b >= least_b ? value : 0;
}
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline void atomic_add4(double* to, double a, double b, double c, double d) {
  to[0] += a, to[1] += b, to[2] += c, to[3] += d;
}
"""
_WIDENINGS = (
    (r"\bfloat\b", "double"),
    (r"\b(\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+)f\b", r"\1"),
    (r"\b(exp|log2|r?sqrt|fma|fmin|fmax|fabs|hypot|ceil|floor|sin|cos)f\(", r"\1("),
    (r"\bfast_(exp2|reciprocal)\(", r"wide_\1("),
    (r"\bif_both_at_least\(", "wide_if_both_at_least("),
    (r"\b__fmul_rn\(", "wide_product("),
)


@dataclass(frozen=True)
class _WideSource(Source):
    def text(self):
        text = super().text()
        for pattern, replacement in _WIDENINGS:
            text = re.sub(pattern, replacement, text)
        return _PRIMITIVES + text


class DoubleLauncher(EmulatedLauncher):
    """For float64 tensors. Depths are still sorted as float32."""

    def launch(self, kernel, grid, *arguments):
        kernel = kernel._replace(source=_WideSource(kernel.source.path, kernel.source.settings))
        super().launch(kernel, grid, *arguments)

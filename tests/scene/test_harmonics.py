import math

import numpy as np
import pytest
import torch
from scipy import special

from mottle.scene.harmonics import basis, colors_toward, sh_from_colors

DIRECTIONS = torch.nn.functional.normalize(
    torch.randn(50, 3, generator=torch.Generator().manual_seed(0)).double()
)


@pytest.mark.parametrize("degree", range(4))
def test_the_basis_is_the_real_harmonics_with_the_condon_shortley_phase(degree):
    x, y, z = DIRECTIONS.numpy().T
    for order in range(-degree, degree + 1):
        m = abs(order)
        norm = math.sqrt(
            (2 * degree + 1) / (4 * math.pi) * math.factorial(degree - m) / math.factorial(degree + m)
        )
        around = 1 if m == 0 else math.sqrt(2) * (np.cos if order > 0 else np.sin)(m * np.arctan2(y, x))
        expected = norm * special.lpmv(m, degree, z) * around
        np.testing.assert_allclose(basis(DIRECTIONS, 3)[:, degree**2 + degree + order], expected, atol=1e-12)


def test_a_plain_colour_looks_the_same_from_every_side():
    colors = DIRECTIONS.abs()
    torch.testing.assert_close(colors_toward(sh_from_colors(colors, 3), DIRECTIONS), colors)

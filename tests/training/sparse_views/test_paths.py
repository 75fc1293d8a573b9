import pytest
import torch

from mottle.training.features.sparse_views.paths import MOST_PLANES, path_costs


@pytest.mark.parametrize("shape", [(5, 7, 33), (3, 2, MOST_PLANES), (1, 4, 3)])
def test_the_kernel_sums_the_same_paths(cuda_engine, shape):
    generator = torch.Generator().manual_seed(0)
    costs, colors = (0.3 * torch.rand(size, generator=generator) for size in (shape, (*shape[:2], 3)))
    launcher = cuda_engine.launcher
    found = path_costs(costs.to(launcher.device), colors.to(launcher.device), launcher)
    torch.testing.assert_close(found.cpu(), path_costs(costs, colors, None))

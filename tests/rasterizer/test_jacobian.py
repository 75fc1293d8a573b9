"""J p, J^T u and diag(J^T W J) against the dense Jacobian of the reference, and each other."""

import pytest
import torch

from mottle.rasterizer.stages import Columns
from tests.jacobians import (
    BACKGROUND,
    CAMERAS,
    dense_jacobian,
    double_jacobian,
    flat,
    jacobian_on,
    shaped,
    small_scene,
    view_of,
)


class Products:
    """A back end's products on one view, from and to flat float64 vectors."""

    def __init__(self, jacobian, scene, view, shapes=True):
        self.jacobian, self.columns, self.shapes = jacobian, Columns.of(scene), shapes
        camera, like = CAMERAS[view], scene.means
        self.arguments = view_of(camera, like), like.new_tensor(BACKGROUND), camera.width, camera.height
        self.sight = jacobian.draw(self.columns, *self.arguments)
        generator = torch.Generator().manual_seed(0)
        self.p = torch.randn(len(flat(self.columns)), generator=generator, dtype=torch.float64)
        self.u = torch.randn(3 * camera.width * camera.height, generator=generator, dtype=torch.float64)

    def image(self, values):
        image = self.jacobian.blank(self.sight)
        self.jacobian.pixels(self.sight, image).copy_(values.view(self.sight.height, self.sight.width, 3))
        return image

    def push(self, p, weights=None):
        weights = self.image(torch.ones_like(self.u) if weights is None else weights)
        image = self.jacobian.push(self.columns, self.sight, shaped(p, self.columns), weights, self.shapes)
        return flat([self.jacobian.pixels(self.sight, image)])

    def pull(self, u):
        return self._added(self.jacobian.pull, u)

    def diagonal(self, weights):
        return self._added(self.jacobian.add_diagonal, weights)

    def _added(self, stage, values):
        """Twice into the same sums, which must then hold both."""
        sums = Columns(*map(torch.zeros_like, self.columns))
        for _ in range(2):
            self.returned = stage(self.columns, self.sight, self.image(values), sums, self.shapes)
        return flat(sums) / 2


def assert_close(found, wanted, tolerance):
    assert wanted.abs().max() > 0
    torch.testing.assert_close(found, wanted, rtol=tolerance, atol=tolerance * float(wanted.abs().mean()))


@pytest.fixture(scope="module", params=range(len(CAMERAS)))
def doubles(request):
    return Products(double_jacobian(), small_scene().to(torch.float64), request.param), request.param


def test_in_float64_the_two_products_are_adjoint(doubles):
    products, _ = doubles
    assert_close(products.u @ products.push(products.p), products.pull(products.u) @ products.p, 1e-10)


def test_in_float64_the_tangent_equals_central_differences(doubles):
    products, _ = doubles

    def picture(length):
        moved = shaped(flat(products.columns) + length * products.p, products.columns)
        return products.jacobian.draw(moved, *products.arguments).picture.flatten()

    assert_close(products.push(products.p), (picture(1e-7) - picture(-1e-7)) / 2e-7, 1e-6)


def test_in_float64_the_diagonal_equals_the_dense_jacobians(doubles):
    products, view = doubles
    weights = products.u.square()
    assert_close(products.diagonal(weights), weights @ dense_jacobian(view).square(), 1e-9)


@pytest.mark.parametrize("shapes", [True, False])
@pytest.mark.parametrize("view", range(len(CAMERAS)))
def test_every_back_end_matches_the_dense_jacobian(engine, view, shapes):
    check_against_dense(Products(jacobian_on(engine), small_scene().to(engine.device), view, shapes), view, 3)


@pytest.mark.parametrize("degree", [0, 2])
def test_lower_degrees_match_too(engine, degree):
    if engine.launcher and engine.device.type == "cpu" and degree != 2:
        pytest.skip("each degree is compiled apart, and 2 has the rows that are not aligned")
    check_against_dense(Products(jacobian_on(engine), small_scene(degree).to(engine.device), 0), 0, degree)


def check_against_dense(products, view, degree):
    dense, weights = dense_jacobian(view, degree).clone(), products.u.square()
    if not products.shapes:
        dense[:, : -products.columns.sh.numel()] = 0
    assert_close(products.push(products.p, weights), weights * (dense @ products.p), 5e-4)
    assert_close(products.pull(products.u), products.u @ dense, 5e-4)
    assert_close(products.diagonal(weights), weights @ dense.square(), 5e-4)


def test_tiles_that_are_left_out_add_nothing(engine):
    products = Products(jacobian_on(engine), small_scene().to(engine.device), 0)
    products.sight = products.jacobian.only_tiles(products.sight, torch.tensor([[False, True]]))
    kept = (torch.arange(CAMERAS[0].width) >= 16).repeat_interleave(3).repeat(CAMERAS[0].height)
    dense = dense_jacobian(0) * kept[:, None]
    assert_close(products.push(products.p), dense @ products.p, 5e-4)
    assert_close(products.pull(products.u), products.u @ dense, 5e-4)
    assert_close(products.diagonal(torch.ones_like(products.u)), dense.square().sum(dim=0), 5e-4)
    by_opacity = shaped(dense.square().sum(dim=0), products.columns).opacities
    assert torch.equal(products.returned, by_opacity > 0) and 0 < products.returned.sum() < 19

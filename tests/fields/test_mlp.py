import pytest
import torch

from mottle import fields
from mottle.fields import mlp
from tests.fields.comparing import assert_like_reference, results_of, uniform

SHAPES = {
    "colour": ((32, 3), {"bias": False}),
    "odd": ((5, 35), {"width": 32, "hidden_layers": 1}),
    "sine": ((2, 1), {"width": 48, "activation": "sine"}),
    "wide": ((19, 6), {"width": 112, "hidden_layers": 2}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_network_equals_its_reference(device, shape, monkeypatch):
    monkeypatch.setattr(mlp, "_MOST_BLOCKS", 1)  # so that a block takes several turns
    torch.manual_seed(0)
    sizes, options = SHAPES[shape]
    network = fields.Mlp(*sizes, **options)
    assert network.shape.summed == (shape != "wide")
    for _, bias in network.layers() if network.shape.bias else []:
        bias.data.uniform_(-0.1, 0.1)
    inputs = 2 * uniform(3000 if device.type == "cuda" else 75, sizes[0]) - 1
    if (
        device.type == "cuda" and not network.shape.sine
    ):  # in TF32, ReLU might take the other side of its kink
        values = inputs
        for layer in network.layers()[:-1]:
            values = torch.nn.functional.linear(values, *layer)
            clear = values.abs().amin(dim=1) > 2e-3
            inputs, values = inputs[clear], values[clear].relu()
    rounds = device.type == "cuda"
    assert_like_reference(network, inputs, device, (2e-2 if network.shape.sine else 3e-3) if rounds else 2e-5)


def test_a_network_that_is_set_by_hand_gives_the_absolute_value(device):
    network = fields.Mlp(5, 35, width=32, hidden_layers=1).to(device)
    (first, _), (second, bias) = network.layers()
    network.weights.data.zero_()
    first.data[30, 4], first.data[31, 4], second.data[34, 30:], bias.data[34] = 1, -1, 1, 10
    inputs = torch.zeros(3, 5, device=device)
    inputs[:, 4] = torch.tensor([-2, 0.5, 3])
    assert network(inputs)[:, 34].tolist() == [12, 10.5, 13]
    assert [each.shape for each in results_of(network, inputs[:0])] == [
        (0, 35),
        (0, 5),
        network.weights.shape,
    ]


def test_tiny_gradients_survive(device):
    network, inputs = fields.Mlp(32, 3, bias=False).to(device), uniform(20, 32).to(device)
    usual, tiny = (
        torch.autograd.grad(size * network(inputs).sum(), network.weights)[0] for size in (1, 2**-60)
    )
    assert usual.any() and torch.allclose(2**60 * tiny, usual)


def test_the_reference_has_second_derivatives():
    grid = fields.HashGrid(levels=2, features=2, coarsest=2, finest=4)
    field = torch.nn.Sequential(grid, fields.Mlp(4, 1, width=16, activation="sine")).double()
    grid.table.data.uniform_(-0.1, 0.1)
    assert torch.autograd.gradgradcheck(field, uniform(3, 3).double().requires_grad_())


def test_a_precise_network_keeps_to_the_side_of_the_kink_that_float32_takes(device):
    network = fields.Mlp(2, 1, width=16, hidden_layers=1, bias=False, precise=True).to(device)
    (first, _), (last, _) = network.layers()
    network.weights.data.zero_()
    first.data[0], last.data[0, 0] = torch.tensor([1 + 2**-14, -1]), 2**14
    inputs = torch.tensor([[1, 1], [1 + 2**-13, 1], [1, 1 + 2**-13]], device=device).requires_grad_()
    outputs = network(inputs)[:, 0]
    assert outputs.tolist() == pytest.approx([1, 3, 0], abs=1e-3)
    assert torch.autograd.grad(outputs.sum(), inputs)[0][:, 1].tolist() == [-(2**14), -(2**14), 0]

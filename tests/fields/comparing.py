"""Holds a module in float32 against its own reference."""

from copy import deepcopy

import torch


def uniform(*shape, seed=0):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed))


def randomized(module):
    with torch.no_grad():
        for number, parameter in enumerate(module.parameters()):
            parameter.copy_(2 * uniform(*parameter.shape, seed=100 + number) - 1)
    return module


def results_of(module, inputs):
    """The outputs, and the gradients of the inputs and of every parameter."""
    inputs = inputs.clone().requires_grad_()
    outputs = module(inputs)
    given = (uniform(*outputs.shape, seed=1) - 0.3).to(outputs)
    return [outputs.detach(), *torch.autograd.grad(outputs, [inputs, *module.parameters()], given)]


def assert_close(found, expected, tolerance):
    """Relative to the largest expected value."""
    assert found.shape == expected.shape and expected.abs().max() > 0
    assert (found.cpu() - expected).abs().max() <= tolerance * expected.abs().max()


def assert_like_reference(module, inputs, device, tolerance=2e-5):
    expected = results_of(deepcopy(module).double(), inputs.double())
    for pair in zip(results_of(module.to(device), inputs.to(device)), expected, strict=True):
        assert_close(*pair, tolerance)

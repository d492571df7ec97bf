"""Holding a gradient to central differences."""

import pytest
import torch


def assert_gradient(function, point, rng):
    """Along a random direction, for a random real function of the result."""
    point = torch.tensor(point, requires_grad=True)
    result = function(point)
    weights = torch.from_numpy(rng.standard_normal((*result.shape, 2)) @ [1, 1j])
    direction = torch.from_numpy(rng.standard_normal((*point.shape, 2)) @ [1, 1j * point.is_complex()])
    direction = 1e-5 * point.detach() * (direction if point.is_complex() else direction.real)

    def value(result):
        return (torch.as_tensor(result) + weights).abs().square().sum()

    value(result).backward()
    difference = (value(function(point.detach() + direction)) - value(function(point.detach() - direction))) / 2
    assert (point.grad.conj() * direction).real.sum().item() == pytest.approx(difference.item(), rel=1e-5)

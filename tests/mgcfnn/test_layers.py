"""Both forms of each layer, against SciPy's convolutions."""

import numpy as np
import pytest
import torch
from samples import distance, fields
from scipy.signal import convolve2d, correlate2d

from neuralhelm.linalg.convolution import mix_channels
from neuralhelm.mgcfnn.layers import ConvolutionLayer, FourierLayer, Transfer, as_complex

pytestmark = pytest.mark.usefixtures("either_form", "several_threads")


def randomised(layer, rng):
    for parameter in layer.requires_grad_(False).parameters():
        parameter.copy_(torch.from_numpy(rng.standard_normal(parameter.shape)))
    return layer


def over_channels(operation, kernel, state):
    return np.array([[sum(map(operation, field, row)) for row in kernel.numpy(force=True)] for field in state.numpy()])


@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (10, 32), (19, 75)])
@pytest.mark.parametrize(
    "build", [lambda: ConvolutionLayer(3), lambda: ConvolutionLayer(2), lambda: FourierLayer(3, 7)]
)
def test_layer_is_a_gated_convolution_without_wrapping(rng, build, shape):
    layer = randomised(build(), rng)
    gate, state = fields(rng, len(layer.skip), *shape), fields(rng, 2, len(layer.skip), *shape)
    expected = over_channels(lambda x, k: convolve2d(x, k, "same"), layer.in_space(), gate * state)
    expected += over_channels(np.multiply, as_complex(layer.skip), state)
    assert distance(layer(gate)(state), expected) < 1e-5


@pytest.mark.parametrize("shape", [(3, 3), (9, 71)])
def test_transfers(rng, shape):
    transfer = randomised(Transfer(3), rng)
    restrict, add_prolonged = transfer()
    fine = fields(rng, 2, 3, *shape)
    coarse = restrict(fine)
    expected = over_channels(lambda x, k: correlate2d(x, k.conj(), "valid"), as_complex(transfer.restrict), fine)
    assert distance(coarse, expected[..., ::2, ::2]) < 1e-5
    stuffed = torch.zeros_like(fine)
    stuffed[..., 1::2, 1::2] = coarse
    expected = over_channels(lambda x, k: convolve2d(x, k, "same"), as_complex(transfer.prolong), stuffed)
    assert distance(add_prolonged(coarse, fine), fine.numpy() + expected) < 1e-5


@pytest.mark.parametrize("count", [1, 2])
def test_gradients_of_mixing(rng, count):
    inputs = fields(rng, 3, 3, 5, 7).requires_grad_(), fields(rng, count, 3, 5, 7).requires_grad_()
    weights = fields(rng, count, 3, 5, 7)
    ours = torch.autograd.grad(mix_channels(*inputs), inputs, weights)
    for found, expected in zip(
        ours, torch.autograd.grad(torch.einsum("ocyx,kcyx->koyx", *inputs), inputs, weights), strict=True
    ):
        assert distance(found, expected) < 1e-6

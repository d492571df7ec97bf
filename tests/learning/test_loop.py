import itertools

import pytest
import torch

from neuralhelm.learning.loop import train


def test_solves_an_ill_conditioned_regression_despite_bad_steps():
    generator = torch.Generator().manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(8, 8, generator=generator))[0]
    mixing, truth = torch.logspace(0, -2, 8)[:, None] * rotation, torch.randn(3, 8, generator=generator) / 3
    network = torch.nn.Linear(8, 3, bias=False)
    torch.nn.init.zeros_(network.weight)

    def losses():
        for step in itertools.count():
            inputs = torch.randn(64, 8, generator=generator) @ mixing
            yield (network(inputs) - inputs @ truth.T).square().mean() * (torch.nan if step % 50 == 7 else 1)

    assert len(train(network, losses(), learning_rate=1e-2, max_steps=800)) == 800
    assert (network.weight - truth).abs().max() < 0.02


@pytest.mark.parametrize("limits", [{}, {"max_time": -1}, {"max_time": float("nan")}, {"max_steps": -5}])
def test_needs_a_sound_limit(limits):
    with pytest.raises(ValueError, match="max_"):
        train(torch.nn.Linear(1, 1), iter([]), learning_rate=1e-3, **limits)

import itertools

import pytest
import torch

from neuralhelm.learning.checkpoint import Checkpoint
from neuralhelm.learning.loop import train


def test_solves_an_ill_conditioned_regression_despite_bad_steps():
    generator = torch.Generator().manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(8, 8, generator=generator))[0]
    mixing, truth = torch.logspace(0, -2, 8)[:, None] * rotation, torch.randn(3, 8, generator=generator) / 3
    network = torch.nn.Linear(8, 3, bias=False)
    torch.nn.init.zeros_(network.weight)

    def losses(first_step):
        for step in itertools.count(first_step):
            inputs = torch.randn(64, 8, generator=generator) @ mixing
            yield (network(inputs) - inputs @ truth.T).square().mean() * (torch.nan if step % 50 == 7 else 1)

    assert len(train(network, losses, learning_rate=1e-2, max_steps=800)) == 800
    assert (network.weight - truth).abs().max() < 0.02


@pytest.mark.parametrize("limits", [{}, {"max_time": -1}, {"max_time": float("nan")}, {"max_steps": -5}])
def test_needs_a_sound_limit(limits):
    with pytest.raises(ValueError, match="max_"):
        train(torch.nn.Linear(1, 1), lambda step: iter([]), learning_rate=1e-3, **limits)


@pytest.mark.parametrize("stop", [0, 5, 33])
def test_resuming_gives_the_same_weights_as_never_stopping(tmp_path, stop):
    def run(checkpoint=None, failing_step=None):
        network = torch.nn.Conv2d(40, 3, 5)
        for parameter in network.parameters():
            torch.nn.init.zeros_(parameter)

        def losses(first_step):
            for step in itertools.count(first_step):
                if step == failing_step:
                    raise KeyboardInterrupt
                inputs = torch.randn(4, 40, 5, 5, generator=torch.Generator().manual_seed(step))
                yield (network(inputs) - inputs[:, :3, :1, :1]).square().mean() * (torch.nan if step == 2 else 1)

        return train(network, losses, learning_rate=1e-2, max_steps=60, checkpoint=checkpoint), network.weight

    checkpoint = Checkpoint(tmp_path / "checkpoint", "a test")
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint, stop)
    (resumed_losses, resumed), (losses, weight) = run(checkpoint), run()
    assert weight.any()
    assert torch.allclose(resumed, weight, atol=1e-5)
    assert resumed_losses == pytest.approx(losses, rel=1e-4, nan_ok=True)

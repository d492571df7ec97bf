import itertools

import pytest
import torch

from neuralhelm.learning.checkpoint import Checkpoint
from neuralhelm.learning.loop import TrainingError, train
from neuralhelm.learning.weights import WeightFile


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


def descend(checkpoint, rate, max_steps=30, last_step=None, cliff=-torch.inf):
    """Lower one weight from zero. Its loss is NaN below `cliff`."""
    network = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(network.weight)

    def losses(first_step):
        for _ in range(first_step, last_step or max_steps):
            yield network.weight.sum() * (1 if network.weight > cliff else torch.nan)

    return train(network, losses, learning_rate=rate, max_steps=max_steps, checkpoint=checkpoint)


def test_a_new_rate_goes_on_from_a_sound_checkpoint(tmp_path):
    checkpoint = Checkpoint(tmp_path / "checkpoint", "a test")
    begun, resumed = descend(checkpoint, 1.0, last_step=10), descend(checkpoint, 0.01)
    assert resumed[:10] == begun
    assert resumed[15] - resumed[14] == pytest.approx(-0.01 * 1.3 * (1 - 14 / 30), rel=0.1)


def test_a_new_rate_starts_a_finished_run_again(tmp_path):
    checkpoint = Checkpoint(tmp_path / "checkpoint", "a test")
    descend(checkpoint, 1.0)
    assert descend(checkpoint, 0.01) == descend(None, 0.01)


def test_a_checkpoint_that_gives_no_finite_loss_is_not_resumed_for_ever(tmp_path):
    checkpoint = Checkpoint(tmp_path / "checkpoint", "a test")
    descend(checkpoint, 1000.0, last_step=1, cliff=-1)
    with pytest.raises(TrainingError, match="Lower the learning rate"):
        descend(checkpoint, 1000.0, cliff=-1)
    assert descend(checkpoint, 0.01, cliff=-1) == descend(None, 0.01)


def test_a_run_of_unknown_rate_is_never_said_to_have_used_the_new_one(tmp_path):
    checkpoint = Checkpoint(tmp_path / "checkpoint", "a test")
    finished, saved = descend(checkpoint, 1.0), WeightFile.load(checkpoint.path)
    del saved.notes["learning_rate"]
    saved.save(checkpoint.path)
    with pytest.warns(UserWarning, match="finished run whose learning rate is unknown.*delete it"):
        assert descend(checkpoint, 0.01) == finished
    assert descend(checkpoint, 0.01, max_steps=40, last_step=30) == finished
    assert "learning_rate" not in WeightFile.load(checkpoint.path).notes
    assert len(descend(checkpoint, 0.01, max_steps=40)) == 40
    assert WeightFile.load(checkpoint.path).notes["learning_rate"] == "0.01"

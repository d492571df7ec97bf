"""The files in format_1 were written by the first version, and must never be made again."""

import shutil
from pathlib import Path

import pytest
import torch

from neuralhelm import NetworkConfiguration, train_solver
from neuralhelm.learning.weights import WeightFile

SAVED = Path(__file__).with_name("format_1")
TINY = NetworkConfiguration(sweeps=(1,), fourier_levels=1, channels=2, setup_channels=2, modes=3)


def assert_same_weights(path):
    expected = WeightFile.load(SAVED / "weights.safetensors")
    torch.testing.assert_close(WeightFile.load(path).tensors, expected.tensors, rtol=0, atol=0)


def test_weights_of_format_1_fill_their_network(tmp_path):
    train_solver(tmp_path / "copy", weights=SAVED / "weights.safetensors", grid_size=15, max_steps=0)
    assert_same_weights(tmp_path / "copy")


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    def resume(steps):
        checkpoint = shutil.copy(SAVED / "checkpoint.safetensors", tmp_path / "checkpoint")
        return train_solver(tmp_path / "out", architecture=TINY, grid_size=15, max_steps=steps, checkpoint=checkpoint)

    with pytest.warns(UserWarning, match="learning rate is unknown"):
        saved = resume(12)
    assert_same_weights(tmp_path / "out")
    assert (len(saved), saved[0], saved[-1]) == (12, pytest.approx(0.0924928933), pytest.approx(-0.1054247171))
    longer = resume(14)
    assert longer[:12] == saved
    assert max(longer[12:]) < -0.05
    assert WeightFile.load(tmp_path / "checkpoint").tensors["optimiser/0/step"] == 14

import numpy as np
import pytest
import torch
from iterations import count
from samples import helmholtz

from neuralhelm import NeuralHelmholtzPreconditioner, train_solver
from neuralhelm.cli import main
from neuralhelm.forward.methods import load_weights
from neuralhelm.forward.twogrid.curriculum import random_matrix
from neuralhelm.learning.weights import WeightFile


def test_random_matrices_are_solvable(rng):
    for _ in range(25):
        A, shape = random_matrix(rng)
        precond = NeuralHelmholtzPreconditioner().fit(A)
        assert precond.grid_shape_ == shape
        assert count(precond, A) <= 3


def test_training_from_nothing_helps(tmp_path):
    before = torch.get_rng_state()
    residuals = []
    for steps in (0, 250):
        path = tmp_path / f"{steps}.safetensors"
        assert len(train_solver(path, max_steps=steps, max_time=None)) == steps
        precond = NeuralHelmholtzPreconditioner(architecture="two-grid", weights=path, max_iter=4)
        A = helmholtz("sponge", (120, 130), 6.5)
        residuals.append(precond.fit(A).solve_with_info(np.random.default_rng(0).standard_normal(A.shape[0])).residual)
    assert residuals[1] < residuals[0] / 2
    assert torch.equal(torch.get_rng_state(), before)


def test_command_is_repeatable_and_resumes_from_weights(tmp_path):
    first, second, resumed = (str(tmp_path / name) for name in "abc")
    for path in (first, second):
        assert main(["train", "solver", path, "--steps", "14", "--seed", "3", "--quiet"]) == 0
    assert main(["train", "solver", resumed, "--minutes", "0", "--weights", first, "--quiet"]) == 0
    expected = WeightFile.load(first).tensors
    assert expected["filter_head.weight"].any()
    for path in (second, resumed):
        assert all(torch.equal(tensor, expected[name]) for name, tensor in WeightFile.load(path).tensors.items())


def test_command_refuses_a_bad_output_before_training(tmp_path, capsys):
    assert main(["train", "solver", str(tmp_path / "missing" / "weights")]) == 1
    assert "folder" in capsys.readouterr().err


def test_weights_of_another_network_are_refused(tmp_path):
    tensors, path = dict(load_weights(None).tensors), tmp_path / "weights"
    WeightFile("other", tensors, {}).save(path)
    with pytest.raises(ValueError, match="for 'other'"):
        NeuralHelmholtzPreconditioner(weights=path).fit(helmholtz())
    WeightFile("two-grid", tensors | {"mix.weight": torch.ones(3)}, {}).save(path)
    with pytest.raises(ValueError, match="do not fit"):
        NeuralHelmholtzPreconditioner(weights=path).fit(helmholtz())

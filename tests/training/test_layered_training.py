"""Training the network of the layered solves."""

import numpy as np
import pytest
import torch
from hard_volumes import sediments
from samples import noise, residual
from user_volumes import assemble
from volume_methods import only

from neuralhelm import NeuralHelmholtzPreconditioner, train_solver
from neuralhelm.learning.weights import WeightFile
from neuralhelm.solvers.kinds import Kind
from neuralhelm.solvers.networks import shipped_weights


def changed(first, second):
    return {
        name for name, values in first.tensors.items() if not torch.equal(values.float(), second.tensors[name].float())
    }


@pytest.mark.parametrize(("kind", "architecture"), [(Kind.MATERIALS, "layered"), (Kind.CYCLE, "two-grid")])
def test_fine_tuned_weights_are_saved_and_leave_the_shipped_ones_alone(rng, tmp_path, kind, architecture):
    A, b, path = assemble("pml", sediments(20), 6.5), noise(rng, 20**3), tmp_path / "weights"

    def fit(**options):
        return NeuralHelmholtzPreconditioner(architecture=architecture, **options).fit(A)

    with only(kind):
        before, tuned = fit().solve(b), fit(fine_tune_steps=3)
        tuned.save_weights(path)
        assert "fine-tuned" in tuned.reason_
        x = tuned.solve(b)
        assert residual(A, x, b) < 1e-7
        assert not np.array_equal(x, before)
        np.testing.assert_array_equal(fit(weights=path).solve(b), x)
        np.testing.assert_array_equal(fit().solve(b), before)
    assert changed(WeightFile.load(path), shipped_weights("layered")) == set(shipped_weights("layered").tensors)


def test_fine_tuning_improves_an_untrained_network(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("neuralhelm.solvers.methods.FINE_TUNING_RATE", 3e-3)
    A, b, path = assemble("pml", sediments(20), 5), noise(rng, 20**3), tmp_path / "untrained"
    train_solver(path, architecture="layered", max_steps=0)
    with only(Kind.MATERIALS):
        before, after = (
            NeuralHelmholtzPreconditioner(weights=path, fine_tune_steps=steps, max_iter=5).fit(A).solve_with_info(b)
            for steps in (0, 12)
        )
    assert after.residual < before.residual / 2


def test_a_seed_gives_the_same_weights_and_they_solve(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("neuralhelm.training.volumes._LEVEL_NODES", 1500)
    monkeypatch.setattr("neuralhelm.training.volumes._SPONGE_WAVELENGTHS", 0.5)
    paths = [tmp_path / name for name in ("first", "again", "untrained")]
    losses = [train_solver(path, architecture="layered", max_steps=n) for path, n in zip(paths, (2, 2, 0), strict=True)]
    assert losses[0] == losses[1]
    assert [value < 0 for value in losses[0]] == [True, True]
    first, again, untrained = map(WeightFile.load, paths)
    assert (first.architecture, changed(first, again)) == ("layered", set())
    assert {"shift_head.weight", "gate_head.weight"} <= changed(first, untrained)
    A, b = assemble("pml", sediments(20)), noise(rng, 20**3)
    with only(Kind.MATERIALS):
        assert residual(A, NeuralHelmholtzPreconditioner(weights=paths[0]).fit(A).solve(b), b) < 1e-7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"media": [1 + np.eye(8)]}, "leave out media and loss"),
        ({"loss": "solution"}, "leave out media and loss"),
        ({"grid_size": 31}, "'layered' trains on a mix of grids"),
    ],
)
def test_options_for_planes_are_refused(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        train_solver(tmp_path / "weights", architecture="layered", max_steps=1, **options)

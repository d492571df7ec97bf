import signal
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from iterations import count, white_noise
from samples import distance, helmholtz
from scipy.sparse.linalg import spsolve

from neuralhelm import (
    NetworkConfiguration,
    NeuralHelmholtzPreconditioner,
    OutsideTrainingWarning,
    TrainingError,
    datasets,
    train_solver,
)
from neuralhelm.cli import main
from neuralhelm.learning.losses import require_no_worse
from neuralhelm.learning.weights import WeightFile
from neuralhelm.solvers.networks import shipped_weights
from neuralhelm.training.curriculum import random_matrix
from neuralhelm.training.media import Models, random_slowness

SMALL = NetworkConfiguration(sweeps=(1, 2), fourier_levels=1, channels=3, setup_channels=4, modes=7)


def residual_after(iterations, A, **options):
    precond = NeuralHelmholtzPreconditioner(max_iter=iterations, **options).fit(A)
    return precond.solve_with_info(white_noise(A.shape[0])).residual


def same_weights(first, second):
    return first.tensors.keys() == second.tensors.keys() and all(
        torch.equal(tensor.float(), second.tensors[name].float()) for name, tensor in first.tensors.items()
    )


def test_random_matrices_are_solvable(rng):
    for _ in range(25):
        A, shape = random_matrix(rng, random_slowness)
        precond = NeuralHelmholtzPreconditioner(architecture="exact").fit(A)
        assert precond.grid_shape_ == shape
        assert count(precond, A) <= 3


def test_the_cycle_learns_from_nothing(tmp_path):
    before, path, residuals = torch.get_rng_state(), tmp_path / "weights", []
    for steps in (0, 250):
        assert len(train_solver(path, max_steps=steps, max_time=None)) == steps
        residuals.append(residual_after(4, helmholtz("sponge", (120, 130), 6.5), architecture="two-grid", weights=path))
    assert residuals[1] < residuals[0] / 2
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("loss", ["residual", "solution"])
def test_a_network_of_any_size_learns_from_nothing(tmp_path, loss):
    problem, path = datasets.make_paper_problem([[0, 1]], 47), tmp_path / "weights"
    train_solver(
        path, architecture=SMALL, loss=loss, media=[problem.speed], grid_size=47, max_steps=150, learning_rate=2e-2
    )
    precond = NeuralHelmholtzPreconditioner(weights=path).fit(problem.matrix)
    assert (precond.architecture_, precond.network_.configuration) == ("mgcfnn", SMALL)
    x = precond.as_linear_operator() @ problem.source
    if loss == "residual":
        assert distance(problem.matrix @ x, problem.source) < 0.3
    else:
        assert distance(x, spsolve(problem.matrix, problem.source)) < 0.4


def test_supervised_loss_of_the_cycle_is_its_error(tmp_path):
    losses = train_solver(tmp_path / "weights", weights="shipped", loss="solution", max_steps=5)
    assert 1e-4 < np.exp(np.median(losses)) < 0.2


@pytest.mark.parametrize(
    ("architecture", "A", "steps"),
    [("two-grid", helmholtz("pml"), 60), ("mgcnn", helmholtz("nine_point", (63, 63)), 30)],
)
def test_fine_tuning_helps_ends_any_warning_and_leaves_the_shipped_weights_alone(tmp_path, architecture, A, steps):
    def with_shipped_weights():
        with warnings.catch_warnings(action="ignore", category=OutsideTrainingWarning):
            return residual_after(4, A, architecture=architecture)

    before, path = with_shipped_weights(), tmp_path / "tuned"
    NeuralHelmholtzPreconditioner(architecture=architecture, fine_tune_steps=steps).fit(A).save_weights(path)
    assert residual_after(4, A, architecture=architecture, weights=path) < before / 2
    assert count(NeuralHelmholtzPreconditioner(weights=path).fit(A), A) <= 15
    assert with_shipped_weights() == before


def test_users_media_are_cut_or_enlarged(rng):
    ramp = np.arange(1.0, 51)[None].repeat(3, 0)
    slowness = Models(ramp)(rng, (10, 20))
    assert slowness.shape == (10, 20)
    assert np.diff(1 / slowness) == pytest.approx(1)
    with pytest.raises(ValueError, match=r"media\[1\] must be above zero"):
        Models([ramp, -ramp])
    with pytest.raises(ValueError, match="channels"):
        Models(ramp[..., None])


def test_another_resolution_starts_from_the_same_network(tmp_path):
    train_solver(tmp_path / "weights", architecture="mgcnn", weights="shipped", points_per_wavelength=20, max_steps=0)
    A = datasets.make_paper_problem([[0, 1]], 95, points_per_wavelength=20).matrix
    expected = residual_after(2, A, architecture="mgcnn")
    assert residual_after(2, A, weights=tmp_path / "weights") == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize("rate", [0.03, 10])
def test_diverged_training_leaves_the_output_alone(tmp_path, rate):
    (tmp_path / "weights").write_text("good")
    with pytest.raises(TrainingError, match="learning rate"):
        train_solver(
            tmp_path / "weights",
            architecture="mgcnn",
            weights="shipped",
            grid_size=47,
            max_steps=25,
            learning_rate=rate,
        )
    assert (tmp_path / "weights").read_text() == "good"


def test_a_lower_rate_mends_a_run_that_did_harm(tmp_path):
    tiny = Path(__file__).parents[1] / "learning/format_1/weights.safetensors"

    def run(rate, checkpoint=None, steps=20):
        options = {"weights": tiny, "grid_size": 15, "max_steps": steps, "max_time": None}
        return train_solver(tmp_path / "weights", learning_rate=rate, checkpoint=checkpoint, **options)

    with pytest.raises(TrainingError, match="did harm"):
        run(10, tmp_path / "checkpoint")
    assert run(1e-3, tmp_path / "checkpoint", 22) == pytest.approx(run(1e-3, steps=22))


def test_the_warning_stays_until_fine_tuning_has_worked():
    with pytest.warns(OutsideTrainingWarning):
        NeuralHelmholtzPreconditioner(architecture="mgcnn", fine_tune_steps=1).fit(helmholtz("sponge", (63, 63), 6))


def command(output, *options):
    return main(["train", "solver", str(output), "--quiet", *map(str, options)])


def test_command_is_repeatable_and_starts_from_weights(tmp_path):
    first, second, copied = (tmp_path / name for name in "abc")
    assert command(first, "--steps", 14, "--seed", 3) == command(second, "--steps", 14, "--seed", 3) == 0
    assert WeightFile.load(first).tensors["filter_head.weight"].any()
    assert same_weights(WeightFile.load(first), WeightFile.load(second))
    assert command(copied, "--minutes", 0, "--weights", first) == 0
    assert same_weights(WeightFile.load(first), WeightFile.load(copied))
    assert (
        command(
            copied, "--steps", 0, "--weights", "shipped", "--architecture", "MGCFNN", "--points-per-wavelength", 6.4
        )
        == 0
    )
    assert same_weights(shipped_weights("mgcfnn-6"), WeightFile.load(copied))


def test_command_resumes_after_an_interruption(tmp_path, monkeypatch, capsys):
    np.save(tmp_path / "media.npy", np.linspace(1500, 3000, 60).reshape(2, 5, 6).astype(np.float16))
    options = "--architecture", "fnn", "--sweeps", 2, "--channels", 2, "--grid-size", 15, "--steps", 30
    options += "--media", tmp_path / "media.npy"
    steps, norm = [], torch.nn.utils.get_total_norm

    def interrupt_at_twenty(gradients):
        steps.append(None)
        if len(steps) == 20:
            signal.raise_signal(signal.SIGINT)
        return norm(gradients)

    monkeypatch.setattr(torch.nn.utils, "get_total_norm", interrupt_at_twenty)
    assert command(tmp_path / "out", *options) == 130
    assert not (tmp_path / "out").exists()
    np.save(tmp_path / "other.npy", np.ones((5, 6)))
    for change in (["--channels", 3], ["--seed", 1], ["--applications", 2], ["--media", tmp_path / "other.npy"]):
        assert command(tmp_path / "out", *options, *change) == 1
        assert "not a checkpoint of this run" in capsys.readouterr().err
    assert command(tmp_path / "out", *options) == 0
    assert len(steps) == 30
    assert not (tmp_path / "out.checkpoint").exists()
    assert WeightFile.load(tmp_path / "out").architecture == "fnn"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--checkpoint", "missing/checkpoint"], "folder"),
        (["--checkpoint", "out"], "different files"),
        (["--checkpoint", "notes.txt"], "not a safetensors"),
        (["--media", "notes.txt"], "no table of numbers"),
        (["--weights", "missing"], "no weight file"),
        (["--channels", 3], "--architecture"),
        (["--architecture", "fnn", "--sweeps", 1, 2], "mgfnn"),
        (["--architecture", "mgcnn", "--grid-size", 10**6], "GB"),
        (["--grid-size", 100], "leave out"),
        (["--minutes", -1], "max_time"),
    ],
)
def test_command_refuses_bad_options_and_touches_nothing(tmp_path, monkeypatch, capsys, options, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("some notes of mine")
    assert command("out", *options) == 1
    assert words in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["some notes of mine"]


@pytest.mark.parametrize(
    ("architecture", "changes", "notes", "words"),
    [
        ("other", {}, {}, "for 'other'"),
        ("two-grid", {"mix.weight": torch.ones(3)}, {}, "do not fit"),
        ("mgcnn", {}, {}, "configuration"),
        ("mgcfnn", {}, {"configuration": SMALL.to_json()}, "do not fit"),
    ],
)
def test_mismatched_weights_are_refused(tmp_path, architecture, changes, notes, words):
    WeightFile(architecture, dict(shipped_weights("two-grid").tensors) | changes, notes).save(tmp_path / "weights")
    with pytest.raises(ValueError, match=words):
        NeuralHelmholtzPreconditioner(weights=tmp_path / "weights").fit(helmholtz())


def test_weights_must_be_for_the_architecture_named(tmp_path):
    shipped_weights("mgcnn-12").save(tmp_path / "weights")
    with pytest.raises(ValueError, match="for 'mgcnn', not for 'fnn'"):
        NeuralHelmholtzPreconditioner(architecture="fnn", weights=tmp_path / "weights").fit(helmholtz())


def test_a_blow_up_in_the_first_steps_counts_as_harm():
    require_no_worse([-2.0, *[-0.5] * 30])
    with pytest.raises(TrainingError, match=r"rose from -0\.10 to 10\.20"):
        require_no_worse([-0.1, *[10.2] * 30])

import contextlib
import pickle
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import ESTIMATOR_CHECKS
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

from neuralhelm import Acquisition, TrainingError, WideBandInverter, filtered_back_projection, simulate_scattering
from neuralhelm.imaging import training
from neuralhelm.learning.weights import WeightFile
from neuralhelm.scattering import samples


@pytest.fixture(scope="module")
def quick(ring):
    defaults = {"acquisition": ring, "max_epochs": 1, "width": 8, "random_state": 0, "verbose": False}
    return lambda **options: WideBandInverter(**defaults | options)


@pytest.fixture(scope="module")
def trained(quick, squares):
    return quick(max_epochs=12, width=16).fit(squares[0][:100], squares[1][:100])


def test_it_beats_the_linear_baseline_on_new_noisy_data(trained, ring, squares, rng):
    X, y = squares[0][100:] * (1 + rng.standard_normal((20, *ring.data_shape))), squares[1][100:]
    error = np.mean((trained.predict(X) - y) ** 2)
    assert error < 0.5 * np.mean((filtered_back_projection(X, ring) - y) ** 2)
    assert trained.score(X, y) == pytest.approx(1 - error / y.var(dtype=float))
    assert trained.architecture_ == "projection"
    assert trained.n_iter_ == len(trained.loss_curve_) == len(trained.validation_loss_curve_) == 12
    assert trained.best_validation_loss_ == min(trained.validation_loss_curve_) < 0.1


def test_model_error_makes_it_tolerate_a_wrong_phase(quick, squares):
    (X, y), wrong = squares, np.exp([0, 0, 1j])[:, None, None]
    tolerant, exact = (quick(max_epochs=10, noise=0, model_error=size).fit(X[:100], y[:100]) for size in (1, 0))
    assert 1 - tolerant.score(X[100:] * wrong, y[100:]) < 0.5 * (1 - exact.score(X[100:] * wrong, y[100:]))


@pytest.mark.parametrize("architecture", ["widebnet", "narrowbnet", "switchless", "switchnet", "unet"])
def test_the_papers_networks_learn_and_are_saved(quick, squares, architecture, tmp_path):
    X, y = squares[0][:8], squares[1][:8]
    options = {"noise": 0, "model_error": 0, "validation_fraction": 0, "symmetries": False, "max_epochs": 50}
    inverter = quick(architecture=architecture, **options).fit(X, y)
    assert inverter.score(X, y) > 0.5
    inverter.save(tmp_path / "a")
    np.testing.assert_array_equal(WideBandInverter.load(tmp_path / "a").predict(X), inverter.predict(X))


def test_without_an_acquisition_it_is_widebnet(quick, squares):
    X, y = squares[0][:9, :, :11], squares[1][:9, :17]
    inverter = quick(acquisition=None).fit(X, y)
    assert (inverter.architecture_, inverter.predict(X).shape) == ("widebnet", y.shape)


def test_one_sample_or_many_or_tensors(trained, squares):
    X, y = squares
    many = trained.predict(X[:40])
    np.testing.assert_allclose(trained.predict(X[33]), many[33], atol=1e-5)
    np.testing.assert_array_equal(trained.predict(torch.tensor(X[:40])), many)
    assert trained.predict(X[:0]).shape == (0, 24, 24)
    assert trained.score(X[:2], y[:2], sample_weight=[0, 1]) == pytest.approx(trained.score(X[1], y[1]), abs=1e-5)


def test_units_do_not_matter(quick, squares):
    X, y = squares[0][:20].astype(complex), squares[1][:20]
    scaled = X * 2.0 ** np.array([-200, 0, 200])[:, None, None]
    expected = quick().fit(X, y).predict(X) * 2.0**-40
    np.testing.assert_array_equal(quick().fit(scaled, y * 2.0**-40).predict(scaled), expected)


def test_the_seed_fixes_the_model_and_global_generators_are_left_alone(quick, squares):
    (X, y), state = squares, torch.get_rng_state()
    first, second, other = (
        quick(random_state=seed, max_epochs=2).fit(X[:20], y[:20]).predict(X[0]) for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_noise_is_drawn_again_in_each_epoch(quick, squares):
    X, y = squares[0][:1], squares[1][:1]
    still = {"learning_rate": 0, "symmetries": False, "model_error": 0, "max_epochs": 3}
    assert len(set(quick(**still).fit(X, y).loss_curve_)) == 3
    assert len(set(quick(**still, noise=0).fit(X, y).loss_curve_)) == 1


def test_it_stops_when_validation_stops_gaining(quick, squares, monkeypatch):
    monkeypatch.setattr(training, "_FEWEST_STEPS_WITHOUT_GAIN", 1)
    assert quick(learning_rate=0, max_epochs=50, n_iter_no_change=3).fit(squares[0][:9], squares[1][:9]).n_iter_ == 4


def test_max_time_ends_it(quick, squares, monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    assert 5 < quick(max_epochs=None, max_time=20).fit(squares[0][:4], squares[1][:4]).n_iter_ < 20


def test_a_warm_start_goes_on_and_never_loses_ground(quick, squares):
    X, y = squares[0][:60], squares[1][:60]
    inverter = quick(warm_start=True, max_epochs=2).fit(X, y)
    curve, best = inverter.loss_curve_, inverter.best_validation_loss_
    assert inverter.fit(X, y).loss_curve_[:2] == curve
    assert inverter.n_iter_ == 4
    assert inverter.best_validation_loss_ < best
    before = inverter.predict(X[0])
    np.testing.assert_array_equal(inverter.set_params(learning_rate=0.5).fit(X, y).predict(X[0]), before)
    with pytest.raises(ValueError, match="must keep the width, which was 8 and is now 4"):
        inverter.set_params(width=4).fit(X, y)


@pytest.mark.parametrize("batches", [6, 40])
def test_an_interrupted_fit_keeps_its_best_weights(quick, squares, monkeypatch, batches):
    calls, miscalibrate = iter(range(10**6)), training.Noise.miscalibrate

    def interrupt(*arguments):
        if next(calls) == batches:
            raise KeyboardInterrupt
        return miscalibrate(*arguments)

    monkeypatch.setattr(training.Noise, "miscalibrate", interrupt)
    inverter = quick(max_epochs=5)
    with pytest.raises(KeyboardInterrupt):
        inverter.fit(*squares)
    assert inverter.best_validation_loss_ == min(inverter.validation_loss_curve_)
    assert inverter.score(*squares) > (0.7 if batches == 40 else 0.05)


def test_a_memory_map_is_never_read_whole(quick, squares, tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "_CHUNK_VALUES", 2**14)
    np.save(tmp_path / "X.npy", np.tile(squares[0], (8, 1, 1, 1)))
    X, y = np.load(tmp_path / "X.npy", "r"), np.tile(squares[1], (8, 1, 1))
    inverter = quick(batch_size=32).fit(X[:9], y[:9])
    tracemalloc.start()
    inverter.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
    assert inverter.score(*squares) > 0.5


def test_missing_measurements(quick, squares, rng):
    (X, y), measured = squares, rng.random((3, 16, 16)) < 0.7
    measured[0] = False
    gappy = np.where(measured, X, np.nan)
    inverter = quick(max_epochs=8, noise=0.1, noise_model="additive").fit(gappy[:100], y[:100])
    assert inverter.score(gappy[100:], y[100:]) > 0.8
    np.testing.assert_array_equal(inverter.predict(X[0]), inverter.predict(gappy[0]))
    gappy[1, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN at index \(1, 2, .*training data had a measurement"):
        inverter.predict(gappy)
    with pytest.raises(ValueError, match=r"NaN at index \(1, 2, .*same places in all samples"):
        inverter.fit(gappy, y)
    with pytest.raises(ValueError, match=r"a value at index \(1, 2, .*same places in all samples"):
        inverter.fit(gappy[1:], y[1:])


def test_it_works_in_scikit_learns_tools(quick, squares):
    X, y = squares[0][:30], squares[1][:30]
    pipeline = make_pipeline(FunctionTransformer(np.conj), quick(max_epochs=3))
    grid = {"widebandinverter__learning_rate": [0, 4e-3]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X.conj(), y)
    assert search.best_params_ == {"widebandinverter__learning_rate": 4e-3}
    assert search.predict(X.conj()).shape == y.shape
    assert (cross_val_score(quick(max_epochs=5), X, y, cv=2, error_score="raise") > 0.4).all()


@pytest.mark.parametrize("check", [*ESTIMATOR_CHECKS, "estimators_unfitted"])
def test_scikit_learns_checks(check):
    assert getattr(estimator_checks, f"check_{check}")("WideBandInverter", WideBandInverter()) is None


def test_pickle_save_and_clone(trained, squares, tmp_path):
    X, path = squares[0][:3], tmp_path / "inverter.safetensors"
    trained.save(path)
    for twin in (pickle.loads(pickle.dumps(trained)), WideBandInverter.load(path)):
        np.testing.assert_array_equal(twin.predict(X), trained.predict(X))
        assert (twin.get_params(), twin.loss_curve_) == (trained.get_params(), trained.loss_curve_)
    with pytest.raises(NotFittedError):
        clone(trained).predict(X)


def test_other_files_are_refused(trained, tmp_path):
    trained.save(path := tmp_path / "a")
    path.write_bytes(path.read_bytes().replace(b'"noise": 1.0', b'"noise": 2.0'))
    with pytest.raises(ValueError, match="damaged"):
        WideBandInverter.load(path)
    path.write_bytes(pickle.dumps(trained))
    with pytest.raises(ValueError, match="not a safetensors file"):
        WideBandInverter.load(path)
    WeightFile("two-grid", {}, {}).save(path)
    with pytest.raises(ValueError, match="not a saved inverter"):
        WideBandInverter.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X.real, y), "must be complex"),
        (lambda X, y: (X.transpose(0, 2, 3, 1), y), "acquisition's .* another order"),
        (lambda X, y: (X[:, :2], y), r"acquisition's \(frequency, source, receiver\), \(3, 16, 16\)"),
        (lambda X, y: (X.reshape(len(X), -1), y), "must have the axes"),
        (lambda X, y: (X[0], y[0]), "one or more samples"),
        (lambda X, y: (X, y[1:]), "120 samples and 119 images"),
        (lambda X, y: (X, y[:, 1:]), r"acquisition's \(ny, nx\)"),
        (lambda X, y: (X, y * np.nan), "y must be finite"),
        (lambda X, y: (X + np.inf, y), "infinity"),
    ],
)
def test_bad_data_are_named(quick, squares, change, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(*change(*squares))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "bnet"}, "architecture must be one of"),
        ({"architecture": "projection", "acquisition": None}, "needs an acquisition"),
        ({"architecture": "widebnet", "levels": 2, "leaf_size": 5}, "must cover"),
        ({"noise": -1}, "noise must be"),
        ({"noise_model": "pink"}, "noise_model must be"),
        ({"max_epochs": 0}, "max_epochs must be"),
        ({"max_time": 0}, "max_time must be"),
        ({"validation_fraction": 1}, "under 1"),
        ({"random_state": "a"}, "random_state must be"),
    ],
)
def test_bad_options_are_named(quick, squares, options, message):
    with pytest.raises(ValueError, match=message):
        quick(**options).fit(*squares)


def test_predict_checks_the_fitted_shape(trained, squares):
    with pytest.raises(ValueError, match=r"the fitted .*\(3, 16, 16\); got shape \(120, 3, 16, 15\)"):
        trained.predict(squares[0][..., 1:])


def test_a_network_too_large_is_refused_before_it_is_built(quick, squares):
    with pytest.raises(MemoryError, match="weights"):
        quick(width=10**5).fit(*squares)


def test_the_acquisitions_mask_hides_what_is_outside_it(quick, squares):
    (X, y), mask = squares, ~np.eye(16, dtype=bool)
    acquisition = Acquisition(frequencies=[0.75, 1.5, 3], n_sources=16, n_receivers=16, grid_size=24, mask=mask)
    first, second = (quick(acquisition=acquisition).fit(np.where(mask, X[:9], fill), y[:9]) for fill in (np.nan, 7))
    np.testing.assert_array_equal(first.predict(X[0]), second.predict(X[0]))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("architecture", ["projection", "widebnet"])
def test_fitted_on_a_gpu_it_loads_on_a_cpu(quick, squares, architecture, tmp_path):
    inverter = quick(architecture=architecture, device="cuda", max_epochs=5).fit(*squares)
    inverter.save(tmp_path / "a")
    loaded = WideBandInverter.load(tmp_path / "a", device="cpu")
    np.testing.assert_allclose(loaded.predict(squares[0]), inverter.predict(squares[0]), atol=1e-4)


@contextlib.contextmanager
def double_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "setting", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu"), double_by_default]
)
def test_the_applications_torch_settings_do_not_matter(quick, squares, setting):
    with setting():
        assert quick(max_epochs=3).fit(*squares).score(*squares) > 0.7
        assert quick(architecture="widebnet").fit(*squares).predict(squares[0][0]).shape == (24, 24)


@pytest.mark.parametrize("fraction", [0, 0.2])
@pytest.mark.parametrize("rate", [10, 1e12])
def test_a_diverged_fit_says_so_and_leaves_the_last_model(trained, squares, rate, fraction):
    inverter = pickle.loads(pickle.dumps(trained)).set_params(learning_rate=rate, validation_fraction=fraction)
    with pytest.raises(TrainingError, match="learning rate"):
        inverter.set_params(max_epochs=1, batch_size=3).fit(squares[0][:12], squares[1][:12])
    np.testing.assert_array_equal(inverter.predict(squares[0][0]), trained.predict(squares[0][0]))


def test_a_fit_that_fails_before_its_first_step_leaves_the_last_model(trained, squares, monkeypatch):
    inverter = pickle.loads(pickle.dumps(trained))
    monkeypatch.setattr(torch.Tensor, "backward", lambda loss: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        inverter.fit(*squares)
    assert inverter.loss_curve_ == trained.loss_curve_


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X.conj(), y), "conjugated"),
        (lambda X, y: (-X, y), "changes sign"),
        (lambda X, y: (X[:, ::-1], y), "reversed"),
        (lambda X, y: (X.swapaxes(2, 3), y), "swapped"),
        (lambda X, y: (X, y.swapaxes(1, 2)), "transposed"),
        (lambda X, y: (X, y[:, ::-1]), "upside down"),
    ],
)
def test_a_mix_up_that_the_shapes_hide_is_named(quick, squares, change, message):
    with pytest.warns(UserWarning, match=message):
        quick().fit(*change(squares[0][:9], squares[1][:9]))


def test_masked_data_and_boolean_images(quick, squares):
    X, y = np.ma.array(squares[0][:9], mask=np.broadcast_to(np.eye(16), (9, 3, 16, 16))), squares[1][:9] > 0.1
    assert quick().fit(X, y).score(X, y) == quick().fit(X.filled(np.nan), y + 0.0).score(X.data, y + 0.0)


def test_a_file_of_format_1_still_gives_its_images():
    inverter = WideBandInverter.load(Path(__file__).with_name("inverter_format_1.safetensors"))
    y, x = inverter.acquisition.axes
    contrast = 0.2 * ((abs(y[:, None] - 0.1) < 0.16) & (abs(x + 0.1) < 0.16))
    image = inverter.predict(simulate_scattering(contrast, inverter.acquisition))
    np.testing.assert_allclose(image[14, 4:16:3], [0.0287, 0.2122, 0.2671, 0.0774], atol=1e-3)


def test_check_tells_familiar_data_from_strange(quick, ring, squares, tmp_path, monkeypatch):
    # Otherwise the number of samples behind the usual range depends on the clock.
    monkeypatch.setattr(training, "_MOST_MISFITS", training._FEWEST_MISFITS)
    X, y = squares
    quick(max_epochs=8, validation_fraction=0.1).fit(X[:100], y[:100]).save(tmp_path / "a")
    inverter, strange = WideBandInverter.load(tmp_path / "a"), simulate_scattering(10 * y[100].clip(0, 0.2), ring)
    check, simulated = inverter.check(X[100:]), simulate_scattering(inverter.predict(X[100]), ring)
    sizes = np.sqrt(np.mean(abs(X[:100]) ** 2, (0, 2, 3)))[:, None, None]
    assert check.misfit[0] == pytest.approx(
        np.linalg.norm((X[100] - simulated) / sizes) / np.linalg.norm(X[100] / sizes), rel=1e-3
    )
    assert np.median(check.misfit) < 1.3 * check.usual_without_noise[1] < inverter.check(strange).misfit
    assert check.usual == pytest.approx((0.5**0.5, 0.5**0.5), abs=0.12)
    assert quick(validation_fraction=0).fit(X[:4], y[:4]).check(X[0]).usual is None
    with pytest.raises(ValueError, match="fitted with an acquisition"):
        quick(acquisition=None).fit(X[:4], y[:4]).check(X[0])

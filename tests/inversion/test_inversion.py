import numpy as np
import pytest
import torch
from cylinders import bump, on_pixels, series_data
from sklearn.exceptions import ConvergenceWarning

from neuralhelm import (
    Acquisition,
    datasets,
    full_waveform_inversion,
    invert_survey,
    simulate_scattering,
    simulate_survey,
)
from neuralhelm.scattering import scatterers
from neuralhelm.scattering.simulation import backgrounds

CENTRE, PROFILE = np.array([0.1, -0.05]), bump(1.2, 0.3)


def error(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


@pytest.fixture(scope="module")
def exact(ring):
    """Data that our simulator did not make, from a scatterer too strong for the Born approximation."""
    return series_data(ring, PROFILE, 0.3, CENTRE, 60), on_pixels(ring, PROFILE, CENTRE)


@pytest.mark.parametrize("limit", [0, np.inf])
def test_the_simulators_gradient_matches_differences(ring, rng, monkeypatch, limit):
    monkeypatch.setattr(scatterers, "_DENSE_WORK_PER_GRID_NODE", limit)
    band = backgrounds(ring, "accurate", torch.complex128, torch.device("cpu"))[-1]
    contrast, step = (
        torch.tensor(rng.random((1, 24, 24)), requires_grad=True),
        torch.tensor(1e-5 * rng.standard_normal((1, 24, 24))),
    )

    def value(contrast):
        return (scatterers.Scatterers(contrast, everywhere=True).data(band) - 1j).abs().square().sum()

    value(contrast).backward()
    assert (contrast.grad * step).sum().item() == pytest.approx(
        (value(contrast + step) - value(contrast - step)).item() / 2, rel=1e-5
    )


def test_it_recovers_a_strong_scatterer_with_data_missing(ring, exact, rng):
    data = np.where(rng.random(ring.data_shape) < 0.25, np.nan, exact[0])
    assert error(full_waveform_inversion(data, ring, max_iter=12, verbose=False), exact[1]) < 0.05


def test_regularisation_holds_noise_back_and_bounds_hold(ring, exact, rng):
    data = exact[0] * (1 + 0.5 * rng.standard_normal(ring.data_shape))
    options = {"max_iter": 12, "verbose": False, "bounds": (0, 1.1)}
    default, bare = (full_waveform_inversion(data, ring, **options, **more) for more in ({}, {"regularisation": 0}))
    assert error(default, exact[1]) < 0.8 * error(bare, exact[1])
    assert (bare.min(), bare.max()) == pytest.approx((0, 1.1))


def test_a_fit_that_explains_little_says_so(ring, exact):
    with pytest.warns(ConvergenceWarning, match="unexplained"):
        full_waveform_inversion(exact[0].conj(), ring, max_iter=4, bounds=(0, 1), verbose=False)


def test_it_sharpens_a_blurred_start(ring, squares):
    sharp = datasets.make_scattering("squares", 1, acquisition=ring, blur=0, random_state=0, verbose=False)[1][0]
    image = full_waveform_inversion(squares[0][0], ring, initial=squares[1][0], max_iter=10, verbose=False)
    assert error(image, sharp) < 0.85 * error(squares[1][0], sharp)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (np.real, {}, "must be complex"),
        (lambda data: data * np.nan, {}, "no signal"),
        (lambda data: np.stack([data, data]), {}, "one sample"),
        (np.copy, {"initial": np.zeros((3, 3))}, "initial must have"),
        (np.copy, {"bounds": (1, 0)}, "lowest first"),
        (np.copy, {"bounds": (-2, 1)}, "above -1"),
        (np.copy, {"bounds": 1}, "pair"),
        (np.copy, {"max_iter": 0}, "max_iter must be"),
    ],
)
def test_bad_input_is_named(ring, exact, change, options, message):
    with pytest.raises(ValueError, match=message):
        full_waveform_inversion(change(exact[0]), ring, **options)


TURNS = np.linspace(0, 2 * np.pi, 12, endpoint=False)
ANTENNAS = 0.013 + 0.012 * np.column_stack([np.sin(TURNS), np.cos(TURNS)])
GEOMETRY = {
    "sources": ANTENNAS[::2],
    "receivers": ANTENNAS,
    "spacing": 1e-3,
    "frequencies": [2e5, 1e5],
    "layer_width": 10,
    "verbose": False,
}
DISTANCES = np.hypot(*np.indices((27, 27)) - 13)
WATER, TISSUE = np.full((27, 27), 1500.0), 100 * bump(1, 7)(np.hypot(*np.indices((27, 27)) - [[[12]], [[14]]]))


@pytest.mark.parametrize(
    ("estimate", "amplitudes"),
    [(False, 1), (True, [[2j], [-3]]), ("per-source", np.exp(1j * np.arange(12)).reshape(2, 6))],
)
def test_a_survey_gives_the_speed_and_the_source(estimate, amplitudes):
    data = simulate_survey(WATER + TISSUE, amplitudes=amplitudes, **GEOMETRY)
    data[:, np.arange(6), np.arange(0, 12, 2)] = np.nan
    options = {"estimate_source": estimate, "return_amplitudes": True, "max_iter": 12, "frequencies_at_once": 2}
    speed, found = invert_survey(data, WATER, fixed=DISTANCES > 10, bounds=(1500, 1700), **options, **GEOMETRY)
    assert error(speed - WATER, TISSUE) < 0.2
    assert (speed[DISTANCES > 10] == 1500).all()
    assert speed.min() >= 1500
    np.testing.assert_allclose(found, np.broadcast_to(amplitudes, (2, 6)), rtol=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (1600, 1700)}, "initial_speed must be within bounds"),
        ({"fixed": np.ones(3)}, "fixed must hold"),
        ({"estimate_source": "yes"}, "estimate_source must be"),
        ({"frequencies": 1e5}, "the survey's"),
    ],
)
def test_a_bad_survey_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        invert_survey(np.ones((2, 6, 12), complex), WATER, **GEOMETRY | options)


def test_a_survey_of_a_volume_gives_the_speed():
    heights = np.linspace(-0.95, 0.95, 30)
    turns, radii = 2.4 * np.arange(30), np.sqrt(1 - heights**2)
    antennas = 5 + 5 * np.column_stack([heights, radii * np.sin(turns), radii * np.cos(turns)])
    geometry = {"sources": antennas[::2], "receivers": antennas, "spacing": 1, "frequencies": 0.18, "verbose": False}
    geometry |= {"boundary": "sommerfeld"}
    anomaly = 0.1 * np.exp(-((np.moveaxis(np.indices((11, 11, 11)), 0, 3) - (4.5, 5, 6)) ** 2).sum(3) / 5)
    speed = invert_survey(simulate_survey(1 + anomaly, **geometry), np.ones(anomaly.shape), max_iter=15, **geometry)
    assert error(speed - 1, anomaly) < 0.25


def test_scattering_says_that_it_is_not_for_volumes(ring, exact):
    volume = np.zeros((10, 10, 10))
    for call in (
        lambda: full_waveform_inversion(exact[0], ring, initial=volume),
        lambda: simulate_scattering(volume, ring),
        lambda: Acquisition(grid_size=volume.shape),
        lambda: Acquisition(extent=(1, 1, 1)),
        lambda: Acquisition(receiver_positions=[(1, 1, 1)]),
    ):
        with pytest.raises(ValueError, match=r"is 2-D.*a volume, use simulate_survey"):
            call()

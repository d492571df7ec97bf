import weakref

import numpy as np
import pytest
import torch
from cylinders import band_errors, bump, on_pixels, series_data
from scipy.sparse.linalg import spsolve

from neuralhelm import Acquisition, ConvergenceError, HelmholtzProblem, simulate_scattering
from neuralhelm.datasets.families import FAMILIES
from neuralhelm.imaging.networks.back_projection import band_projections
from neuralhelm.scattering import scatterers
from neuralhelm.scattering.simulation import backgrounds, batches_of_like_size

CPU = torch.device("cpu")


@pytest.fixture(params=["dense", "grid"])
def either_route(request, monkeypatch):
    monkeypatch.setattr(scatterers, "_DENSE_WORK_PER_GRID_NODE", np.inf if request.param == "dense" else 0)


def series_error(acquisition, height, radius, centre, **options):
    profile, centre = bump(height, radius), np.array(centre)
    found = simulate_scattering(on_pixels(acquisition, profile, centre), acquisition, **options)
    return band_errors(found, series_data(acquisition, profile, radius, centre))


@pytest.mark.parametrize(("height", "radius"), [(0.2, 0.08), (0.6, 0.35), (-0.5, 0.3), (2.5, 0.2)])
def test_default_matches_the_series_in_every_band(height, radius):
    assert series_error(Acquisition(), height, radius, (0.1, -0.05)).max() < 0.02


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize(
    "options",
    [
        {"source_type": "point", "radius": 40},
        {"source_radius": 0.3, "radius": 0.7},
        {"source_angles": np.linspace(0, 1, 5), "receiver_positions": [(0.4, 0.1), (-3, 2), (0.5, 0.5), (0.69, 0)]},
        {"grid_size": (28, 44), "extent": (0.9, 1.1)},
        {"frequencies": [0.01, 0.2]},
    ],
)
def test_any_geometry_matches_the_series(options):
    acquisition = Acquisition(**{"frequencies": [1, 3], "grid_size": 32} | options)
    assert series_error(acquisition, 0.5, 0.2, (0.03, -0.02)).max() < 0.02


def test_units_do_not_matter(ring, rng):
    contrast = rng.random(ring.image_shape)
    in_hertz = Acquisition(
        frequencies=ring.frequencies * 2e9,
        background_speed=3e8,
        extent=0.15,
        radius=0.075,
        n_sources=16,
        n_receivers=16,
        grid_size=24,
    )
    assert band_errors(simulate_scattering(contrast, in_hertz), simulate_scattering(contrast, ring)).max() < 1e-4


@pytest.mark.parametrize(("scheme", "order"), [("second-order", 2), ("fourth-order", 4)])
def test_order_of_accuracy(scheme, order):
    grids = (Acquisition(frequencies=3.5, n_sources=4, n_receivers=12, grid_size=size) for size in (25, 49))
    coarse, fine = (series_error(grid, 0.4, 0.4, (0, 0), scheme=scheme)[0] for grid in grids)
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.4)


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("scheme", ["accurate", "fourth-order", "second-order"])
def test_reciprocity(scheme, rng):
    places = np.vstack([rng.uniform(-0.5, 0.5, (5, 2)), rng.uniform(1, 9, (4, 2))])
    acquisition = Acquisition(frequencies=[1, 3], source_positions=places, receiver_positions=places, grid_size=24)
    data = simulate_scattering(rng.random((24, 24)), acquisition, scheme=scheme)
    assert band_errors(data, data.swapaxes(1, 2)).max() < 3e-4  # The factors are stored in single precision.


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize(("scheme", "forward"), [("accurate", "accurate"), ("second-order", "five-point")])
def test_a_rough_medium_matches_a_direct_solve_of_the_forward_problem(scheme, forward, rng):
    sources, receivers, contrast = (
        np.array([(0.6, 0.1), (-0.2, -0.62)]),
        rng.uniform(0.55, 0.7, (5, 2)),
        rng.random((21, 21)),
    )
    acquisition = Acquisition(frequencies=2, source_positions=sources, receiver_positions=receivers, grid_size=21)

    def recorded(contrast):
        problem = HelmholtzProblem((1 + np.pad(contrast, 6)) ** -0.5, frequency=2, spacing=0.05, scheme=forward)
        return problem.sample(spsolve(problem.matrix(), problem.point_source(sources + 0.8)), receivers + 0.8)

    found = simulate_scattering(contrast, acquisition, scheme=scheme)
    assert band_errors(found, recorded(contrast) - recorded(0 * contrast)).max() < 3e-3


@pytest.mark.usefixtures("either_route", "either_form")
def test_a_batch_as_on_a_gpu_gives_each_mediums_own_data(ring):
    media = np.stack([FAMILIES["squares"](np.random.default_rng(seed), (24, 24)) for seed in range(4)])
    media[2] = 0
    band = backgrounds(ring, "accurate", torch.complex64, CPU)[-1]
    together = scatterers.Scatterers(torch.from_numpy(media)).data(band).numpy()
    np.testing.assert_allclose(together, simulate_scattering(media, ring)[:, -1], atol=1e-3 * abs(together).max())
    assert not together[2].any()


def test_batches_hold_every_medium_once_in_powers_of_two(rng):
    batches = batches_of_like_size(rng.random((23, 4, 4)) < 0.5, 10)
    assert [len(batch) for batch in batches] == [8, 8, 4, 2, 1]
    assert sorted(np.concatenate(batches)) == list(range(23))


def test_a_faint_scatterer_keeps_its_digits(ring, rng):
    contrast = rng.random(ring.image_shape)
    faint, fainter = (simulate_scattering(size * contrast, ring) / size for size in (1e-5, 1e-9))
    assert band_errors(faint, fainter).max() < 1e-3


def test_the_mask_leaves_nan(rng):
    options, mask = {"frequencies": [1, 2], "n_sources": 3, "n_receivers": 4, "grid_size": 16}, rng.random((3, 4)) < 0.5
    contrast = rng.random((2, 16, 16))
    expected = np.where(mask, simulate_scattering(contrast, Acquisition(**options)), np.nan)
    np.testing.assert_array_equal(simulate_scattering(contrast, Acquisition(**options, mask=mask)), expected)


def test_no_media_give_no_data(ring):
    assert simulate_scattering(np.zeros((0, 24, 24)), ring).shape == (0, 3, 16, 16)


@pytest.mark.parametrize(
    ("contrast", "options", "error", "message"),
    [
        (np.zeros((24, 25)), {}, ValueError, r"image shape, \(24, 24\)"),
        (np.full((24, 24), -1), {}, ValueError, "above -1"),
        (np.full((24, 24), np.nan), {}, ValueError, "finite"),
        (np.full((24, 24), 1j), {}, TypeError, "real numbers"),
        (np.full((24, 24), 8), {}, ValueError, "grid_size of at least 37"),
        (np.zeros((24, 24)), {"scheme": "sixth"}, ValueError, "scheme must be one of"),
    ],
)
def test_bad_input_is_named(ring, contrast, options, error, message):
    with pytest.raises(error, match=message):
        simulate_scattering(contrast, ring, **options)


def test_mixed_units_are_refused():
    with pytest.raises(ValueError, match="share their units"):
        simulate_scattering(np.zeros((80, 80)), Acquisition(background_speed=3e8))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.usefixtures("either_route")
def test_cuda_matches_the_cpu(ring, rng):
    media = rng.random((5, 24, 24)) * (rng.random((5, 24, 24)) < 0.1)
    on_gpu, on_cpu = (simulate_scattering(media, ring, device=device) for device in ("cuda", "cpu"))
    assert band_errors(on_gpu, on_cpu).max() < 1e-3


def test_what_single_precision_cannot_solve_is_solved_in_double(monkeypatch):
    """At these contrasts one box of the dissection resonates."""
    acquisition = Acquisition(frequencies=3, n_sources=8, n_receivers=8, grid_size=24)
    media = np.multiply.outer([0.2, 1.2205, 1.22055, 1.2206], np.ones((24, 24)))
    batch = scatterers.Scatterers(torch.from_numpy(media))
    exact = batch.data(backgrounds(acquisition, "accurate", torch.complex128, CPU)[0]).numpy()

    def error(data):
        return np.linalg.norm(data - exact) / np.linalg.norm(exact)

    assert error(simulate_scattering(media, acquisition, device="cpu")[:, 0]) < 1e-4
    assert error(batch.data(backgrounds(acquisition, "accurate", torch.complex64, CPU)[0]).numpy()) < 1e-4
    monkeypatch.setattr(scatterers, "_LARGEST_RESIDUAL", np.inf)
    assert error(simulate_scattering(media, acquisition, device="cpu")[:, 0]) > 5e-4


@pytest.mark.usefixtures("either_route")
def test_a_residual_that_double_precision_cannot_mend_is_an_error(ring, monkeypatch):
    monkeypatch.setattr(scatterers, "_LARGEST_RESIDUAL", 1e-18)
    with pytest.raises(ConvergenceError, match="even double precision"):
        simulate_scattering(np.full(ring.image_shape, 0.2), ring)


def test_the_set_up_lasts_as_long_as_its_acquisition():
    settings = {"frequencies": 2.01, "n_sources": 4, "n_receivers": 4, "grid_size": 16}
    acquisition = Acquisition(**settings)
    simulate_scattering(np.full((16, 16), 0.1), acquisition, device="cpu")
    kept = weakref.ref(backgrounds(Acquisition(**settings), "accurate", torch.complex64, CPU)[0].sources)
    projection = weakref.ref(band_projections(acquisition, (16, 16), CPU)[0])
    assert kept() is not None
    assert projection() is not None
    del acquisition
    assert kept() is projection() is None

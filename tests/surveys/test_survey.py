import os
import tracemalloc

import joblib
import numpy as np
import pytest
import torch
from scipy.sparse.linalg import spsolve
from scipy.special import hankel1

from neuralhelm import Acquisition, HelmholtzProblem, datasets, simulate_survey
from neuralhelm.discretisation.medium import Medium
from neuralhelm.surveys import survey

RNG = np.random.default_rng(1)
SPEED, SOURCES, RECEIVERS = RNG.uniform(1, 1.5, (14, 19)), RNG.uniform(1, 13, (5, 2)), RNG.uniform(0, 13, (4, 2))
GEOMETRY = {"sources": SOURCES, "receivers": RECEIVERS, "frequencies": [0.12, 0.05, 0.08], "spacing": 1}


def simulate(speed=SPEED, **options):
    return simulate_survey(speed, **GEOMETRY | {"layer_width": 6, "verbose": False} | options)


def test_a_uniform_medium_gives_the_hankel_function():
    distances = np.linalg.norm(SOURCES[:, None] - RECEIVERS - 20, axis=2)
    expected = 0.25j * hankel1(0, 2 * np.pi * np.array(GEOMETRY["frequencies"])[:, None, None] * distances)
    np.testing.assert_allclose(
        simulate(np.ones((35, 35)), receivers=RECEIVERS + 20, layer_width=None), expected, rtol=1e-3
    )


@pytest.mark.parametrize("architecture", ["auto", "two-grid"])
@pytest.mark.parametrize(
    "options",
    [
        {"density": SPEED**2, "quality": 30, "boundary": {"top": "free", "left": "rigid"}, "layer_width": 8},
        {
            "boundary": {"left": "periodic", "right": "periodic"},
            "bloch_phase": 0.4,
            "scheme": "five-point",
            "layer_width": 8,
        },
    ],
)
def test_it_matches_direct_solves_with_receivers_and_amplitudes_of_each_sources_own(options, architecture, rng):
    receivers, amplitudes = rng.uniform(0, 13, (5, 3, 2)), rng.standard_normal((3, 5, 2)) @ [1, 1j]
    data = simulate(receivers=receivers, amplitudes=amplitudes, architecture=architecture, **options)
    for band, frequency in enumerate(GEOMETRY["frequencies"]):
        problem = HelmholtzProblem(SPEED, frequency=frequency, spacing=1, **options)
        u = spsolve(problem.matrix(), problem.point_source(SOURCES)) * amplitudes[band]
        np.testing.assert_allclose(
            data[band], [problem.sample(*each) for each in zip(u.T, receivers, strict=True)], atol=1e-5
        )


def test_amplitudes_go_by_frequency_or_by_source():
    data = simulate()
    np.testing.assert_allclose(simulate(amplitudes=[1, 2, 3]), data * np.arange(1, 4)[:, None, None])
    np.testing.assert_allclose(simulate(amplitudes=[1, 2, 3, 4, 5]), data * np.arange(1, 6)[:, None])


def test_a_pulse_arrives_at_distance_over_speed():
    period, peak, delay, offsets = 1.25, 10.0, 0.15, np.array([400.0, 1000.0])
    frequencies = np.arange(1, 36) / period
    ricker = (frequencies / peak) ** 2 * np.exp(-((frequencies / peak) ** 2) + 2j * np.pi * frequencies * delay)
    data = simulate_survey(
        np.full((5, 71), 2000.0),
        sources=(30, 0),
        receivers=[(30, offset) for offset in offsets],
        frequencies=frequencies,
        spacing=15,
        amplitudes=ricker,
        verbose=False,
    )
    # With exp(-i omega t), the sum over frequencies is a forward transform. Its size is the pulse's envelope.
    envelope = abs(np.fft.fft(np.pad(data[:, 0], ((1, 0), (0, 0))), 1250, axis=0))
    np.testing.assert_allclose(envelope.argmax(0) / 1000 - delay, offsets / 2000, atol=0.002)


@pytest.mark.parametrize(("count", "chosen"), [(1, "two-grid"), (8, "exact")])
def test_it_factors_only_for_enough_sources(count, chosen):
    medium = Medium(np.ones((210, 210)), spacing=1, boundary="sommerfeld")
    read = survey.Survey.read(medium, [(9, 9)] * count, (5, 5), 0.08, "auto", 1e-7, "cpu")
    assert survey.Band(read, 0)._solver.methods.architecture == chosen


def test_memory_does_not_grow_with_the_sources(rng):
    def peak(count):
        tracemalloc.start()
        simulate(np.ones((80, 80)), sources=rng.uniform(0, 79, (count, 2)), frequencies=0.1)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(64)
    assert peak(320) < 1.2 * peak(64)


def test_it_resumes_and_refuses_another_survey(tmp_path, monkeypatch):
    expected, begun, band = simulate(), [], survey.Band

    def interrupt_once(read, index, count):
        begun.append(index)
        if len(begun) == 2:
            raise KeyboardInterrupt
        return band(read, index, count)

    monkeypatch.setattr(survey, "Band", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        simulate(path=tmp_path)
    np.testing.assert_array_equal(simulate(path=tmp_path), expected)
    assert begun == [0, 1, 1, 2]
    with pytest.raises(ValueError, match="another speed"):
        simulate(SPEED * 1.01, path=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "data.npy"), expected)


@pytest.mark.parametrize(("backend", "streams"), [("loky", True), ("threading", True), ("threading", False)])
def test_workers_give_the_same_data(backend, streams, monkeypatch):
    monkeypatch.setattr(joblib.parallel.ThreadingBackend, "supports_return_generator", streams)
    with joblib.parallel_config(backend):
        np.testing.assert_allclose(simulate(n_jobs=2, frequencies=0.1), simulate(frequencies=0.1), atol=1e-12)


def test_a_dask_cluster_that_loses_a_worker(tmp_path):
    distributed, marker = pytest.importorskip("distributed"), str(tmp_path / "died")

    class DiesOnce(distributed.WorkerPlugin):
        """The first worker to start a second task ends there, as if its machine had failed."""

        started = 0

        def transition(self, key, start, finish, **details):
            self.started += finish == "executing"
            if self.started == 2 and not os.path.exists(marker):
                open(marker, "x").close()
                os._exit(1)

    frequencies, small = (
        np.linspace(0.05, 0.12, 8),
        Acquisition(frequencies=2, n_sources=4, n_receivers=4, grid_size=24),
    )
    data_set = {"family": "squares", "n_samples": 70, "acquisition": small, "random_state": 0, "verbose": False}
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(**options, local_directory=tmp_path) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.register_plugin(DiesOnce())
        with joblib.parallel_config("dask"):
            data, (X, _) = simulate(n_jobs=-1, frequencies=frequencies), datasets.make_scattering(**data_set, n_jobs=-1)
    assert os.path.exists(marker)
    np.testing.assert_allclose(data, simulate(frequencies=frequencies), atol=1e-12)
    np.testing.assert_array_equal(X, datasets.make_scattering(**data_set)[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sources": [(1, 99)]}, "sources must lie in the model"),
        ({"receivers": [(-1, 3)]}, "receivers must lie in the model"),
        ({"sources": (0, 3), "boundary": {"top": "free"}}, "sources must put each source off the free surface"),
        ({"receivers": np.ones((2, 3, 2))}, r"\(5, receiver, 2\)"),
        ({"frequencies": [0.1, 0.5]}, "too coarse"),
        ({"architecture": "lu", "n_jobs": 2}, "architecture must be"),
        ({"frequencies": []}, "one or more"),
        ({"amplitudes": [1, 2]}, "amplitudes must be a number, or have shape"),
        ({"amplitudes": [1, 2, 3], "sources": SOURCES[:3]}, "for each frequency or one for each source"),
        ({"amplitudes": torch.ones(1, requires_grad=True), "path": "unused"}, "keeps no history"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        simulate(**options)


@pytest.mark.parametrize("receivers", [[(5, 3), (0, 9)], [[(5, 3)], [(0, 9)]]], ids=["shared", "each source's own"])
def test_receivers_on_a_free_surface_are_refused(receivers):
    settings = {"sources": [(4, 4), (4, 8)], "frequencies": 0.1, "spacing": 1, "boundary": {"top": "free"}}
    with pytest.raises(ValueError, match=r"receiver off the free surface.*got \(0, 9\), on the top side"):
        simulate_survey(np.ones((12, 12)), receivers=receivers, **settings)


def test_a_saved_survey_with_receivers_on_a_free_surface_still_opens(tmp_path, monkeypatch):
    settings = {"sources": (4, 4), "receivers": [(0, 9), (5, 3)], "frequencies": 0.1, "spacing": 1, "path": tmp_path}
    with monkeypatch.context() as as_in_format_1:
        as_in_format_1.setattr("neuralhelm.surveys.survey.Survey.refuse_deaf_receivers", lambda self: None)
        saved = simulate_survey(np.ones((12, 12)), boundary="free", **settings)
    np.testing.assert_array_equal(simulate_survey(np.ones((12, 12)), boundary="free", **settings), saved)

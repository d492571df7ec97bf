"""Surveys in three dimensions."""

import numpy as np
import pytest
from discretisation.volumes import green
from scipy.sparse.linalg import spsolve
from surveys.differences import assert_gradient

from neuralhelm import HelmholtzProblem, invert_survey, simulate_survey
from neuralhelm.discretisation.assembly import Discretisation

SHAPE = (5, 6, 7)
GEOMETRY = {"sources": [(1.3, 4, 1), (3, 0.5, 5.5)], "frequencies": 0.12, "spacing": (1, 0.9, 1.1), "verbose": False}
SHARED, OWN = [(4, 0, 0), (2.5, 4.4, 6)], [[(1, 2, 3), (4, 0.5, 6)], [(2.2, 1, 0), (1, 1, 1)]]
MIXED = {"boundary": {"top": "free", "front": "rigid", "back": "sommerfeld", "left": "sponge"}, "layer_width": 2}
BLOCH = {"boundary": {"front": "periodic", "back": "periodic"}, "bloch_phase": 0.5, "layer_width": 2}


def rough_model(rng):
    return {
        "speed": rng.uniform(1.2, 1.6, SHAPE),
        "density": rng.uniform(1, 2, SHAPE),
        "quality": rng.uniform(9, 30, SHAPE),
    }


def test_a_uniform_medium_gives_the_spherical_wave():
    """Two rigid walls through the source keep the grid small, and each doubles the field."""
    source, receivers = (0, 0, 0.1), [(0.5, 0.45, 1.1), (0, 0.3, 1.15)]
    options = {"spacing": 1 / 6, "frequencies": 1, "boundary": {"top": "rigid", "front": "rigid"}}
    data = simulate_survey(np.ones((4, 4, 8)), sources=source, receivers=receivers, **options)
    np.testing.assert_allclose(data[0, 0], 4 * green(receivers, source), rtol=3e-3)


def test_it_matches_direct_solves_with_receivers_of_each_sources_own(rng):
    model = rough_model(rng) | MIXED
    problem = HelmholtzProblem(frequency=0.12, spacing=GEOMETRY["spacing"], **model)
    u = spsolve(problem.matrix(), problem.point_source(GEOMETRY["sources"]))
    expected = [problem.sample(*each) for each in zip(u.T, OWN, strict=True)]
    np.testing.assert_allclose(simulate_survey(receivers=OWN, **model, **GEOMETRY)[0], expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["speed", "density", "quality"])
@pytest.mark.parametrize(
    "options", [MIXED | {"receivers": SHARED}, BLOCH | {"receivers": OWN, "scheme": "seven-point"}], ids=["27", "7"]
)
def test_gradients_match_differences(name, options, rng):
    model = rough_model(rng)
    assert_gradient(lambda values: simulate_survey(**model | {name: values}, **options, **GEOMETRY), model[name], rng)


@pytest.mark.parametrize(("architecture", "job"), [("auto", "Solving on"), ("exact", "Factoring")])
def test_a_volume_too_large_to_solve_is_refused_before_anything_is_assembled(monkeypatch, architecture, job):
    monkeypatch.setattr(Discretisation, "block", None)
    monkeypatch.setattr("neuralhelm.solvers.volume_choice.available_bytes", lambda *device: 10**6)
    with pytest.raises(MemoryError, match=f"{job} a grid.*would fit"):
        simulate_survey(np.ones((40, 40, 40)), receivers=SHARED, architecture=architecture, **GEOMETRY)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sources": (1, 1)}, r"sources must be one or more \(z, y, x\) triples, as speed is 3-D"),
        ({"receivers": [(1, 1)]}, r"receivers must have shape \(receiver, 3\)"),
        ({"frequencies": [0.1, 0.3]}, "too coarse.*frequency of at most"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        simulate_survey(np.ones(SHAPE), **GEOMETRY | {"receivers": SHARED} | options)


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match=r"simulate_survey\(\) got an unexpected keyword argument 'qualty'"):
        simulate_survey(np.ones(SHAPE), receivers=SHARED, qualty=20, **GEOMETRY)
    with pytest.raises(TypeError, match=r"invert_survey\(\) got an unexpected keyword argument 'speed'"):
        invert_survey(np.ones((1, 2, 2), complex), np.ones(SHAPE), receivers=SHARED, speed=1, **GEOMETRY)

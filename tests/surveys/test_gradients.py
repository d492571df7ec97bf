"""Gradients by the adjoint method against central differences."""

import pickle

import numpy as np
import pytest
import torch
from surveys.differences import assert_gradient

from neuralhelm import HelmholtzProblem, NeuralHelmholtzPreconditioner, simulate_survey
from neuralhelm.solvers.succession import Succession
from neuralhelm.surveys import survey

SHAPE = (18, 23)
GEOMETRY = {"sources": [(2.3, 4), (9, 20.5), (16, 1)], "receivers": [(0, 0), (5.5, 22), (17, 9.2)], "spacing": 1}


@pytest.mark.parametrize("name", ["speed", "density", "quality", "amplitudes"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"boundary": {"top": "sommerfeld", "left": "rigid", "right": "sponge"}, "scheme": "five-point"},
        {
            "boundary": {"left": "periodic", "right": "periodic"},
            "bloch_phase": 1,
            "receivers": [[(3, 4)], [(5, 6)], [(7, 8)]],
        },
    ],
)
def test_survey(name, options, rng):
    model = {
        "speed": rng.uniform(1, 1.4, SHAPE),
        "density": rng.uniform(1, 2, SHAPE),
        "quality": rng.uniform(9, 30, SHAPE),
    }
    model["amplitudes"] = rng.standard_normal((2, 3, 2)) @ [1, 1j]
    settings = GEOMETRY | options | {"frequencies": [0.07, 0.11], "verbose": False}
    assert_gradient(lambda values: simulate_survey(**model | {name: values}, **settings), model[name], rng)


@pytest.mark.parametrize("boundary", ["pml", "sponge"])
@pytest.mark.parametrize("architecture", ["exact", "two-grid"])
def test_a_uniform_model_with_round_numbers(boundary, architecture, rng):
    settings = GEOMETRY | {"frequencies": 0.1, "boundary": boundary, "architecture": architecture, "verbose": False}
    assert_gradient(lambda speed: simulate_survey(speed, **settings), np.ones(SHAPE), rng)


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("trans", ["N", "T", "H"])
def test_solve_follows_the_problems_speed(trans, rng):
    f = rng.standard_normal((2, *SHAPE))

    def field(speed):
        problem = HelmholtzProblem(speed, frequency=0.1, spacing=1, density=speed**2, layer_width=5)
        b = problem.source(f)
        return problem.field(
            NeuralHelmholtzPreconditioner().fit(problem).solve(b, trans=trans, x0=np.ones(b.shape), rtol=1e-12)
        )

    assert_gradient(field, rng.uniform(1, 1.4, SHAPE), rng)


def test_sources_and_samples_follow_their_arguments(rng):
    problem = HelmholtzProblem(rng.uniform(1, 1.4, SHAPE), frequency=0.1, spacing=1, layer_width=5)
    precond = NeuralHelmholtzPreconditioner().fit(problem)
    assert_gradient(lambda f: problem.sample(precond.solve(problem.source(f)), [(3, 4.5)]), rng.random(SHAPE) + 1j, rng)


def test_the_backward_pass_sets_nothing_up_and_a_pickle_drops_the_history(rng, monkeypatch):
    speed = torch.tensor(rng.uniform(1, 1.4, SHAPE), dtype=torch.float32, requires_grad=True)
    problem = HelmholtzProblem(speed, frequency=0.1, spacing=1)
    precond, b = NeuralHelmholtzPreconditioner().fit(problem), np.ones(problem.grid_shape)
    u = precond.solve(b)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(precond)).solve(b), u.detach())
    with torch.no_grad():
        np.testing.assert_allclose(problem.matrix() @ u.numpy(force=True).ravel(), 1, atol=1e-6)
    monkeypatch.delattr(Succession, "_use_exact")
    u.abs().sum().backward()
    assert speed.grad.dtype == torch.float32
    assert speed.grad.all()


def test_fields_for_which_there_is_no_room_are_solved_again(rng, monkeypatch):
    monkeypatch.setattr(survey, "available_bytes", lambda: 0)
    settings = GEOMETRY | {"frequencies": 0.1, "verbose": False}
    assert_gradient(lambda speed: simulate_survey(speed, **settings), rng.uniform(1, 1.4, SHAPE), rng)


def test_a_gradient_is_whole_or_refused(rng):
    speed = torch.tensor(rng.uniform(1, 1.4, SHAPE), requires_grad=True)
    problem = HelmholtzProblem(speed, frequency=0.1, spacing=1, layer_width=5)
    with torch.no_grad():
        precond = NeuralHelmholtzPreconditioner().fit(problem)
    for source in GEOMETRY["sources"]:
        problem.sample(precond.solve(problem.point_source(source)), GEOMETRY["receivers"]).abs().sum().backward()
    total = simulate_survey(speed, frequencies=0.1, layer_width=5, **GEOMETRY).abs().sum()
    np.testing.assert_allclose(speed.grad, torch.autograd.grad(total, speed, retain_graph=True)[0], atol=1e-9)

    b = problem.point_source((3, 4))
    assert isinstance(problem.field(precond.solve_with_info(b).x), np.ndarray)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(total, speed, create_graph=True)
    with pytest.raises(ValueError, match="no history"):
        problem.matrix()
    with pytest.raises(ValueError, match="Fit the problem again"):
        pickle.loads(pickle.dumps(precond)).solve(b)


def small_problem(speed):
    padded = torch.nn.functional.pad(speed, (1, 1, 1, 1), value=1)
    return HelmholtzProblem(padded, frequency=0.1, spacing=1, layer_width=3)


@pytest.mark.parametrize("fitted", ["its matrix", "a constant twin", "a tracked twin"])
@pytest.mark.parametrize("scattered", [False, True])
def test_a_solve_with_a_copy_of_the_matrix_has_the_whole_gradient(fitted, scattered, rng):
    def data(speed):
        problem = small_problem(speed)
        with torch.no_grad():
            A = problem.matrix().tocsc()
        A = {"a constant twin": small_problem(speed.detach()), "a tracked twin": small_problem(speed)}.get(fitted, A)
        b = problem.scattering_source(np.ones((8, 9)), 1.0) if scattered else problem.point_source((3, 4))
        return sum(
            problem.sample(NeuralHelmholtzPreconditioner().fit(each).solve(b), [(5, 6)]) for each in (A, problem)
        )

    assert_gradient(data, rng.uniform(1, 1.4, (6, 7)), rng)


def test_born_modelling_keeps_its_matrix_fixed(rng):
    background = small_problem(torch.ones(6, 7))
    precond = NeuralHelmholtzPreconditioner().fit(background)

    def data(speed):
        return background.sample(precond.solve(small_problem(speed).scattering_source(np.ones((8, 9)), 1.0)), [(5, 6)])

    assert_gradient(data, rng.uniform(1, 1.4, (6, 7)), rng)


@pytest.mark.parametrize("route", ["a changed matrix", "another solver", "a source by hand"])
def test_a_gradient_that_misses_the_matrix_is_refused(route, rng):
    speed, strength = torch.tensor(rng.uniform(1, 1.4, (6, 7)), requires_grad=True), torch.ones((), requires_grad=True)
    problem = small_problem(speed)
    with torch.no_grad():
        A = problem.matrix() * (2 if route == "a changed matrix" else 1)
    b = strength * (torch.ones(A.shape[0]) if route == "a source by hand" else problem.point_source((3, 4)))
    if route == "another solver":
        u = torch.linalg.solve(torch.from_numpy(A.toarray()), b)
    else:
        u = NeuralHelmholtzPreconditioner().fit(A).solve(b)
    size = problem.sample(u, (5, 6)).abs()
    assert torch.autograd.grad(size, strength, retain_graph=True)[0].item() == pytest.approx(size.item(), rel=1e-5)
    size = size + problem.sample(NeuralHelmholtzPreconditioner().fit(problem).solve(b), (5, 6)).abs()
    with pytest.raises(ValueError, match="Fit the problem itself"):
        size.backward()


def test_a_scattered_field_follows_the_model_and_the_background(rng):
    def field(speeds):
        inside, around = (torch.nn.functional.pad(each, (1, 1, 1, 1), value=1) for each in speeds)
        problem = HelmholtzProblem(inside, frequency=0.1, spacing=1, layer_width=3)
        b = problem.scattering_source(np.ones(inside.shape), around)
        return problem.field(NeuralHelmholtzPreconditioner().fit(problem).solve(b))

    assert_gradient(field, rng.uniform(1, 1.4, (2, 6, 7)), rng)


@pytest.mark.parametrize("name", ["sources", "receivers", "frequencies", "spacing", "bloch_phase"])
def test_a_survey_refuses_what_it_has_no_gradient_for(name):
    settings = GEOMETRY | {"frequencies": 0.1, "bloch_phase": 0, "verbose": False}
    tracked = {name: torch.tensor(settings[name], dtype=torch.float64, requires_grad=True)}
    with pytest.raises(ValueError, match=f"{name} requires a gradient"):
        simulate_survey(np.ones(SHAPE), **settings | tracked)
    with torch.no_grad():
        data = simulate_survey(np.ones(SHAPE), **settings | tracked)
    np.testing.assert_array_equal(data, simulate_survey(np.ones(SHAPE), **settings))


def test_a_problem_refuses_what_it_has_no_gradient_for():
    problem, place = HelmholtzProblem(np.ones(SHAPE), frequency=0.1, spacing=1), torch.ones(2, requires_grad=True)
    with pytest.raises(ValueError, match="frequency requires a gradient"):
        HelmholtzProblem(np.ones(SHAPE), frequency=place[0] / 10, spacing=1)
    with pytest.raises(ValueError, match="positions requires a gradient"):
        problem.point_source(place)
    with pytest.raises(ValueError, match="positions requires a gradient"):
        problem.sample(np.ones(problem.grid_shape), place)

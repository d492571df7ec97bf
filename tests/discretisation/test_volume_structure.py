"""The matrix, sources and receivers of a volume, and the pieces that they are made in."""

import functools
import inspect
import tracemalloc

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse
import torch
from discretisation.exact_waves import K, relative_error, solve, uniform

from neuralhelm import HelmholtzProblem
from neuralhelm.discretisation import assembly, points, weighting
from neuralhelm.discretisation.medium import Medium, MediumOptions

SHAPE, SPACING = (4, 5, 6), (0.07, 0.09, 0.1)
MIXED = {"top": "free", "bottom": "sommerfeld", "front": "rigid", "back": "sponge"}
WRAPPED = {"top": "rigid", "front": "periodic", "back": "periodic", "left": "sommerfeld"}
BLOCH = {"boundary": "periodic", "bloch_phase": (0.3, -0.7, 1.1)}


def rough_model(shape=SHAPE):
    speed, density, quality = np.random.default_rng(0).uniform(1, 3, (3, *shape))
    return {"speed": speed, "density": density**3, "quality": 20 * quality}


def rough_problem(shape=SHAPE, **options):
    return HelmholtzProblem(**{"frequency": 1, "spacing": SPACING, "layer_width": 2} | rough_model(shape) | options)


def positions_in(problem, count, rng):
    return rng.uniform(0.02, 1, (count, problem.speed.ndim)) * np.subtract(problem.speed.shape, 1) * problem.spacing


@pytest.fixture
def cut_small(monkeypatch):
    def cut(nodes):
        for module, name in ((assembly, "_BLOCK_NODES"), (weighting, "PATCH_NODES"), (points, "PATCH_NODES")):
            monkeypatch.setattr(module, name, nodes)

    return cut


def test_the_seven_point_scheme_is_the_textbook_one():
    second = [
        scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n - 2, n - 2)) / h**2
        for n, h in zip(SHAPE, SPACING, strict=True)
    ]
    exact = functools.reduce(scipy.sparse.kronsum, second[::-1]) - K**2 * scipy.sparse.eye_array(24)
    problem = uniform(SHAPE, spacing=SPACING, boundary="free", scheme="seven-point")
    assert relative_error(problem.matrix().toarray(), exact.toarray()) < 1e-14


@pytest.mark.parametrize("scheme", ["accurate", "seven-point"])
@pytest.mark.parametrize("shape", [(2, 1, 1), (2, 2, 3), SHAPE], ids=str)
@pytest.mark.parametrize("boundary", ["periodic", "sommerfeld", MIXED, WRAPPED], ids=str)
def test_rows_times_volume_over_density_are_symmetric(boundary, shape, scheme):
    problem = rough_problem(shape, boundary=boundary, scheme=scheme)
    axes = problem.discretisation.axes
    density = rough_model(shape)["density"][np.ix_(*(axis.model_nodes(np.arange(axis.size)) for axis in axes))]
    volumes = functools.reduce(np.multiply.outer, [axis.cell_lengths for axis in axes])
    scaled = (volumes / density).reshape(-1, 1) * problem.matrix().toarray()
    assert len(problem.stencil().offsets) == (27 if scheme == "accurate" else 7)
    assert relative_error(scaled.T, scaled) < 1e-13


@pytest.mark.parametrize("boundary", [MIXED, WRAPPED], ids=str)
def test_reciprocity(boundary, rng):
    problem = rough_problem(boundary=boundary)
    places = positions_in(problem, 4, rng)
    density = scipy.ndimage.map_coordinates(rough_model()["density"], (places / SPACING).T, order=1)
    data = density[:, None] * problem.sample(solve(problem, problem.point_source(places)), places)
    assert relative_error(data.T, data) < 1e-11


def test_no_axis_is_special(rng):
    problem = rough_problem(boundary=MIXED)
    turned = HelmholtzProblem(
        **{name: values.transpose(1, 2, 0) for name, values in rough_model().items()},
        frequency=1,
        spacing=np.roll(SPACING, -1),
        layer_width=2,
        boundary={"left": "free", "right": "sommerfeld", "top": "rigid", "bottom": "sponge"},
    )
    source = positions_in(problem, 1, rng)[0]
    field = problem.field(solve(problem, problem.point_source(source)))
    expected = turned.field(solve(turned, turned.point_source(np.roll(source, -1))))
    assert relative_error(field.transpose(1, 2, 0), expected) < 1e-11


@pytest.mark.parametrize("options", [{"boundary": MIXED, "quality": None}, {"boundary": WRAPPED}, BLOCH], ids=str)
def test_pieces_join_seamlessly(options, cut_small, rng):
    problem = rough_problem((7, 6, 5), **options)
    places, u = positions_in(problem, 5, rng), rng.standard_normal((np.prod(problem.grid_shape), 2))
    places[0] = np.multiply((2, 0, 4), SPACING)

    def results():
        sources = problem.point_source(places), problem.source(problem.speed)
        return problem.stencil().coefficients.numpy(), *sources, problem.field(u), problem.sample(u, places)

    whole = results()
    cut_small(20)
    for pieced, expected in zip(results(), whole, strict=True):
        assert relative_error(pieced, expected) < 1e-13


@pytest.mark.parametrize("options", [{"boundary": MIXED}, BLOCH], ids=str)
def test_gradients_pass_through_the_pieces(options, cut_small, rng):
    cut_small(90)
    places = positions_in(rough_problem(), 3, rng)

    def response(weights, speed, density, quality):
        problem = rough_problem(speed=speed, density=density, quality=quality, **options)
        b = torch.as_tensor(problem.point_source(places, weights=weights) + problem.point_source(places)[:, 0])
        b = b + torch.as_tensor(problem.source(speed))
        u = problem.stencil().apply(b.view(1, *problem.grid_shape))[0]
        return sum(torch.as_tensor(each).abs().square().sum() for each in (problem.sample(u, places), problem.field(u)))

    inputs = [torch.tensor(each, requires_grad=True) for each in (np.array([1, 2j, -3]), *rough_model().values())]
    gradients = torch.autograd.grad(response(*inputs), inputs)
    inputs = [each.detach() for each in inputs]
    for place, (values, gradient) in enumerate(zip(inputs, gradients, strict=True)):
        step = 1e-5 * values * torch.from_numpy(rng.standard_normal(values.shape))
        up, down = (response(*inputs[:place], values + sign * step, *inputs[place + 1 :]) for sign in (1, -1))
        assert (gradient.conj() * step).real.sum().item() == pytest.approx((up - down).item() / 2, rel=1e-5)


@pytest.mark.parametrize("shape", [(9, 8), SHAPE], ids=str)
@pytest.mark.parametrize("columns", [(), (1,), (3,)], ids=str)
def test_weights_mix_the_columns(shape, columns, rng):
    problem = rough_problem(shape, spacing=0.1, boundary={"top": "free"})
    places, weights = positions_in(problem, 7, rng), rng.standard_normal((7, *columns, 2)) @ [1, 1j]
    mixed, expected = problem.point_source(places, weights=weights), problem.point_source(places) @ weights
    assert mixed.shape == expected.shape
    assert relative_error(mixed, expected) < 1e-13
    np.testing.assert_allclose(problem.point_source(places[0], weights=2j), 2j * problem.point_source(places[0]))


def test_a_transducer_of_many_points_takes_little_memory(rng):
    problem = uniform((16, 16, 16), boundary="periodic", scheme="seven-point")
    places, weights, saved = positions_in(problem, 16_000, rng), torch.ones(16_000, requires_grad=True), []
    tracemalloc.start()
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each.nbytes) or each, lambda each: each):
        b = problem.point_source(places, weights=weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + sum(saved) < 30e6
    assert b.sum().item() * 0.1**3 == pytest.approx(16_000)


def test_autograd_keeps_the_model_and_no_temporaries():
    speed, saved = torch.ones((20, 20, 20), dtype=torch.float64, requires_grad=True), {}
    problem = HelmholtzProblem(speed, frequency=1, spacing=0.1)
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.setdefault(id(each), each), lambda each: each):
        problem.stencil()
    assert sum(each.nbytes for each in saved.values()) == speed.nbytes


def test_no_points_give_empty_results():
    problem, nowhere = rough_problem(), np.zeros((0, 3))
    size = np.prod(problem.grid_shape)
    assert problem.point_source(nowhere).shape == (size, 0)
    assert not problem.point_source(nowhere, weights=[]).any()
    assert problem.sample(np.ones(size), nowhere).shape == (0,)
    assert problem.sample(np.ones((size, 0)), np.zeros((2, 3))).shape == (0, 2)


def test_a_volume_describes_itself():
    problem = uniform(SHAPE, spacing=SPACING, boundary={"front": "free"})
    assert list(problem.boundary) == ["top", "bottom", "front", "back", "left", "right"]
    assert "4 x 5 x 6 nodes (grid 28 x 16 x 30), frequency=1, spacing=(0.07, 0.09, 0.1)" in repr(problem)


def test_the_keywords_are_the_fields_of_the_medium():
    assert ["speed", "spacing", *MediumOptions.__annotations__] == list(inspect.signature(Medium).parameters)


@pytest.mark.parametrize(
    ("shape", "options", "error", "message"),
    [
        (SHAPE, {"scheme": "five-point"}, ValueError, "'five-point' is for 2-D models.*'seven-point'"),
        ((4, 5), {"scheme": "seven-point"}, ValueError, "'seven-point' is for 3-D models.*'five-point'"),
        ((4, 5), {"boundary": {"front": "free"}}, ValueError, "'front', which only a 3-D model has"),
        (SHAPE, {"spacing": (0.1, 0.1)}, ValueError, r"spacing must be a number or a \(z, y, x\) triple"),
        (SHAPE, {"boundary": {"back": "periodic"}}, ValueError, "got front 'pml' and back 'periodic'"),
        (SHAPE, {"boundary": "periodic", "bloch_phase": 1}, ValueError, r"\(z, y, x\) triple; got 1.0 with 3"),
        (SHAPE, {"spacing": (0.1, 0.3, 0.1)}, ValueError, "too coarse.*spacing of at most 0.25"),
        (SHAPE, {"layer_width": 5000}, MemoryError, "10004 x 10005 x 10006 nodes"),
        (SHAPE, {"densty": 1}, TypeError, r"HelmholtzProblem\(\) got an unexpected keyword argument 'densty'"),
        ((2, 2, 2, 2), {}, ValueError, r"or a 3-D one of shape \(nz, ny, nx\)"),
    ],
)
def test_bad_arguments_are_named(shape, options, error, message):
    with pytest.raises(error, match=message):
        uniform(shape, **options)


@pytest.mark.parametrize(
    ("positions", "weights", "message"),
    [
        ((0.1, 0.1), None, r"one \(z, y, x\) triple or have shape \(k, 3\)"),
        ((0.1, 0.5, 0.1), None, "z from 0 to 0.3, y from 0 to 0.4 and x from 0 to 0.5"),
        ((0.1, 0, 0.2), None, r"got \(0.1, 0, 0.2\), on the front side"),
        ([(0.1, 0.1, 0.1)] * 2, [1, 2, 3], r"weights must have shape \(2,\) or \(2, m\)"),
        ([(0.1, 0.1, 0.1)] * 2, [1, np.nan], "weights must be finite"),
    ],
)
def test_bad_sources_are_named(positions, weights, message):
    with pytest.raises(ValueError, match=message):
        uniform(SHAPE, boundary={"front": "free"}).point_source(positions, weights=weights)


def test_a_problem_made_in_inference_mode_still_follows_its_weights():
    with torch.inference_mode():
        problem = rough_problem()
    weights = torch.ones(1, dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(problem.point_source([SPACING], weights=weights).real.sum(), weights)
    assert slope.item() == pytest.approx(problem.point_source(SPACING).real.sum())

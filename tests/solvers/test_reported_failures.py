"""What people have reported against other Helmholtz solvers. Any warning fails a test."""

import gc

import numpy as np
import pytest
import scipy.sparse as sp
from samples import distance, noise, residual
from scipy.sparse.linalg import gmres, spsolve
from scipy.special import hankel1

from neuralhelm import ConvergenceError, HelmholtzProblem, NeuralHelmholtzPreconditioner, datasets

SMALL, LARGE = (30, 41), (170, 181)
PAPER = {"mgcfnn": 12.8, "mgcnn": 12.8, "mgfnn": 6.425, "fnn": 6.425}


def uniform(shape, **options):
    return HelmholtzProblem(np.ones(shape), frequency=0.1, spacing=1, **options)


@pytest.fixture(
    scope="module",
    params=[("auto", SMALL), ("auto", LARGE), ("exact", LARGE), *((name, None) for name in PAPER)],
    ids=str,
)
def base(request):
    """An estimator, its matrix and a source. The paper's networks get the uniform medium that they are meant for."""
    architecture, shape = request.param
    if shape:
        A = uniform(shape).matrix()
    else:
        A = datasets.make_paper_problem(speed=[[1]], size=63, points_per_wavelength=PAPER[architecture]).matrix
    precond = NeuralHelmholtzPreconditioner(architecture=architecture).fit(A)
    assert (precond.architecture_ == "two-grid") == (request.param == ("auto", LARGE))
    return precond, A, noise(np.random.default_rng(0), A.shape[0])


@pytest.fixture(params=[SMALL, LARGE], ids=["factored", "cycle"])
def shape(request):
    return request.param


def field_of(problem, b):
    return problem.field(NeuralHelmholtzPreconditioner().fit(problem).solve(b))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_scaling_b_or_the_matrix_changes_no_count(base, scale):
    precond, A, b = base
    count, rescaled = (
        precond.solve_with_info(b).iterations,
        NeuralHelmholtzPreconditioner(**precond.get_params()).fit(scale * A),
    )
    for result, matrix, source in (
        (precond.solve_with_info(scale * b), A, scale * b),
        (rescaled.solve_with_info(b), scale * A, b),
    ):
        assert result.iterations == count
        assert result.history[-1] <= 1e-7 < result.history[:-1].min()
        assert result.residual == pytest.approx(residual(matrix, result.x, source), rel=1e-3, abs=1e-13)


def test_what_is_solved_already_takes_no_iteration(base):
    precond, A, b = base
    x = precond.solve(b, rtol=1e-9)
    assert precond.solve_with_info(b, x0=x).iterations == precond.solve_with_info(0 * b).iterations == 0
    result = precond.solve_with_info(np.column_stack([b, 0 * b, 2 * b]))
    assert result.column_iterations[1] == 0
    assert not result.x[:, 1].any()
    assert max(residual(A, result.x[:, 0], b), residual(A, result.x[:, 2], 2 * b)) <= 1e-7


def test_the_type_of_a_source_does_not_matter(base):
    precond, _, b = base
    fields = [precond.solve((9 * b.real).round().astype(kind)) for kind in (np.int8, int, np.float32, float, complex)]
    assert fields[0].imag.any()
    for field in fields:
        np.testing.assert_array_equal(field, fields[-1])


def test_a_real_matrix_and_source_converge_in_scipys_gmres(shape, rng):
    A = uniform((shape[0] + 40, shape[1] + 40), boundary="free").matrix().real
    b = rng.standard_normal(A.shape[0])
    x, info = gmres(A, b, M=NeuralHelmholtzPreconditioner().fit(A).as_linear_operator(), rtol=1e-7, maxiter=5)
    assert (info, x.dtype) == (0, float)
    assert residual(A, x, b) <= 1e-7


def like_young1c(rng):
    """Five points on 29 x 29, with rows scaled by two media and with damping in some rows only."""
    second = sp.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(29, 29))
    is_inner = (np.hypot(*np.indices((29, 29)) - 14) < 8).ravel()
    diagonal = np.where(is_inner, 0.6, 0.3) - 0.1j * (rng.random(841) < 0.2)
    return sp.diags_array(np.where(is_inner, 22.6, 128)) @ (sp.kronsum(second, second) + sp.diags_array(diagonal))


def lossy_with_density(rng):
    return uniform((14, 17), density=rng.uniform(1, 2, (14, 17)), quality=15, layer_width=8).matrix()


@pytest.mark.parametrize("architecture", ["auto", "two-grid"])
@pytest.mark.parametrize("build", [like_young1c, lossy_with_density])
def test_transposed_solves_match_a_dense_solve(build, architecture, rng):
    A = build(rng)
    precond, b = NeuralHelmholtzPreconditioner(architecture=architecture, rtol=1e-11).fit(A), noise(rng, A.shape[0])
    assert abs(A - A.T).max() > 0.01
    for trans, matrix in (("T", A.T), ("H", A.conj().T)):
        assert distance(precond.solve(b, trans=trans), np.linalg.solve(matrix.toarray(), b)) < 1e-8


def test_transposed_solves_and_an_operator_whose_estimator_has_moved_on(base):
    fitted, A, b = base
    assert (
        max(residual(A.T, fitted.solve(b, trans="T"), b), residual(A.conj().T, fitted.solve(b, trans="H"), b)) <= 1e-7
    )
    precond = NeuralHelmholtzPreconditioner(**fitted.get_params()).fit(A)
    M = precond.as_linear_operator()
    precond.set_params(architecture="exact").fit(sp.eye_array(4))
    del precond
    gc.collect()
    assert residual(A, gmres(A, b, M=M, rtol=1e-7, maxiter=5)[0], b) <= 1e-7


def test_a_source_on_a_free_surface_is_refused_and_one_below_has_its_image(shape):
    problem, (z, x) = uniform(shape, boundary={"top": "free"}), np.indices(shape)
    with pytest.raises(ValueError, match="pressure is zero by definition"):
        problem.point_source((0, 20))
    far = np.hypot(z - 2, x - 20) > 10
    direct, image = (0.25j * hankel1(0, 0.2 * np.pi * np.hypot(z - depth, x - 20)[far]) for depth in (2, -2))
    assert distance(field_of(problem, problem.point_source((2, 20)))[far], direct - image) < 1e-3


@pytest.mark.parametrize("sides", ["periodic", "rigid"])
def test_a_line_source_gives_a_plane_wave(shape, sides):
    shape = shape[0], shape[1] + 20
    problem, depths = uniform(shape, boundary={"left": sides, "right": sides}), np.indices(shape)[0]
    field = field_of(problem, problem.source(1.0 * (depths == 5)))
    assert abs(field - field[:, :1]).max() < 1e-4 * abs(field).max()
    assert distance(field[9:], 0.5j / (0.2 * np.pi) * np.exp(0.2j * np.pi * (depths[9:] - 5))) < 1e-3


@pytest.mark.parametrize("architecture", ["auto", "two-grid"])
def test_too_few_iterations_end_plainly(architecture):
    z, x = np.indices(LARGE)
    problem = HelmholtzProblem(np.where(np.hypot(z - 80, x - 90) < 40, 1, 10), frequency=0.1, spacing=1)
    precond, b = (
        NeuralHelmholtzPreconditioner(architecture=architecture, max_iter=2).fit(problem),
        problem.point_source((70, 80)),
    )
    result = precond.solve_with_info(b)
    assert (result.converged, result.iterations) == (False, 2)
    assert result.residual == pytest.approx(residual(problem.matrix(), result.x, b))
    with pytest.raises(ConvergenceError, match=r"(?i)not converged"):
        precond.solve(b)


@pytest.mark.parametrize("inclusion", [0.8, 3])
def test_total_less_incident_has_no_spot_at_the_source_or_in_the_layer(shape, inclusion):
    z, x = np.indices(shape)
    background = uniform(shape)
    problem = HelmholtzProblem(np.where(np.hypot(z - 18, x - 28) < 5, inclusion, 1), frequency=0.1, spacing=1)
    total, incident = (
        NeuralHelmholtzPreconditioner().fit(each).solve(each.point_source((5.5, 6))) for each in (problem, background)
    )
    # The difference is a free wave wherever the two media agree, so it has no source there.
    sources = abs(background.matrix() @ (total - incident)).reshape(problem.grid_shape)
    outside = np.hypot(*np.indices(sources.shape) - 24 - np.array([18, 28])[:, None, None]) > 7
    assert sources[outside].max() < 1e-5 * sources.max()
    if shape == SMALL:
        assert distance(total, spsolve(problem.matrix(), problem.point_source((5.5, 6)))) < 1e-6

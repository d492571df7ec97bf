import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pyamg
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
import torch
from samples import ESTIMATOR_CHECKS, distance, helmholtz, noise, random_stencil, residual
from scipy.linalg import LinAlgWarning
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

from neuralhelm import ConvergenceError, HelmholtzProblem, NeuralHelmholtzPreconditioner, SingularMatrixError
from neuralhelm.linalg.direct import SparseInverse

SHAPE = (70, 83)
SIZE = SHAPE[0] * SHAPE[1]


@pytest.fixture(params=["two-grid", "exact", "splu"])
def method(request):
    return request.param


def prepared(method, convention="pml", scale=1, **options):
    A = helmholtz(convention) * scale
    if method == "splu":
        order = np.random.default_rng(1).permutation(SIZE)
        A = A[order][:, order]
    precond = NeuralHelmholtzPreconditioner(architecture="auto" if method == "splu" else method, **options).fit(A)
    assert ("splu" in precond.reason_) == (method == "splu")
    return A, precond


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("trans", "NTH")
@pytest.mark.parametrize("convention", ["pml", "nine_point", "identity_rows", "density"])
def test_agrees_with_a_direct_solve(rng, method, convention, trans):
    A, precond = prepared(method, convention)
    b = noise(rng, SIZE, 2)
    exact = spla.splu(sp.csc_array(A, dtype=complex)).solve(b, trans)
    assert distance(precond.solve(b, rtol=1e-11, trans=trans), exact) < 1e-8


@pytest.mark.parametrize("architecture", ["auto", "two-grid"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (7, 1), (2, 2), (3, 5), (11, 13), (2, 301), (97, 5), (31, 37)])
def test_any_shape(rng, architecture, shape):
    for boundary in ("sommerfeld", "pml"):
        problem = HelmholtzProblem(1 + rng.random(shape) / 9, frequency=0.08, spacing=1, boundary=boundary, quality=30)
        A = problem.matrix()
        b = noise(rng, A.shape[0])
        assert residual(A, NeuralHelmholtzPreconditioner(architecture=architecture).fit(A).solve(b), b) <= 1e-7


@pytest.mark.parametrize("seed", range(20))
def test_auto_solves_what_splu_solves(seed):
    rng = np.random.default_rng(seed)
    if seed % 2:
        A = random_stencil(rng, tuple(rng.integers(1, 30, 2)), rng.integers(0, 3, 2)).to_csr()
        A.setdiag(A.diagonal() * (seed % 4 == 1 or A.nnz < 3 * A.shape[0]))
    else:
        size = rng.integers(2, 300)
        A = sp.random_array((size, size), density=0.03, rng=rng) + sp.eye_array(size).tocsr()[rng.permutation(size)]
    b = A @ noise(rng, A.shape[0])
    assert residual(A, NeuralHelmholtzPreconditioner().fit(A).solve(b), b) <= 1e-7


@pytest.mark.parametrize(
    "kind", ["csr_matrix", "csc_array", "coo_array", "dia_matrix", "lil_array", "dok_array", "bsr_array"]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128, np.int64])
def test_any_format_and_precision(rng, kind, dtype):
    A = 1e4 * helmholtz("closed_cavity", (20, 23))
    A, b = getattr(sp, kind)(A.astype(dtype)), noise(rng, 460)
    precond = NeuralHelmholtzPreconditioner().fit(A)
    assert precond.grid_shape_ == (20, 23)
    assert residual(A, precond.solve(b), b) < 1e-12


def test_shapes_and_kinds_of_right_hand_side(rng):
    _, precond = prepared("two-grid")
    b = rng.integers(-9, 9, SIZE)
    x = precond.solve(b)
    backwards = b[::-1].astype(complex)[::-1]
    backwards.flags.writeable = False
    for same in (b.astype(np.float32), backwards, b.tolist(), b[:, None], b.reshape(SHAPE), sp.csc_array(b[:, None])):
        result = precond.solve(same)
        assert (result.shape, result.dtype) == (np.shape(same), np.complex128)
        assert np.array_equal(result.ravel(), x)
    assert torch.equal(precond.solve(torch.tensor(b.reshape(SHAPE), dtype=torch.float32)), torch.tensor(x).view(SHAPE))
    assert precond.solve(np.empty((SIZE, 0))).shape == (SIZE, 0)


def test_columns_are_independent(rng, method, monkeypatch):
    monkeypatch.setattr("neuralhelm.solvers.choice._NUMBERS_AT_ONCE", 3 * SIZE)
    A, precond = prepared(method)
    b, x0 = noise(rng, SIZE, 5) * [1, 0, 1e-200, 1, 1e200], np.zeros((SIZE, 5), complex)
    x0[:, 1], x0[:, 3] = 1, precond.solve(b[:, 3], rtol=1e-10)
    result = precond.solve_with_info(b, x0=x0)
    assert result.converged
    assert (result.column_iterations == 0).tolist() == [False, True, False, True, False]
    assert not result.x[:, 1].any()
    for column, scale in ((0, 1), (2, 1e200), (3, 1), (4, 1e-200)):
        true = residual(A, scale * result.x[:, column], scale * b[:, column])
        assert result.column_residuals[column] == pytest.approx(true, rel=0.01, abs=1e-13)


@pytest.mark.parametrize("scale", [1e-60, 1e-30, 1e30, -1e60j])
def test_scale_changes_nothing(rng, method, scale):
    b = noise(rng, SIZE)
    expected = prepared(method)[1].solve_with_info(b)
    A, precond = prepared(method, scale=scale)
    result = precond.solve_with_info(b)
    assert result.iterations == expected.iterations == len(result.history) - 1
    assert result.history[-1] == result.residual <= 1e-7 < result.history[-2]
    assert residual(A, precond.as_linear_operator() @ (b / scale), b / scale) < 0.1


def test_goes_down_to_rounding_and_then_says_so(rng, method):
    A, precond = prepared(method)
    b = noise(rng, SIZE)
    assert residual(A, precond.solve(b, rtol=1e-13), b) < 1.1e-13
    with pytest.raises(ConvergenceError, match="Rounding"):
        precond.solve(b, rtol=1e-20)
    assert precond.architecture_ == method.replace("splu", "exact")


@pytest.mark.parametrize("convention", ["pml", "nine_point", "identity_rows", "closed_cavity"])
def test_operator_is_one_linear_map_with_an_adjoint(rng, method, convention):
    M = prepared(method, convention)[1].as_linear_operator()
    u, v = noise(rng, 2, SIZE)
    first, second = M @ u, M @ v
    assert not np.shares_memory(first, second)
    assert np.array_equal(M @ u, first)
    assert distance(M @ (u + 2j * v), first + 2j * second) < 1e-4
    assert distance(M @ np.stack([u, v], 1), np.stack([first, second], 1)) < 1e-4
    assert abs(np.vdot(v, first) - np.vdot(M.rmatvec(v), u)) < 1e-5 * np.linalg.norm(v) * np.linalg.norm(first)
    assert (M.H @ u[:, None]).shape == (SIZE, 1)


@pytest.mark.parametrize(
    "solver", [spla.gmres, spla.bicgstab, spla.gcrotmk, spla.lgmres, spla.bicg, pyamg.krylov.fgmres]
)
@pytest.mark.parametrize("convention", ["pml", "closed_cavity"])
def test_operator_works_in_other_solvers(rng, method, convention, solver):
    A, precond = prepared(method, convention)
    b = rng.standard_normal(SIZE).astype(A.dtype)
    tolerance = {"tol" if solver is pyamg.krylov.fgmres else "rtol": 1e-7}
    x, info = solver(A, b, M=precond.as_linear_operator(), maxiter=20, **tolerance)
    assert (info, x.dtype) == (0, A.dtype)
    assert residual(A, x, b) < 2e-7


def test_inputs_stay_unchanged_and_are_not_kept(rng, method):
    A, precond = prepared(method)
    original, b, x0 = A.copy(), noise(rng, SIZE), noise(rng, SIZE) / 1e3
    copies = b.copy(), x0.copy()
    precond.fit(A)
    assert abs(A - original).max() == 0
    A.data[:] = 0
    assert residual(original, precond.solve(b, x0=x0), b) <= 1e-7
    assert np.array_equal([b, x0], copies)


def test_operator_outlives_its_estimator(rng, method):
    _, precond = prepared(method)
    M, b = precond.as_linear_operator(), noise(rng, SIZE)
    before = M @ b
    precond.fit(helmholtz("sponge", (20, 20)))
    del precond
    gc.collect()
    assert np.array_equal(M @ b, before)


@pytest.mark.parametrize("trans", "NTH")
def test_gradient_in_the_right_hand_side(rng, trans):
    A, precond = prepared("two-grid", "nine_point", rtol=1e-11)
    b, weights = torch.tensor(noise(rng, SIZE), requires_grad=True), noise(rng, SIZE)
    precond.solve(b, trans=trans).backward(torch.tensor(weights))
    matrix = {"N": A, "T": A.T, "H": A.conj().T}[trans]
    assert distance(b.grad, spla.spsolve(sp.csc_array(matrix.conj().T), weights)) < 1e-8


def test_pickles_copies_and_clones(rng, method):
    _, precond = prepared(method, rtol=1e-9)
    b = noise(rng, SIZE)
    for twin in (pickle.loads(pickle.dumps(precond)), copy.deepcopy(precond)):
        assert repr(twin) == repr(precond)
        assert np.array_equal(twin.solve(b), precond.solve(b))
    assert clone(precond).get_params() == precond.get_params()
    with pytest.raises(NotFittedError):
        clone(precond).solve(b)


def test_threads_and_worker_processes(rng):
    A = helmholtz(shape=(260, 270))
    precond, sources = NeuralHelmholtzPreconditioner().fit(A), noise(rng, 4, A.shape[0])
    expected = np.array([precond.solve(b) for b in sources])
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(precond.solve, sources)), expected)
    assert distance(np.array(joblib.Parallel(2)(joblib.delayed(precond.solve)(b) for b in sources)), expected) < 1e-6


@pytest.mark.parametrize("check", ESTIMATOR_CHECKS)
def test_scikit_learn_conventions(check):
    getattr(estimator_checks, f"check_{check}")("precond", NeuralHelmholtzPreconditioner())


def test_leaves_global_state_alone_and_does_not_depend_on_it(rng):
    def state():
        return (
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
            torch.is_grad_enabled(),
            torch.get_default_dtype(),
        )

    b, before = noise(rng, SIZE), state()
    expected = prepared("two-grid")[1].solve(b)
    assert state() == before
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            assert distance(prepared("two-grid")[1].solve(b), expected) < 1e-9
    finally:
        torch.set_default_dtype(torch.float32)


def test_says_which_way_it_went(capsys):
    assert "the grid is small" in repr(NeuralHelmholtzPreconditioner().fit(helmholtz()))
    precond = NeuralHelmholtzPreconditioner(verbose=True).fit(helmholtz(shape=(211, 223), points_per_wavelength=4))
    assert precond.architecture_ == "exact"
    assert "points per wavelength" in capsys.readouterr().err


def changed(entry, value):
    A = sp.lil_array(helmholtz(shape=(45, 50)))
    A[entry] = value
    return A


@pytest.mark.parametrize(
    ("A", "options", "error", "words"),
    [
        (changed((7, 8), np.nan), {}, ValueError, r"NaN or infinity.*\(7, 8\)"),
        (changed((9, 9), np.inf), {}, ValueError, r"NaN or infinity.*\(9, 9\)"),
        (changed(77, 0), {}, SingularMatrixError, "row 77"),
        (changed(np.s_[:, 77], 0), {}, SingularMatrixError, "singular"),
        (sp.csr_array((5, 5)), {}, SingularMatrixError, "singular"),
        (sp.csr_array(np.ones((2, 2))), {}, SingularMatrixError, "singular"),
        (sp.eye_array(3, 4), {}, ValueError, "square"),
        (sp.csr_array((0, 0)), {}, ValueError, "at least one row"),
        (np.ones((9, 9)), {}, TypeError, "HelmholtzProblem"),
        (sp.eye_array(12), {"grid_shape": (3, 5)}, ValueError, "15 nodes"),
        (sp.eye_array(12), {"grid_shape": 12}, ValueError, "two positive integers"),
        (sp.eye_array(12), {"y": (3, 4)}, TypeError, "by name"),
    ],
)
def test_bad_matrices(A, options, error, words):
    with pytest.raises(error, match=words):
        NeuralHelmholtzPreconditioner().fit(A, **options)


def test_a_matrix_that_is_singular_to_rounding(rng):
    steps = [sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n)) for n in (30, 35)]
    A = sp.kronsum(*(step.T @ sp.diags_array(1 + rng.random(step.shape[0])) @ step for step in steps))
    with pytest.warns(LinAlgWarning, match="singular"):
        precond = NeuralHelmholtzPreconditioner().fit(A)
    b = A @ noise(rng, A.shape[0])
    assert residual(A, precond.solve(b), b) <= 1e-7
    with pytest.raises(ConvergenceError, match="singular"):
        precond.solve(np.ones(A.shape[0]))


@pytest.mark.parametrize(
    "options",
    [
        {"architecture": "multigrid"},
        {"rtol": 0},
        {"rtol": "1e-7"},
        {"max_iter": 0},
        {"device": "tpu"},
        {"device": "cuda:99"},
    ],
)
def test_bad_settings(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        NeuralHelmholtzPreconditioner(**options).fit(sp.eye_array(3))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"b": np.ones(5)}, r"b must have shape \(6,\)"),
        ({"b": np.ones((4, 6))}, r"its shape is \(4, 6\)"),
        ({"b": np.full(6, np.nan)}, "b holds NaN"),
        ({"b": np.ma.masked_equal(range(6), 2)}, "masked"),
        ({"x0": np.full(6, np.inf)}, "x0 holds NaN or infinity"),
        ({"x0": np.ones((6, 2))}, "x0 must have the shape of b"),
        ({"trans": "C"}, "trans must be"),
        ({"rtol": -1}, "rtol must be"),
    ],
)
def test_bad_arguments_to_solve(arguments, words):
    with pytest.raises(ValueError, match=words):
        NeuralHelmholtzPreconditioner().fit(sp.eye_array(6)).solve(**{"b": np.ones(6)} | arguments)


def test_a_solution_out_of_range_is_no_success():
    for scale in (1e-200, 1e200):
        with pytest.raises(ValueError, match="range"):
            NeuralHelmholtzPreconditioner().fit(scale * sp.eye_array(6)).solve(np.ones(6) / scale)


@pytest.mark.parametrize("architecture", ["auto", "two-grid", "exact"])
def test_refuses_what_does_not_fit_in_memory(monkeypatch, architecture):
    A = helmholtz(shape=(500, 500))
    monkeypatch.setattr("neuralhelm.support.memory.available_bytes", lambda device: 40e6)
    with pytest.raises(MemoryError, match="GB"):
        NeuralHelmholtzPreconditioner(architecture=architecture).fit(A)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("convention", ["pml", "nine_point", "identity_rows", "wide_cross", "periodic"])
@pytest.mark.parametrize("architecture", ["two-grid", "exact"])
def test_cuda(rng, architecture, convention):
    A, precond = prepared(architecture, convention, device="cuda")
    b = noise(rng, SIZE)
    x = precond.solve(torch.tensor(b, device="cuda"), trans="T")
    assert x.is_cuda
    assert residual(A.T, x.cpu().numpy(), b) <= 1e-7
    assert spla.gmres(A, b, M=precond.as_linear_operator(), rtol=1e-7, maxiter=3)[1] == 0


def test_a_failed_fit_forgets_the_last_matrix():
    precond = NeuralHelmholtzPreconditioner().fit(sp.eye_array(3))
    with pytest.raises(ValueError, match="NaN"):
        precond.fit(np.nan * sp.eye_array(3))
    with pytest.raises(NotFittedError):
        precond.solve(np.ones(3))


@pytest.mark.parametrize("kind", ["rows permuted", "rows scaled", "zero diagonal"])
def test_splu_does_not_fill_in_where_the_diagonal_cannot_be_trusted(rng, kind):
    A, order = helmholtz("sponge", (50, 50), np.pi if kind == "zero diagonal" else 12), rng.permutation(2500)
    if kind == "zero diagonal":
        A.setdiag(1e-6j)
    A = A[order] if kind == "rows permuted" else A[order][:, order]
    if kind == "rows scaled":
        A = sp.diags_array(10 ** rng.uniform(-8, 8, 2500)) @ A
    factors = SparseInverse(sp.csr_array(A), quick=True)._factors
    assert factors.nnz <= 1.1 * spla.splu(sp.csc_array(A)).nnz


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_unsorted_read_only_rows(rng, index):
    A, b = helmholtz(), noise(rng, SIZE)
    order = np.lexsort((rng.random(A.nnz), A.tocoo().row))
    untidy = sp.csr_array((A.data[order], A.indices[order].astype(index), A.indptr.astype(index)), shape=A.shape)
    for array in (untidy.data, untidy.indices, untidy.indptr):
        array.flags.writeable = False
    assert residual(A, NeuralHelmholtzPreconditioner().fit(untidy).solve(b), b) < 1e-12


@pytest.mark.parametrize(("count", "room", "chosen"), [(2, 1e12, "two-grid"), (9, 1e12, "exact"), (9, 5e7, "two-grid")])
def test_auto_factors_for_many_right_hand_sides_if_there_is_room(rng, monkeypatch, count, room, chosen):
    monkeypatch.setattr("neuralhelm.solvers.choice.available_bytes", lambda: room)
    A, b = helmholtz(shape=(205, 210)), noise(rng, 205 * 210, count)
    precond = NeuralHelmholtzPreconditioner().fit(A)
    assert residual(A, precond.solve(b), b) <= 1e-7
    assert precond.architecture_ == chosen
    assert precond.network_ is not None


@pytest.mark.parametrize(
    ("shape", "rough", "reason"), [((300, 310), True, "random from node"), ((100, 900), False, "narrow")]
)
def test_auto_factors_where_the_cycle_would_be_slower(rng, shape, rough, reason):
    speed = 1 + 2 * rough * rng.random(shape)
    problem = HelmholtzProblem(speed, frequency=0.14, spacing=1, boundary="sommerfeld")
    assert reason in NeuralHelmholtzPreconditioner().fit(problem).reason_

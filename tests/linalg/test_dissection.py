import contextlib
import gc
import itertools
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse.linalg
import torch
from threadpoolctl import threadpool_limits

from neuralhelm.linalg.dispatch import plain_forms
from neuralhelm.linalg.dissection import Dissection, batched, bytes_to_factor, factor_cost, large, slabs
from neuralhelm.linalg.stencil import Stencil, cross_offsets
from neuralhelm.support import memory

SINGLE, DOUBLE = torch.complex64, torch.complex128


@pytest.fixture(autouse=True, scope="module")
def _serial_libraries():
    """On a busy machine, threaded BLAS spends far longer waiting than these small matrices take."""
    with threadpool_limits(1):
        yield


def use_large_fronts(monkeypatch, work=3000):
    """Small grids then reach the code for large fronts, with several slabs and tiles to a front."""
    monkeypatch.setattr(large, "_LARGE_IN_A_PLANE", work)
    monkeypatch.setattr(large, "_LARGE_IN_A_VOLUME", work)
    monkeypatch.setattr(large, "_SHORTEST_TILE", 24)
    monkeypatch.setattr(slabs, "_DEEPEST", 13)
    monkeypatch.setattr(slabs, "_COLUMNS_IN_A_PAIR", 150)


@pytest.fixture(params=["tuned", "large", "plain"])
def form(request, monkeypatch):
    if request.param == "large":
        use_large_fronts(monkeypatch)
    with plain_forms() if request.param == "plain" else contextlib.nullcontext():
        yield request.param


def noise(rng, *shape):
    return torch.from_numpy(rng.standard_normal(shape) + 1j * rng.standard_normal(shape))


def closed(offsets, coefficients, periodic=(False, False)):
    """The stencil with nothing reaching past the edges of an axis that is not periodic."""
    for offset, plane in zip(offsets, coefficients, strict=True):
        for axis, (step, wraps) in enumerate(zip(offset, periodic, strict=True)):
            if step and not wraps:
                plane.movedim(axis, 0)[slice(-step, None) if step > 0 else slice(-step)] = 0
    return Stencil(tuple(offsets), coefficients)


def random_stencil(rng, shape, reach=(1, 1), periodic=(False, False), symmetric=False):
    """Indefinite, and with no dominant diagonal."""
    offsets = list(itertools.product(*(range(-each, each + 1) for each in reach)))
    stencil = closed(offsets, noise(rng, len(offsets), *shape), periodic)
    if symmetric:
        return Stencil(stencil.offsets, stencil.coefficients + stencil.transposed().coefficients.flip(0))
    return stencil


def five_point(diagonal):
    coefficients = -torch.ones(5, *diagonal.shape, dtype=DOUBLE)
    coefficients[2] = diagonal
    return closed(cross_offsets(2), coefficients)


def with_absorbing_walls(shape, diagonal):
    """A uniform lossless medium, whose walls keep the whole matrix regular."""
    values = torch.full(shape, diagonal, dtype=DOUBLE)
    values[[0, -1]] -= 1j
    values[:, [0, -1]] -= 1j
    return five_point(values)


def residual(stencil, x, b, transposed=False):
    matrix = stencil.to_csr()
    x, b = (fields.flatten(1).T.numpy().astype(complex) for fields in (x, b))
    return np.linalg.norm((matrix.T if transposed else matrix) @ x - b) / np.linalg.norm(b)


def backward_error(stencil, x, b, transposed=False):
    size = scipy.sparse.linalg.norm(stencil.to_csr(), 1) * np.linalg.norm(x.numpy()) / np.linalg.norm(b.numpy())
    return residual(stencil, x, b, transposed) / size


@pytest.mark.parametrize("seed", range(120))
def test_agrees_with_a_dense_solve(form, seed):
    rng = np.random.default_rng(seed)
    shape = tuple(int(rng.integers(1, rng.choice([5, 12, 26]))) for _ in range(2))
    reach, periodic = rng.choice([0, 1, 1, 1, 2, 3, 4], 2).tolist(), rng.random(2) < 0.4
    check_against_a_dense_solve(rng, shape, reach, periodic, symmetric=bool(seed % 2))


@pytest.mark.parametrize("seed", range(40))
def test_volumes_agree_with_a_dense_solve(form, seed):
    rng = np.random.default_rng(seed)
    shape = tuple(int(rng.integers(1, rng.choice([4, 9, 13]))) for _ in range(3)) if seed > 1 else (1, 1, 1)
    reach, periodic = rng.choice([0, 1, 1, 1, 1, 2, 3, 4], 3).tolist(), rng.random(3) < 0.3
    check_against_a_dense_solve(rng, shape, reach, periodic, symmetric=bool(seed % 2))


def check_against_a_dense_solve(rng, shape, reach, periodic, symmetric):
    stencil = random_stencil(rng, shape, reach, periodic, symmetric)
    b = noise(rng, rng.choice([1, 2, 5, 8, 9, 19, 33]), *shape)
    factors, matrix = Dissection(stencil, symmetric=symmetric), stencil.to_csr().toarray()
    for transposed in (False, True):
        expected = np.linalg.solve(matrix.T if transposed else matrix, b.flatten(1).T.numpy())
        x = factors.solve(b, transposed=transposed).flatten(1).T.numpy()
        assert np.linalg.norm(x - expected) < 1e-9 * np.linalg.norm(expected)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    ("shape", "reach", "periodic"),
    [
        ((1, 1), (1, 1), (True, True)),
        ((1, 5003), (1, 1), (False, False)),
        ((2003, 2), (2, 1), (True, True)),
        ((7, 601), (1, 1), (True, False)),
        ((97, 131), (1, 1), (False, False)),
        ((64, 64), (1, 1), (True, True)),
        ((41, 53), (4, 2), (False, True)),
        ((300,), (2,), (True,)),
        ((13, 16, 15), (1, 1, 1), (False, False, False)),
        ((9, 10, 11), (1, 1, 1), (True, True, True)),
        ((3, 40, 14), (1, 4, 2), (False, True, False)),
    ],
)
def test_strips_and_larger_grids(form, shape, reach, periodic, symmetric):
    rng = np.random.default_rng(0)
    stencil, b = random_stencil(rng, shape, reach, periodic, symmetric), noise(rng, 1, *shape)
    assert backward_error(stencil, Dissection(stencil, symmetric=symmetric).solve(b), b) < 1e-13


def test_offsets_may_be_few_one_sided_and_in_any_order(form):
    rng = np.random.default_rng(0)
    stencil = closed([(2, -1), (0, 0), (0, 3), (-1, 0)], noise(rng, 4, 19, 23), (True, False))
    stencil.diagonal.add_(4)
    b, factors = noise(rng, 2, 19, 23), Dissection(stencil, symmetric=False)
    for transposed in (False, True):
        assert residual(stencil, factors.solve(b, transposed=transposed), b, transposed) < 1e-12


@pytest.mark.parametrize(("stored", "given"), list(itertools.product([SINGLE, DOUBLE], repeat=2)))
@pytest.mark.parametrize("count", [0, 1, 11])
def test_the_solution_is_a_new_tensor_like_the_right_hand_side(form, stored, given, count):
    rng = np.random.default_rng(0)
    stencil = random_stencil(rng, (21, 30))
    b = noise(rng, count, 30, 21).to(given).mT.conj().requires_grad_()
    before = b.detach().clone()
    x = Dissection(stencil, symmetric=False, dtype=stored).solve(b, transposed=True)
    assert (x.shape, x.dtype, x.is_contiguous(), x.requires_grad) == (b.shape, given, True, False)
    assert torch.equal(b, before)
    if count:
        assert backward_error(stencil, x, before, transposed=True) < (1e-14 if stored == given == DOUBLE else 2e-6)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("diagonal", [0.0, 1.0, 2.0, 2**0.5])
def test_singular_boxes_leave_an_error_that_refinement_removes(form, diagonal, symmetric):
    """Each diagonal makes small boxes resonate exactly."""
    stencil, b = with_absorbing_walls((31, 38), diagonal), noise(np.random.default_rng(0), 1, 31, 38)
    factors = Dissection(stencil, symmetric=symmetric)
    x = factors.solve(b)
    assert residual(stencil, x, b) < 1e-4
    for _ in range(2):
        x += factors.solve(stencil.apply(x, base=b, sign=-1))
    assert residual(stencil, x, b) < 1e-12


@pytest.mark.parametrize("dtype", [SINGLE, DOUBLE])
def test_a_singular_matrix_gives_finite_numbers(form, dtype):
    zeros = torch.zeros(9, 9, dtype=DOUBLE)
    for stencil in (Stencil.from_diagonal(zeros), five_point(zeros)):
        x = Dissection(stencil, symmetric=True, dtype=dtype).solve(torch.ones(1, 9, 9, dtype=DOUBLE))
        assert x.isfinite().all()


def test_small_pivots_of_a_definite_matrix_are_kept(form):
    stencil = five_point(torch.full((1, 50_000), 2.0, dtype=DOUBLE))
    x = Dissection(stencil, symmetric=True, dtype=SINGLE).solve(torch.ones(1, 1, 50_000, dtype=DOUBLE))
    nodes = torch.arange(1.0, 50_001)
    torch.testing.assert_close(x[0, 0].real.float(), nodes * nodes.flip(0) / 2, rtol=1e-4, atol=0)


def test_the_scale_of_the_matrix_does_not_matter(form):
    rng = np.random.default_rng(0)
    stencil, b = random_stencil(rng, (17, 20)), noise(rng, 1, 17, 20)
    for scale in (1e-20, 1e20):
        scaled = Stencil(stencil.offsets, stencil.coefficients * scale)
        assert residual(scaled, Dissection(scaled, symmetric=False).solve(b), b) < 1e-11


@pytest.mark.parametrize("points_per_wavelength", [3, 4.3, 10])
def test_single_precision_factors_precondition_a_lossless_medium(form, points_per_wavelength):
    stencil = with_absorbing_walls((120, 135), 4 - (2 * np.pi / points_per_wavelength) ** 2)
    b = noise(np.random.default_rng(0), 1, 120, 135)
    assert residual(stencil, Dissection(stencil, symmetric=True, dtype=SINGLE).solve(b), b) < 1e-3


@pytest.mark.parametrize("large_fronts", [False, True])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("periodic", [(False, False), (True, True)])
def test_kernels_agree_with_the_plain_form_on_any_number_of_threads(monkeypatch, periodic, symmetric, large_fronts):
    if large_fronts:
        use_large_fronts(monkeypatch, 3e5)
    rng = np.random.default_rng(0)
    stencil = random_stencil(rng, (101, 118), periodic=periodic, symmetric=symmetric)
    b = noise(rng, 9, 101, 118)
    with plain_forms():
        expected = Dissection(stencil, symmetric=symmetric).solve(b, transposed=True)
    results = []
    for threads in (1, 3, 8) if large_fronts else (1, 2, 3, 8, 64, 10**6):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        results.append(Dissection(stencil, symmetric=symmetric).solve(b, transposed=True))
    assert (results[0] - expected).norm() < 1e-9 * expected.norm()
    assert all(torch.equal(result, results[0]) for result in results)


def test_solves_from_several_threads_at_once(form, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    rng = np.random.default_rng(0)
    factors = Dissection(random_stencil(rng, (90, 80), symmetric=True), symmetric=True)
    sides = [noise(rng, count, 90, 80) for count in (1, 9, 2, 1) * 3]
    with ThreadPoolExecutor(4) as pool:
        for b, x in zip(sides, list(pool.map(factors.solve, sides)), strict=True):
            torch.testing.assert_close(x, factors.solve(b))


def factor_bytes(stencil, *, symmetric, dtype=DOUBLE):
    return bytes_to_factor(stencil, symmetric=symmetric, dtype=dtype)


def test_symmetry_halves_the_memory():
    stencil = five_point(torch.full((100, 100), 4.0, dtype=DOUBLE))
    assert factor_bytes(stencil, symmetric=True) < 0.52 * factor_bytes(stencil, symmetric=False)


def test_wrong_shapes_and_types_are_refused(form):
    stencil = five_point(torch.full((3, 4), 4.0, dtype=DOUBLE))
    with pytest.raises(ValueError, match="dtype must be"):
        Dissection(stencil, symmetric=True, dtype=torch.float32)
    for b in (torch.ones(1, 4, 3, dtype=DOUBLE), torch.ones(3, 4, dtype=DOUBLE), torch.ones(1, 3, 4)):
        with pytest.raises(ValueError, match=r"complex fields of shape \(3, 4\)"):
            Dissection(stencil, symmetric=True).solve(b)


def test_a_job_too_large_is_refused(form, monkeypatch):
    stencil = five_point(torch.full((400, 400), 4.0, dtype=DOUBLE))
    needed = factor_bytes(stencil, symmetric=True, dtype=DOUBLE)
    assert factor_bytes(stencil, symmetric=True, dtype=SINGLE) < needed
    monkeypatch.setattr(memory, "available_bytes", lambda device: needed - 1)
    with pytest.raises(MemoryError, match="Factoring"):
        Dissection(stencil, symmetric=True)


@pytest.mark.parametrize("on_cpu", [False, True])
def test_the_cost_of_a_huge_grid_follows_the_known_powers(on_cpu):
    """On n^3 nodes, nested dissection stores a multiple of n^4 numbers and multiplies a multiple of n^6."""
    half, whole = (
        factor_cost((side,) * 3, (1,) * 3, (False,) * 3, symmetric=True, dtype=DOUBLE, on_cpu=on_cpu)
        for side in (511, 1023)
    )
    assert whole.peak_bytes > whole.stored_bytes > 8 * 1023**4
    assert whole.stored_bytes / half.stored_bytes == pytest.approx(16, rel=0.05)
    assert whole.multiplications / half.multiplications == pytest.approx(64, rel=0.05)


@pytest.mark.parametrize("dtype", [SINGLE, DOUBLE])
def test_a_volume_with_large_fronts_of_full_size(dtype):
    rng = np.random.default_rng(0)
    stencil, b = random_stencil(rng, (23, 24, 25), (1, 1, 1), (False,) * 3, True), noise(rng, 3, 23, 24, 25)
    factors = Dissection(stencil, symmetric=True, dtype=dtype)
    assert isinstance(factors._steps[0], large.LargeBoxes)
    for fields in (b, b[:1]):
        assert backward_error(stencil, factors.solve(fields), fields) < (1e-13 if dtype == DOUBLE else 1e-5)


def test_a_level_may_be_factored_in_several_batches(monkeypatch):
    monkeypatch.setattr(batched, "_BATCH_BYTES", 500_000)
    with plain_forms():
        check_against_a_dense_solve(np.random.default_rng(0), (9, 8, 11), (1, 1, 1), (False, True, False), False)


@pytest.mark.parametrize(("symmetric", "dtype"), [(True, SINGLE), (False, DOUBLE)])
def test_the_cost_on_a_cpu_bounds_what_is_allocated(monkeypatch, symmetric, dtype):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    stencil = random_stencil(np.random.default_rng(0), (23, 24, 25), (1, 1, 1), (False,) * 3, symmetric)
    cost = factor_cost(stencil.grid_shape, (1, 1, 1), (False,) * 3, symmetric=symmetric, dtype=dtype, on_cpu=True)
    Dissection(stencil, symmetric=symmetric, dtype=dtype)  # Loading the kernels allocates too.
    tracemalloc.start()
    try:
        factors = Dissection(stencil, symmetric=symmetric, dtype=dtype)
        stored, peak = tracemalloc.get_traced_memory()
        del factors
    finally:
        tracemalloc.stop()
    assert 0.8 * cost.stored_bytes < stored <= cost.stored_bytes
    assert 0.5 * cost.peak_bytes < peak <= cost.peak_bytes


@pytest.mark.parametrize("batch_bytes", [2**22, 2**31])
@pytest.mark.parametrize("shape", [(60, 70), (13, 14, 15)])
def test_the_cost_of_the_plain_form_bounds_what_torch_allocates(monkeypatch, shape, batch_bytes):
    monkeypatch.setattr(batched, "_BATCH_BYTES", batch_bytes)
    stencil = random_stencil(np.random.default_rng(0), shape, (1,) * len(shape), (False,) * len(shape))
    with plain_forms(), torch.autograd.profiler.profile(profile_memory=True) as profile:
        Dissection(stencil, symmetric=False)
        said = bytes_to_factor(stencil, symmetric=False, dtype=DOUBLE)
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    peak = np.cumsum([event.nbytes() for event in events if event.name() == "[memory]"]).max()
    assert 0.6 * said < peak <= said


@pytest.mark.parametrize("symmetric", [False, True])
def test_rows_may_be_scaled_as_they_are_read(form, symmetric):
    rng, shape = np.random.default_rng(0), (7, 8, 9)
    stencil, b = random_stencil(rng, shape, (1, 1, 1), (False, True, False), symmetric), noise(rng, 2, *shape)
    row_factors = 1e-12 * noise(rng, *shape)
    unscaled = Stencil(stencil.offsets, stencil.coefficients / row_factors)
    factors = Dissection(unscaled, symmetric=symmetric, row_factors=row_factors)
    assert residual(stencil, factors.solve(b, transposed=True), b, transposed=True) < 1e-10
    with pytest.raises(ValueError, match=r"row_factors must have the shape \(7, 8, 9\)"):
        Dissection(unscaled, symmetric=symmetric, row_factors=row_factors[0])


def test_factors_are_freed_without_the_garbage_collector(form):
    rng = np.random.default_rng(0)
    stencil, b = random_stencil(rng, (30, 30)), noise(rng, 2, 30, 30)
    Dissection(stencil, symmetric=False).solve(b)  # Compiling leaves cycles of its own.
    gc.disable()
    try:
        factors = Dissection(stencil, symmetric=False)
        factors.solve(b)
        step = weakref.ref(factors._steps[0])
        del factors
        assert step() is None
    finally:
        gc.enable()

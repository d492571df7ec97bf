"""Random systems against a direct solve. The tests run a few; `python tests/stress.py` runs thousands."""

import argparse
import contextlib
import gc
import warnings

import numpy as np
import psutil
import scipy.sparse as sp
from scipy.sparse.linalg import splu
from volume_methods import KINDS, only

from neuralhelm import ConvergenceError, HelmholtzProblem, NeuralHelmholtzPreconditioner
from neuralhelm.discretisation.boundaries import sides
from neuralhelm.solvers.volumes import SHORTEST_SIDE

RTOL = 1e-7
WALLS = ["pml", "sponge", "sommerfeld", "free", "rigid", "periodic"]


def random_matrix(rng, ndim, *, for_layers=False):
    """Layered solves need a few nodes along each axis, and cannot follow a density that leaps from node to node."""
    shortest, densest = (SHORTEST_SIDE + 2, 1.3) if for_layers else (1, 100)
    longest, widest_layer, textbook = (60, 8, "five-point") if ndim == 2 else (9, 2, "seven-point")
    # A thin PML in 3-D is refused beyond 100 nodes a wavelength.
    contrast, finest = (10, 40) if ndim == 2 else (3, 16)
    shape = np.exp(rng.uniform(np.log(shortest), np.log(longest), ndim)).astype(int)
    speed = (
        rng.choice([1.0, 1.5, contrast])
        ** [0, rng.random(shape), rng.random(shape) < 0.3, rng.random((shape[0], *[1] * (ndim - 1)))][rng.integers(4)]
    )
    boundary = {}
    for size, pair in zip(shape, sides(ndim), strict=True):
        kinds = rng.choice([kind for kind in WALLS if kind != "free" or size > 2], 2).tolist()
        boundary |= dict(zip(pair, ["periodic"] * 2 if "periodic" in kinds else kinds, strict=True))
    A = HelmholtzProblem(
        speed * np.ones(shape),
        frequency=1 / rng.uniform(6, finest),
        spacing=(1, *rng.choice([1, 0.5], ndim - 1)),
        density=rng.choice([1.0, 2, densest]) ** rng.random(shape),
        quality=rng.choice([5, 100, np.inf]),
        boundary=boundary,
        scheme=str(rng.choice(["accurate", textbook])),
        layer_width=int(rng.integers(1, widest_layer + 1)),
    ).matrix()
    rows = 10 ** (rng.choice([0, 1, 4]) * rng.uniform(-1, 1, A.shape[0])) * rng.choice([1, -1, 1j, 1e-20, 1e20])
    A = sp.diags_array(rows) @ (A.conj() if rng.random() < 0.5 else A)
    return A.astype(rng.choice(["complex64", "complex128"])).asformat(rng.choice(["csr", "csc", "coo"]))


def check(seed, ndim, kind=None):
    """Return whether it was solved. Only a method that was insisted on may fail, and it must say so."""
    rng = np.random.default_rng(seed)
    A = random_matrix(rng, ndim, for_layers=kind is not None)
    architecture = rng.choice(["auto", "exact", "two-grid"] if ndim == 2 else ["auto"])
    trans = rng.choice(["N", "T", "H"])
    matrix = {"N": A, "T": A.T, "H": A.conj().T}[trans].astype(complex)
    b = np.ceil(9 * rng.random((2 * A.shape[0], rng.integers(1, 4)))).astype(
        rng.choice(["i2", "f4", ">f8", "c8", "c16"])
    )
    b = [b[::2], b[::-2], np.asfortranarray(b[::2]), b[::2, 0].copy()][rng.integers(4)]
    given, weights = b.copy(), sp.diags_array(1 / abs(matrix).max(axis=1).toarray().ravel())
    factors = splu(sp.csc_array(weights @ matrix))
    reference = factors.solve(weights @ b.astype(complex))
    reference += factors.solve(weights @ (b - matrix @ reference))

    def residuals(x):
        return np.linalg.norm(b - matrix @ x, axis=0) / np.linalg.norm(b.astype(complex), axis=0)

    precond = NeuralHelmholtzPreconditioner(architecture=str(architecture), rtol=RTOL, max_iter=100 if kind else 40)
    try:
        with only(kind) if kind else contextlib.nullcontext():
            x = precond.fit(A).solve(b, trans=str(trans))
    except ConvergenceError:
        assert kind or architecture == "two-grid", seed
        return False
    assert np.all(np.linalg.norm(x - reference, axis=0) <= 100 * RTOL * np.linalg.norm(reference, axis=0)), seed
    # Rounding in rows of very different sizes can keep even a direct solve's residual near the tolerance, or above it.
    assert np.all((residuals(x) <= 1.01 * RTOL) | (residuals(reference) > RTOL / 1000)), seed
    assert np.array_equal(b, given), seed
    return True


def growth_in_megabytes(count):
    """Of this process, over `count` fits and solves that follow a tenth as many."""
    rng, sizes = np.random.default_rng(0), []
    for repeats in (count // 10, count):
        for index in range(repeats):
            problem = HelmholtzProblem(1 + rng.random((3, 3)).repeat(20, 0).repeat(20, 1), frequency=0.1, spacing=1)
            precond = NeuralHelmholtzPreconditioner(architecture=["exact", "two-grid"][index % 2])
            precond.fit(problem).solve(problem.point_source((9, 9)))
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss / 1e6)
    return sizes[1] - sizes[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 10_000), metavar=("FIRST", "END"))
    parser.add_argument("--fits", type=int, default=1000)
    options = parser.parse_args()
    warnings.simplefilter("error")
    cases = [(2, None), (3, None), *((3, kind) for kind in KINDS)]
    solved = [check(seed, *case) for seed in range(*options.seeds) for case in cases]
    print(
        f"{sum(solved)} solved; in {len(solved) - sum(solved)} a method, insisted on, said that it had not converged."
    )
    print(f"{options.fits} fits and solves added {growth_in_megabytes(options.fits):.1f} MB.")

"""One solver on one saved matrix, in a process of its own. It prints its times and its memory as JSON.

PARDISO and MUMPS run under the Python that `make peers` installs, so only NumPy and SciPy are imported here.
"""

import gc
import json
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla

RTOL = 1e-7
# A first run pays for fresh memory, so it is repeated unless it is long. Quick runs are repeated more.
LONG_SECONDS, QUICK_SECONDS, MOST_RUNS = 20, 3, 6

SetUp = Callable[[], Callable[[np.ndarray], np.ndarray]]


def ours(folder: Path, A: sp.csr_array, *, architecture: str = "auto", scipy: bool = False) -> SetUp:
    from neuralhelm import NeuralHelmholtzPreconditioner

    def set_up():
        precond = NeuralHelmholtzPreconditioner(architecture=architecture).fit(A)
        if not scipy:
            return precond.solve
        M = precond.as_linear_operator()
        return lambda b: sla.gmres(A, b, M=M, rtol=RTOL)[0]

    return set_up


def splu(folder: Path, A: sp.csr_array, *, tuned: bool) -> SetUp:
    from neuralhelm.linalg.direct import TUNED_SPLU

    columns = A.tocsc()
    return lambda: sla.splu(columns, **TUNED_SPLU if tuned else {}).solve


def multigrid(folder: Path, A: sp.csr_array) -> SetUp:
    from neuralhelm import shifted_laplacian

    def set_up():
        M = shifted_laplacian(A)
        return lambda b: sla.bicgstab(A, b, M=M, rtol=0.9 * RTOL, maxiter=3000)[0]

    return set_up


def pardiso(folder: Path, A: sp.csr_array, *, geometric: bool) -> SetUp:
    """The symmetric form and the geometric order are given to it free of charge."""
    from pardiso import Pardiso, grid_permutation

    upper, shape = sp.load_npz(folder / "upper.npz"), np.load(folder / "rows.npy", "r").shape
    permutation = grid_permutation(*shape) if geometric else None
    return lambda: Pardiso(upper, permutation).solve


def mumps(folder: Path, A: sp.csr_array) -> SetUp:
    import mumps

    upper = sp.load_npz(folder / "upper.npz").tocoo()

    def set_up():
        context = mumps.Context()
        context.set_matrix(upper, symmetric=True)
        context.factor(ordering="amf")
        return context.solve

    return set_up


def cudss(folder: Path, A: sp.csr_array) -> SetUp:
    from nvmath.sparse.advanced import DirectSolver

    def set_up():
        solver = DirectSolver(A, np.ones(A.shape[0], complex))
        solver.plan()
        solver.factorize()

        def solve(b):
            solver.reset_operands(b=b)
            return solver.solve()

        return solve

    return set_up


SOLVERS = {
    "solve": ours,
    "SciPy's gmres": partial(ours, scipy=True),
    "exact": partial(ours, architecture="exact"),
    "PARDISO, geometric": partial(pardiso, geometric=True),
    "PARDISO, METIS": partial(pardiso, geometric=False),
    "MUMPS": mumps,
    "splu, tuned": partial(splu, tuned=True),
    "splu": partial(splu, tuned=False),
    "AMG": multigrid,
    "cuDSS": cudss,
}
SYMMETRIC = ("PARDISO, geometric", "PARDISO, METIS", "MUMPS")


def resident_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(name: str, folder: Path, many: int) -> dict[str, float]:
    """The first run gives the cold time and the memory. The quickest run gives the other times."""
    A = sp.load_npz(folder / "A.npz")
    set_up, rng = SOLVERS[name](folder, A), np.random.default_rng(0)
    rows = np.load(folder / "rows.npy").ravel() if name in SYMMETRIC else 1

    def sources(count: int) -> tuple[np.ndarray, np.ndarray]:
        """Random phases, and the same for the matrix that the solver was given."""
        b = rng.standard_normal((count, 2 * A.shape[0])).view(complex)
        scaled = b * rows if name in SYMMETRIC else b
        return (b[0], scaled[0]) if count == 1 else (b.T, scaled.T)

    def check(x: np.ndarray, b: np.ndarray) -> None:
        for solution, source in zip(np.atleast_2d(x.T), np.atleast_2d(b.T), strict=True):
            if not (residual := np.linalg.norm(source - A @ solution) / np.linalg.norm(source)) <= 1.001 * RTOL:
                raise SystemExit(f"residual {residual:.1e}")

    def run(*calls: tuple[np.ndarray, np.ndarray]) -> tuple[list[float], int]:
        gc.collect()
        marks, solve = [time.perf_counter()], set_up()
        for _, given in calls:
            marks.append(time.perf_counter())
            x = None
            x = solve(given)
        seconds, peak = np.diff([*marks, time.perf_counter()]).tolist(), resident_bytes("VmHWM")
        check(x, calls[-1][0])
        return seconds, peak

    one = sources(1)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_bytes("VmRSS")
    first, peak = run(one)
    runs = [first]
    while sum(map(sum, runs)) < (QUICK_SECONDS if runs[1:] else LONG_SECONDS) and len(runs) < MOST_RUNS:
        # The further source is a new one, because our operator remembers its last solution.
        runs.append(run(one, sources(1))[0])
    best = min(runs, key=lambda seconds: sum(seconds[:2]))
    result = {"set_up": best[0], "solve": best[1], "further": min(seconds[-1] for seconds in runs)}
    if many:
        seconds = run(sources(many))[0]
        result |= {"many": sum(seconds), "many_solve": seconds[1]}
    return result | {"first": sum(first), "bytes": peak - before}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))))

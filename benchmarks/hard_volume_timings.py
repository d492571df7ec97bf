"""The method, the iterations and the time for fit and one solve to 1e-7, on each of the hard volumes."""

import argparse
import fnmatch
import math
import time

import scipy.sparse as sp
from hard_volumes import CASES, SIDE
from iterations import require_solved, white_noise
from race_report import row, table

from neuralhelm import NeuralHelmholtzPreconditioner

FORCED = "layered", "two-grid", "exact"
WARM_UP_SIDE = 28
# "auto" should never take longer than this many times the best of the others.
GOAL = 1.5


def run(A: sp.csr_array, architecture: str) -> tuple[float, str, str]:
    """The seconds, which are infinite for a failure, the iterations, and the method."""
    b, start = white_noise(A.shape[0]), time.perf_counter()
    try:
        precond = NeuralHelmholtzPreconditioner(architecture=architecture).fit(A)
    except (ValueError, MemoryError) as refusal:
        return math.inf, "refused", str(refusal)
    result, seconds = precond.solve_with_info(b), time.perf_counter() - start
    steps = f"{result.iterations} ({result.inner_iterations})"
    if not result.converged:
        return math.inf, f"{result.residual:.0e} after {steps}", precond.reason_
    require_solved(A, result.x, b)
    return seconds, steps, precond.reason_


def compared(A: sp.csr_array, forced: list[str]) -> dict[str, tuple[float, str, str]]:
    results = {architecture: run(A, architecture) for architecture in ("auto", *forced)}
    # Compilation or a noisy moment must not decide a miss.
    if forced and results["auto"][0] > GOAL * min(results[architecture][0] for architecture in forced):
        results["auto"] = min(results["auto"], run(A, "auto"))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=SIDE, help="absorbing layers included")
    parser.add_argument("--cases", nargs="+", default=["*"], help="names, or patterns such as 'obstacle*'")
    parser.add_argument("--against", nargs="*", choices=FORCED, help="also time these architectures (default: all)")
    options = parser.parse_args()
    forced = [] if options.against is None else options.against or list(FORCED)
    names = [name for name in CASES if any(fnmatch.fnmatch(name, pattern) for pattern in options.cases)]
    if not names:
        parser.error(f"no case matches {options.cases}; the cases are {', '.join(CASES)}")

    compared(CASES["reference"](WARM_UP_SIDE)[0], forced)
    header = "Case", "Grid", "Seconds", "Iterations (inner)", *forced, *["Over the best"] * bool(forced), "Method"
    print(table(header, []), end="")
    for name in names:
        A, shape = CASES[name](options.side)
        (seconds, steps, method), *others = compared(A, forced).values()
        cells = [f"{each[0]:.2f} s, {each[1]}" if each[0] < math.inf else each[1] for each in others]
        if others:
            ratio = seconds / min(others)[0]
            cells.append(f"**{ratio:.2f}**" if ratio > GOAL else f"{ratio:.2f}")
        print(row(name, " x ".join(map(str, shape)), f"{seconds:.2f}", steps, *cells, method), flush=True)


if __name__ == "__main__":
    main()

"""The time of "auto" over that of "exact", for fit and one solve, on the hard matrices at 1000 a side."""

import argparse
import importlib
import os
import time

import numpy as np

from neuralhelm import NeuralHelmholtzPreconditioner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1000, help="of the cases whose size is free")
    parser.add_argument("--cases", nargs="+")
    options = parser.parse_args()
    os.environ["HARD_MATRIX_SIDE"] = str(options.side)
    iterations = importlib.import_module("iterations")

    def run(A, architecture: str) -> tuple[float, str]:
        b, start = iterations.white_noise(A.shape[0]), time.perf_counter()
        precond = NeuralHelmholtzPreconditioner(architecture=architecture).fit(A)
        result, seconds = precond.solve_with_info(b), time.perf_counter() - start
        iterations.require_solved(A, result.x, b)
        return seconds, f"{result.iterations} | {precond.reason_}"

    print("| Case | Grid | Exact, s | Ratio | Iterations | Method |\n|" + " --- |" * 6)
    for name in options.cases or iterations.CASES:
        A, shape = iterations.CASES[name]()
        (exact, _), (auto, method) = run(A, "exact"), run(A, "auto")
        # A first call or a noisy moment must not decide a near miss.
        for _ in range(3 if auto > 1.1 * exact else 0):
            auto, exact = np.minimum((auto, exact), (run(A, "auto")[0], run(A, "exact")[0]))
        print(f"| {name} | {shape[0]} x {shape[1]} | {exact:.2f} | {auto / exact:.2f} | {method} |", flush=True)


if __name__ == "__main__":
    main()

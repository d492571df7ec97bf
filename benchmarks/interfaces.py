"""What `race.py` leaves out: assembly, fit from a problem, the first use of all, and the cycle's bandwidth."""

import argparse
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import media
import numpy as np
import torch
from user_matrices import assemble

from neuralhelm import HelmholtzProblem, NeuralHelmholtzPreconditioner
from neuralhelm.support.memory import empty, recycling

FIRST_USE = """
import time, numpy as np, neuralhelm as nh
start = time.perf_counter()
problem = nh.HelmholtzProblem(np.ones((300, 300)), frequency=0.08, spacing=1)
nh.NeuralHelmholtzPreconditioner().fit(problem.matrix()).solve(problem.point_source((9, 9)))
print(time.perf_counter() - start)
"""


def seconds(job: Callable[[], object], repeats: int = 3) -> float:
    return min(timeit.repeat(job, number=1, repeat=repeats))


def memory_bandwidth() -> float:
    """Bytes a second of ``a = b + c`` on all threads, counting two reads and a write."""
    a, b, c = (empty((2**26,), torch.float32).fill_(1) for _ in range(3))
    return 3 * a.nbytes / seconds(lambda: torch.add(b, c, out=a), 5)


def cycle_bandwidth(precond: NeuralHelmholtzPreconditioner) -> tuple[float, float]:
    """Seconds for one cycle, and the bytes that its passes over the fine grid must read or write."""
    cycle = precond._solver.method.inverse
    rhs, smoother = empty((1, *precond.grid_shape_), torch.complex64).fill_(1), cycle.smoothing.first
    distinct_rows = len(np.unique(smoother.stencil.row_starts // rhs.shape[2]))
    # Scaling moves 2 fields, each smoother 3 and its reciprocal diagonal, restriction 1 and interpolation 2.
    moved = 13 * rhs.nbytes + 2 * (distinct_rows * rhs[0, 0].nbytes + smoother.weights.nbytes)
    with recycling():
        return seconds(lambda: cycle.apply(rhs), 8), moved


def first_use(cache: str) -> float:
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    return float(
        subprocess.run([sys.executable, "-c", FIRST_USE], env=environment, capture_output=True, check=True).stdout
    )


def on_cpu(speed: np.ndarray, bandwidth: float) -> list[str]:
    problem = HelmholtzProblem(speed, frequency=speed.min() / 13, spacing=1)
    precond = NeuralHelmholtzPreconditioner(device="cpu")
    A = problem.matrix()
    cells = [f"{seconds(job):.3f}" for job in (problem.matrix, lambda: precond.fit(problem), lambda: precond.fit(A))]
    for matrix in (assemble("sponge", speed, 13)[0], A):
        time, moved = cycle_bandwidth(precond.fit(matrix))
        cells.append(f"{1e3 * time:.1f} ms, {moved / time / bandwidth:.0%}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of models and images")
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as cache:
        print(f"First use after installing: {first_use(cache):.1f} s. In a later process: {first_use(cache):.2f} s.")
    print(f"Memory bandwidth: {(bandwidth := memory_bandwidth()) / 1e9:.0f} GB/s")
    print("| Side | `matrix()` | `fit(problem)` | `fit(A)` | Five-point cycle | Nine-point cycle |\n|" + " --- |" * 6)
    for side in (255, 1023, 2047):
        print(f"| {side} |", " | ".join(on_cpu(media.load_speed(data, "overthrust", (side, side)), bandwidth)), "|")


if __name__ == "__main__":
    main()

"""Seconds for fit from CSR plus one solve to 1e-7, beside SciPy's splu at its best settings, in one run."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import media
import numpy as np
import scipy.sparse as sp
import torch
from iterations import OPERATORS, require_solved, white_noise
from scipy.sparse.linalg import gmres, splu

from neuralhelm import NeuralHelmholtzPreconditioner
from neuralhelm.linalg.direct import TUNED_SPLU

Solve = Callable[[np.ndarray], np.ndarray]


def through_gmres(A: sp.csr_array) -> Solve:
    M = NeuralHelmholtzPreconditioner().fit(A).as_linear_operator()
    return lambda b: gmres(A, b, M=M, rtol=1e-7)[0]


SOLVERS: dict[str, Callable[[sp.csr_array], Solve]] = {
    "tuned splu": lambda A: splu(A.tocsc(), **TUNED_SPLU).solve,
    "solve": lambda A: NeuralHelmholtzPreconditioner().fit(A).solve,
    "SciPy's gmres": through_gmres,
    "exact": lambda A: NeuralHelmholtzPreconditioner(architecture="exact").fit(A).solve,
}


def seconds(set_up: Callable[[sp.csr_array], Solve], A: sp.csr_array) -> tuple[float, float]:
    b = white_noise(A.shape[0])
    start = time.perf_counter()
    solve = set_up(A)
    middle = time.perf_counter()
    x = solve(b)
    end = time.perf_counter()
    require_solved(A, x, b)
    return middle - start, end - middle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of models and images")
    parser.add_argument("--medium", default="marmousi_fine")
    parser.add_argument("--sides", type=int, nargs="+", default=[127, 255, 511, 1023])
    parser.add_argument("--repeats", type=int, default=3, help="the best of these is reported")
    options = parser.parse_args()

    print(f"{torch.get_num_threads()} threads; set-up + solve in seconds, and the speed-up over splu")
    for repeat in ("First", "Second"):
        A = OPERATORS["sponge"](media.load_speed(options.data, options.medium, (511, 511)))
        print(f"{repeat} fit and solve of this process, at 511: {sum(seconds(SOLVERS['solve'], A)):.2f} s")
    print("| Side | Operator |", " | ".join(SOLVERS), "|\n|" + " --- |" * (2 + len(SOLVERS)))
    for side in options.sides:
        for operator, build in OPERATORS.items():
            A = build(media.load_speed(options.data, options.medium, (side, side)))
            times = [min((seconds(solver, A) for _ in range(options.repeats)), key=sum) for solver in SOLVERS.values()]
            cells = [f"{fit:.3f} + {solve:.3f} ({sum(times[0]) / (fit + solve):.1f}x)" for fit, solve in times]
            print(f"| {side} | {operator} |", " | ".join(cells).replace(" (1.0x)", "", 1), "|", flush=True)


if __name__ == "__main__":
    main()

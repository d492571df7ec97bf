"""Solve a layered earth of about a million unknowns with SciPy's gmres, and draw the wave."""

import argparse
import time

import numpy as np
from scipy.sparse.linalg import gmres

from neuralhelm import HelmholtzProblem, NeuralHelmholtzPreconditioner, plot

SPACING, FREQUENCY = 10.0, 12.0


def layered_speed(nz: int, nx: int) -> np.ndarray:
    """Water over folded and faulted sediments, with a salt dome, in m/s."""
    z, x = np.indices((nz, nx)) / nz
    depth = z + z * (0.07 * np.sin(4 * x) + 0.06 * (x + 0.4 * z > 0.75))
    layer = np.floor(16 * depth)
    speed = np.where(layer < 2, 1500, 1500 + 130 * layer + 150 * np.sin(2.4 * layer))
    return np.where(np.hypot(1.6 * (x - 0.7 * nx / nz), z - 0.8) < 0.3, 4300, speed)


def solve(speed: np.ndarray) -> tuple[np.ndarray, str]:
    problem = HelmholtzProblem(speed, frequency=FREQUENCY, spacing=SPACING)
    A, b = problem.matrix(), problem.point_source((3 * SPACING, 0.4 * speed.shape[1] * SPACING))

    start = time.perf_counter()
    precond = NeuralHelmholtzPreconditioner().fit(A)
    u, info = gmres(A, b, M=precond.as_linear_operator(), rtol=1e-7)
    seconds = time.perf_counter() - start

    if info != 0:
        raise SystemExit("gmres did not converge.")
    residual = np.linalg.norm(b - A @ u) / np.linalg.norm(b)
    return problem.field(u), (
        f"{A.shape[0]:,} unknowns, {precond.architecture_}: true residual {residual:.1e}, {seconds:.2f} s with set-up"
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=2, default=(750, 1150), metavar=("NZ", "NX"))
    parser.add_argument("--output", default="demo.png")
    options = parser.parse_args(arguments)

    print("Warming up on a small model. The first run after installing compiles the kernels.", flush=True)
    solve(layered_speed(200, 220))
    speed = layered_speed(*options.shape)
    field, report = solve(speed)
    print(report)
    plot.wave(speed, field, spacing=SPACING).savefig(options.output, dpi=130)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()

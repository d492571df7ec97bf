"""Iterations to a relative residual of 1e-7 from a white-noise source. Every residual is checked with SciPy."""

import argparse
from collections import Counter
from pathlib import Path

import media
import numpy as np
import scipy.sparse as sp
from hard_matrices import CASES
from scipy.sparse.linalg import gmres
from sklearn.base import clone
from user_matrices import CONVENTIONS, assemble

from neuralhelm import HelmholtzProblem, NeuralHelmholtzPreconditioner, datasets

POINTS_PER_WAVELENGTH = 12.8


def white_noise(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(2 * size).view(complex)


def require_solved(A: sp.sparray, x: np.ndarray, b: np.ndarray) -> None:
    if not (residual := np.linalg.norm(b - A @ x) / np.linalg.norm(b)) <= 1.001e-7:
        raise AssertionError(f"The true residual is {residual:.2g}.")


def count(precond: NeuralHelmholtzPreconditioner, A: sp.sparray) -> int:
    b = white_noise(A.shape[0])
    result = precond.solve_with_info(b)
    require_solved(A, result.x, b)
    return result.iterations


def scipy_steps(precond: NeuralHelmholtzPreconditioner, A: sp.sparray) -> int:
    b, steps = white_noise(A.shape[0]), []
    x, _ = gmres(
        A, b, M=precond.as_linear_operator(), rtol=1e-7, maxiter=6, callback=steps.append, callback_type="pr_norm"
    )
    require_solved(A, x, b)
    return len(steps)


def by_name(precond: NeuralHelmholtzPreconditioner, A: sp.sparray) -> NeuralHelmholtzPreconditioner:
    """The same method, asked for by name. That gives SciPy its fixed map; under "auto", gmres takes one step."""
    return clone(precond).set_params(architecture=precond.architecture_).fit(A)


def paper_operator(speed: np.ndarray) -> sp.csr_array:
    """The MGCFNN paper's five-point operator, with a 32-node sponge inside the grid."""
    return datasets.make_paper_problem(
        speed=speed, size=speed.shape, points_per_wavelength=POINTS_PER_WAVELENGTH
    ).matrix


OPERATORS = {
    "sponge": paper_operator,
    "pml": lambda speed: assemble("pml", speed, POINTS_PER_WAVELENGTH)[0],
    "problem": lambda speed: HelmholtzProblem(speed, frequency=speed.min() / POINTS_PER_WAVELENGTH, spacing=1).matrix(),
}


def _marked(precond: NeuralHelmholtzPreconditioner, iterations: int) -> str:
    return str(iterations) if precond.architecture_ == "two-grid" else f"{iterations} (exact)"


def _tally(results: dict[str, str]) -> str:
    tally = Counter(results.values())
    counts = sorted(tally, key=lambda text: (len(text), text))
    worst = [name for name, value in results.items() if value == counts[-1]]
    return ", ".join(f"{value} x{tally[value]}" for value in counts) + (
        f" ({' '.join(worst)})" if len(worst) < 4 else ""
    )


def run_media(precond: NeuralHelmholtzPreconditioner, options: argparse.Namespace) -> None:
    print("| Side | Operator | solve: iterations x media | SciPy's gmres: steps x media |\n| --- | --- | --- | --- |")
    for side in options.sides:
        for operator, build in OPERATORS.items():
            ours, scipys = {}, {}
            for name in options.media or media.names(options.images):
                A = build(media.load_speed(options.data, name, (side, side)))
                precond.fit(A)
                ours[name] = _marked(precond, count(precond, A))
                scipys[name] = _marked(precond, scipy_steps(by_name(precond, A), A))
            print(f"| {side} | {operator} | {_tally(ours)} | {_tally(scipys)} |", flush=True)


def run_conventions(precond: NeuralHelmholtzPreconditioner, options: argparse.Namespace) -> None:
    resolutions = 3, 6.5, 10, 13, 25, 40, 200
    for name in options.media or ["marmousi"]:
        speed = media.load_speed(options.data, name, (500, 500))
        print(f"| {name} |", " | ".join(map(str, resolutions)), "|\n|" + " --- |" * (1 + len(resolutions)))
        for convention in CONVENTIONS:
            matrices = (assemble(convention, speed, points)[0] for points in resolutions)
            print(
                f"| {convention} |",
                " | ".join(_marked(precond, count(precond.fit(A), A)) for A in matrices),
                "|",
                flush=True,
            )


def run_hard(precond: NeuralHelmholtzPreconditioner, options: argparse.Namespace) -> None:
    print("| Case | solve | SciPy's gmres |\n| --- | --- | --- |")
    for name, build in CASES.items():
        A, _ = build()
        counts = count(precond.fit(A), A), scipy_steps(by_name(precond, A), A)
        print(f"| {name} |", " | ".join(_marked(precond, each) for each in counts), "|", flush=True)


def main() -> None:
    suites = {"media": run_media, "conventions": run_conventions, "hard": run_hard}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--data", type=Path, help="the folder of models and images (not needed for hard)")
    parser.add_argument("--sides", type=int, nargs="+", default=[511, 1023, 2047])
    parser.add_argument("--images", type=int, default=5, help="how many of each set")
    parser.add_argument("--media", nargs="+", help="only these, such as marmousi stl:3")
    parser.add_argument("--weights", help="a weight file to use in place of the shipped one")
    options = parser.parse_args()
    if options.data is None and options.suite != "hard":
        parser.error("this suite needs --data")
    suites[options.suite](NeuralHelmholtzPreconditioner(weights=options.weights), options)


if __name__ == "__main__":
    main()

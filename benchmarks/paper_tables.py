"""The MGCFNN paper's tables, ours beside the paper's, with the two-grid cycle and both baselines.

Sources are white noise, sponges are 2.5 shortest wavelengths wide, and counts are applications of the preconditioner to
a relative residual of 1e-7. Results are kept in a file, so the run can be stopped, resumed, and extended.
"""

import argparse
import contextlib
import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, bicgstab

from neuralhelm import NeuralHelmholtzPreconditioner, born_series, datasets, shifted_laplacian, train_solver
from neuralhelm.mgcfnn.configuration import SHIPPED
from neuralhelm.solvers.networks import shipped_weights

SIDES = 511, 1023, 2047, 4095
OTHERS = "two-grid", "shifted Laplacian", "Born series"
# The most applications that each solver is given.
LIMITS = {"shifted Laplacian": 4000, "Born series": 20000}
NOT_MEASURED = "not measured"


@dataclass(frozen=True)
class Case:
    medium: str
    side: int
    points_per_wavelength: float = 12.8
    damping: float = 0.0
    min_slowness: float = 0.25

    def problem(self, folder: Path, index: int) -> datasets.PaperProblem:
        data = _load(folder, self.medium)
        options = {"points_per_wavelength": self.points_per_wavelength, "damping": self.damping, "random_state": index}
        if self.medium == "breast":
            return datasets.make_paper_problem(speed=data["speed"], size=self.side, **options)
        image = data["images"][index] if "images" in data else 1 / data["speed"].astype(float)
        return datasets.make_paper_problem(image, self.side, min_slowness=self.min_slowness, **options)


@functools.cache
def _load(folder: Path, name: str) -> dict[str, np.ndarray]:
    with np.load(folder / f"{name}.npz") as data:
        return dict(data)


def scaling(medium: str, damping: float = 0.0) -> list[Case]:
    return [Case(medium, side, damping=damping) for side in SIDES]


# For each table: its cases, and the paper's counts for each solver, with GMRES and stand-alone.
TABLES = {
    "3: CIFAR-10, damping 0.01": (scaling("cifar_test", 0.01), {"mgcfnn": (None, (9, 11, 14, 18))}),
    "4: CIFAR-10 at 256, and the breast phantom in place of the paper's ultrasound data at 480": (
        [Case("cifar_test", 256, 2 * 257 / 80), Case("breast", 480, 2 * 481 / 150)],
        {"mgcfnn": ((15, 11), (22, 12)), "mgfnn": ((13, 10), (19, 9)), "fnn": ((24, 22), (55, 54))},
    ),
    "5: CIFAR-10": (
        scaling("cifar_test"),
        {"mgcfnn": ((12, 20, 35, 72), (14, 22, 41, 83)), "mgcnn": ((21, 36, 71, 146), (35, 61, 115, 231))},
    ),
    "6: STL-10": (scaling("stl"), {"mgcfnn": ((32, 33, 51, 94), (39, 41, 59, 109))}),
    "6: Marmousi": (scaling("marmousi_fine"), {"mgcfnn": ((21, 29, 42, 79), (26, 35, 52, 92))}),
}

# Tables 1 and 2: the test error of one application at each least slowness.
SUPERVISED = [Case("cifar_test", 256, 2 * 257 / 80, min_slowness=least) for least in (0.75, 0.5, 0.25)]
PAPERS_ERRORS = {"mgcfnn": (0.070, 0.206, 0.458), "mgfnn": (0.061, 0.187, 0.431)}
QUOTED_ERRORS = {
    "MgNO": (0.079, 0.333, 0.633),
    "FNO2d": (0.561, 0.749, 0.851),
    "MWT2d": (0.527, 0.728, 0.845),
    "U-NO": (0.880, 0.871, 0.935),
    "U-Net": (0.803, 0.774, 0.806),
    "Dil-ResNet": (0.606, 0.629, 0.702),
    "LSM": (0.783, 0.860, 0.878),
}


def baseline(solver: str, problem: datasets.PaperProblem) -> LinearOperator:
    return (born_series if solver == "Born series" else shifted_laplacian)(problem.matrix)


def counts(solver: str, problem: datasets.PaperProblem) -> list[float]:
    """With a Krylov method and then, for the learned solvers, stand-alone. A miss counts as infinity."""
    A, b = problem.matrix, problem.source

    def if_solved(x: np.ndarray, count: int) -> float:
        return count if np.linalg.norm(b - A @ x) <= 1.01e-7 * np.linalg.norm(b) else np.inf

    if solver in LIMITS:
        # Restarted GMRES stalls on these, so they get BiCGStab, which applies them twice a step.
        M, calls = baseline(solver, problem), []
        counted = LinearOperator(M.shape, lambda vector: calls.append(None) or M @ vector, dtype=M.dtype)
        x, _ = bicgstab(A, b, M=counted, rtol=1e-7, maxiter=LIMITS[solver] // 2)
        return [if_solved(x, len(calls))]
    precond = NeuralHelmholtzPreconditioner(architecture=solver, max_iter=400).fit(A)
    results = (precond.set_params(iteration=iteration).solve_with_info(b) for iteration in ("krylov", "stationary"))
    return [if_solved(result.x, result.iterations) for result in results]


def error(solver: str, problem: datasets.PaperProblem, weights: Path | None = None) -> list[float]:
    A, b = problem.matrix, problem.source
    exact = NeuralHelmholtzPreconditioner(architecture="exact").fit(A).solve(b)
    if solver in LIMITS:
        x = baseline(solver, problem) @ b
    else:
        precond = NeuralHelmholtzPreconditioner(
            architecture=solver, weights=weights, iteration="stationary", max_iter=1
        )
        x = precond.fit(A).solve_with_info(b).x
    return [float(np.linalg.norm(x - exact) / np.linalg.norm(exact))]


def supervised_error(
    solver: str, problem: datasets.PaperProblem, case: Case, options: argparse.Namespace
) -> list[float]:
    """After fine-tuning the shipped weights against exact solutions, on CIFAR-10's training images."""
    start = shipped_weights(f"{solver}-6").checksum
    path = options.results.with_suffix(f".{solver}-{start}-{case.min_slowness}-{options.train_minutes:g}.safetensors")
    if not path.exists():
        images = [image for name in ("cifar_train_0", "cifar_train_1") for image in _load(options.data, name)["images"]]
        train_solver(
            path,
            architecture=solver,
            weights="shipped",
            media=[datasets.speed_from_image(image, min_slowness=case.min_slowness) for image in images],
            loss="solution",
            points_per_wavelength=case.points_per_wavelength,
            grid_size=case.side,
            max_time=60 * options.train_minutes,
        )
    return error(solver, problem, path)


class Results:
    """Measurements by solver, case and image, in a file of JSON lines that is only ever added to."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.values = options, {}
        if options.results.exists():
            for key, index, value in map(json.loads, options.results.read_text().splitlines()):
                self.values.setdefault(key, {})[index] = value

    def collect(self, solver: str, label: str, case: Case, measure: Callable[..., list[float]]) -> np.ndarray:
        """All the values for a solver and a case, as (images, measures), after measuring those that are missing."""
        options = self.options
        # Results for other weights than today's are not reused.
        files = [name for name in ("two-grid", *SHIPPED) if name.startswith(solver)]
        key = f"{label} {case} {[shipped_weights(name).checksum for name in files]}"
        values = self.values.setdefault(key, {})
        wanted = (options.baseline_images if solver in LIMITS else options.images)[
            sum(case.side > side for side in SIDES)
        ]
        most = len(_load(options.data, case.medium).get("images", [None])) * (solver in options.solvers)
        with contextlib.suppress(MemoryError):
            for index in sorted(set(range(min(wanted, most))) - set(values)):
                values[index] = measure(solver, case.problem(options.data, index))
                with options.results.open("a") as file:
                    print(json.dumps([key, index, values[index]]), file=file)
        return np.array(list(values.values()))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_counts(title: str, results: Results) -> None:
    cases, papers = TABLES[title]
    print(f"\n### Table {title}\n")
    print_row("Solver", *(case.side for case in cases))
    print_row(*["---"] * (1 + len(cases)))
    for solver in (*papers, *OTHERS):
        values = [results.collect(solver, solver, case, counts) for case in cases]
        for column, name in enumerate(["BiCGStab"] if solver in LIMITS else ["Krylov", "stand-alone"]):
            cells = []
            for each, paper in zip(
                values, papers.get(solver, (None, None))[column] or [None] * len(cases), strict=True
            ):
                ours = (
                    f"{np.median(each[:, column]):g} [{len(each)}]".replace("inf", "fails")
                    if len(each)
                    else NOT_MEASURED
                )
                cells.append(ours if paper is None else f"{ours}, paper {paper}")
            print_row(f"{solver}, {name}", *cells)


def print_errors(results: Results) -> None:
    options = results.options

    def cell(values: np.ndarray) -> str:
        return f"{values.mean():.3f} [{len(values)}]" if len(values) else NOT_MEASURED

    print("\n### Tables 1 and 2: mean relative L2 error of one application, at 256\n")
    print_row("Solver", *(f"Slowness from {case.min_slowness}" for case in SUPERVISED))
    print_row(*["---"] * 4)
    for solver in (*PAPERS_ERRORS, *OTHERS):
        name = f"{solver}, as shipped" if solver in PAPERS_ERRORS else solver
        print_row(name, *(cell(results.collect(solver, f"error of {name}", case, error)) for case in SUPERVISED))
        if solver in PAPERS_ERRORS:
            name, cells = f"{solver}, after {options.train_minutes:g} minutes supervised", []
            for case in SUPERVISED:
                measure = functools.partial(supervised_error, case=case, options=options)
                cells.append(cell(results.collect(solver, f"error of {name}", case, measure)))
            print_row(name, *cells)
            print_row(f"{solver}, paper", *(f"{value:.3f}" for value in PAPERS_ERRORS[solver]))
    for name, values in QUOTED_ERRORS.items():
        print_row(f"{name}, quoted from the paper", *(f"{value:.3f}" for value in values))


def main() -> None:
    solvers = "mgcfnn", "mgfnn", "mgcnn", "fnn", *OTHERS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of models and images")
    parser.add_argument("--results", type=Path, default=Path("paper_results.jsonl"), help="delete it to measure afresh")
    parser.add_argument("--tables", nargs="+", default=["1", "3", "4", "5", "6"], help="1 and 2 are printed together")
    parser.add_argument("--solvers", nargs="*", choices=solvers, default=solvers, help="measure only these")
    parser.add_argument(
        "--images", type=int, nargs=4, default=[50, 50, 50, 50], help="at sides up to 511, 1023, 2047, 4095"
    )
    parser.add_argument("--baseline-images", type=int, nargs=4, default=[5, 1, 0, 0], help="the same for the baselines")
    parser.add_argument(
        "--train-minutes", type=float, default=10, help="of supervised training, for each entry of tables 1 and 2"
    )
    options = parser.parse_args()
    results = Results(options)
    hardware = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} CPU threads"
    print(f"Medians, with the number of media in brackets. Running on {hardware}.")
    for title in TABLES:
        if title[0] in options.tables:
            print_counts(title, results)
    if {"1", "2"} & set(options.tables):
        print_errors(results)


if __name__ == "__main__":
    main()

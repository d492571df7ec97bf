"""The tables of docs/gpu.md: the solver and the other jobs on a GPU, beside the same machine's CPU."""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import media
import numpy as np
import scipy.sparse as sp
import torch
import volume_media
from imaging_runs import print_header, print_row
from iterations import white_noise
from scipy.sparse.linalg import gmres
from user_matrices import assemble

from neuralhelm import (
    Acquisition,
    HelmholtzProblem,
    NeuralHelmholtzPreconditioner,
    WideBandInverter,
    datasets,
    full_waveform_inversion,
    simulate_survey,
)
from neuralhelm.training.media import random_slowness

# The MGCFNN paper's table 5, for its stand-alone solver on CIFAR-10: seconds to solve, without the set-up.
PAPER = {511: 0.17, 1023: 0.31, 2047: 1.18, 4095: 8.18}
POINTS_PER_WAVELENGTH = 12.8
RTOL = 1e-7
MANY = 64
VOLUME_SIDES, VOLUME_PML, VOLUME_RTOL = (96, 224), 12, 1e-6


def seconds(job: Callable[[], object], repeats: int = 3) -> float:
    """The median, after a run that compiles what it needs."""
    marks = []
    for _ in range(1 + repeats):
        job()
        torch.cuda.synchronize()
        marks.append(time.perf_counter())
    return float(np.median(np.diff(marks)))


def load_speed(data: Path | None, name: str, side: int) -> np.ndarray:
    if data:
        return media.load_speed(data, name, (side, side))
    return 1500 / media.resample(random_slowness(np.random.default_rng(1), (64, 64)), (side, side))


def checked_iterations(precond: NeuralHelmholtzPreconditioner, A: sp.csr_array, b: np.ndarray) -> int:
    result = precond.solve_with_info(b)
    if not np.linalg.norm(A @ result.x - b) <= 1.001 * RTOL * np.linalg.norm(b):
        raise SystemExit(f"{precond!r} missed its tolerance.")
    return result.iterations


def one_source(A: sp.csr_array, side: int) -> list[object]:
    b, precond = white_noise(A.shape[0]), NeuralHelmholtzPreconditioner(device="cuda")
    there = torch.from_numpy(b).cuda()
    torch.cuda.reset_peak_memory_stats()
    fit, solve, from_host = map(seconds, (partial(precond.fit, A), *(partial(precond.solve, x) for x in (there, b))))
    gigabytes, iterations = torch.cuda.max_memory_allocated() / 1e9, checked_iterations(precond, A, b)
    both, on_cpu = (
        seconds(lambda device=device: precond.set_params(device=device).fit(A).solve(b), 2)
        for device in ("cuda", "cpu")
    )
    with mock.patch.dict(os.environ, NEURALHELM_TRITON="0"):
        plain = seconds(partial(precond.set_params(device="cuda").fit(A).solve, there))
    times = (f"{each:.3g}" for each in (fit, solve, from_host, plain, both, on_cpu))
    return [side, iterations, *times, f"{gigabytes:.1f}", f"{PAPER[side] / solve:.0f}"]


def one_volume(side: int) -> list[object]:
    """The salt dome on 27 points at 6 points per wavelength, with `side` unknowns a side."""
    speed = volume_media.load([], "salt", (side - 2 * VOLUME_PML,) * 3)["speed"]
    problem = HelmholtzProblem(speed, frequency=1 / 6, spacing=1, layer_width=VOLUME_PML)
    b, cells = torch.from_numpy(white_noise(side**3)), []
    for device in ("cuda", "cpu"):
        precond, there = NeuralHelmholtzPreconditioner(device=device, rtol=VOLUME_RTOL), b.to(device)
        cells += [f"{seconds(job, 1):.3g}" for job in (partial(precond.fit, problem), partial(precond.solve, there))]
    return [side, *cells, precond.architecture_]


def other_jobs(data: Path | None) -> dict[str, Callable[[str], object]]:
    speed = load_speed(data, "marmousi_fine", 1023)
    A, ring = assemble("sponge", speed, POINTS_PER_WAVELENGTH)[0], Acquisition()
    b = np.column_stack([white_noise(A.shape[0])] * MANY)
    line = np.column_stack([np.full(400, 2), np.linspace(0, 1022, 400)])
    geometry = {"sources": line[:384:6], "receivers": line, "frequencies": speed.min() / 13, "spacing": 1}
    survey = partial(simulate_survey, **geometry, verbose=False)
    make = partial(datasets.make_scattering, acquisition=ring, random_state=0, verbose=False)
    X, y = make("squares", 512)
    trained = WideBandInverter(acquisition=ring, width=32, max_epochs=1, verbose=False).fit(X, y)

    def fit(device: str, architecture: str = "auto") -> NeuralHelmholtzPreconditioner:
        return NeuralHelmholtzPreconditioner(architecture=architecture, device=device).fit(A)

    def gradient(device: str) -> None:
        survey(torch.from_numpy(speed).requires_grad_(), device=device).abs().square().sum().backward()

    def train(device: str) -> None:
        WideBandInverter(acquisition=ring, width=32, max_epochs=1, device=device, verbose=False).fit(X, y)

    return {
        "`fit` and SciPy's `gmres`": lambda device: gmres(A, b[:, 0], M=fit(device).as_linear_operator(), rtol=RTOL),
        '`fit` and `solve` with `"exact"`': lambda device: fit(device, "exact").solve(b[:, 0]),
        '`fit` and `solve` with `"mgcfnn"`': lambda device: fit(device, "mgcfnn").solve(b[:, 0]),
        f"`fit` and {MANY} right-hand sides": lambda device: fit(device).solve(b),
        f"`simulate_survey`, {MANY} sources": lambda device: survey(speed, device=device),
        "The same with its gradient": gradient,
        "`make_scattering`, 512 of squares": lambda device: make("squares", 512, device=device),
        "`make_scattering`, 64 random fields": lambda device: make("grf-0.01", 64, device=device),
        "`WideBandInverter.fit`, an epoch of 512": train,
        "`predict`, 512 samples": lambda device: trained.set_params(device=device).predict(X),
        "`full_waveform_inversion`": lambda device: full_waveform_inversion(X[0], ring, device=device, verbose=False),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of models and images (default: a generated medium)")
    parser.add_argument("--devices", nargs="+", default=["cuda", "cpu"], help="for the second table")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("torch sees no GPU.")
    print(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} CPU threads, torch {torch.__version__}\n")
    times = "`fit`", "`solve`", "From NumPy", "Without Triton", "`fit` and `solve`", "On the CPU"
    print_header("Side", "Iterations", *times, "GB", "Paper's time over `solve`'s")
    for side in PAPER:
        A = assemble("sponge", load_speed(options.data, "cifar_test:0", side), POINTS_PER_WAVELENGTH)[0]
        print_row(*one_source(A, side))
    print()
    print_header("Side of a volume", "`fit`", "`solve`", "`fit` on the CPU", "`solve` on the CPU", "Method")
    for side in VOLUME_SIDES:
        print_row(*one_volume(side))
    print()
    print_header("Job", *options.devices)
    for name, job in other_jobs(options.data).items():
        print_row(name, *(f"{seconds(partial(job, device), 1):.3g}" for device in options.devices))


if __name__ == "__main__":
    main()

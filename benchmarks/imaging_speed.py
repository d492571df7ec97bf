"""Seconds for the inverse side: simulation beside a loop of tuned splu on the same cores, and fit and predict."""

import argparse
from functools import partial

import interfaces
import joblib
import numpy as np
import torch
from imaging_runs import ACQUISITION, print_header, print_row
from scipy.sparse.linalg import splu

from neuralhelm import HelmholtzProblem, WideBandInverter, datasets
from neuralhelm.linalg.direct import TUNED_SPLU

seconds = partial(interfaces.seconds, repeats=1)


def splu_seconds(contrast: np.ndarray) -> float:
    """Only the factorisations and the solves of one sample, on the paper's grid: five points, with 20 nodes of PML."""
    total, (y, x) = 0.0, ACQUISITION.axes
    for frequency in ACQUISITION.frequencies:
        speed = 1 / np.sqrt(1 + contrast.astype(float))
        problem = HelmholtzProblem(
            speed, frequency=frequency, spacing=ACQUISITION.spacing, scheme="five-point", layer_width=20
        )
        phases = ACQUISITION.sources[:, :1, None] * y[:, None] + ACQUISITION.sources[:, 1:, None] * x
        A, b = problem.matrix().tocsc(), problem.source(contrast * np.exp(2j * np.pi * frequency * phases))
        total += seconds(lambda A=A, b=b: splu(A, **TUNED_SPLU).solve(b))
    return total


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", default=["squares", "ten-squares", "grf-0.01"])
    parser.add_argument("--samples", type=int, default=21000 if torch.cuda.is_available() else 256)
    options = parser.parse_args(arguments)
    cores, count = torch.get_num_threads(), options.samples

    def simulate(family: str, samples: int) -> tuple[np.ndarray, np.ndarray]:
        return datasets.make_scattering(family, samples, blur=0, random_state=1, verbose=False)

    print(f"{cores} threads. The first two samples of this process: {seconds(lambda: simulate('squares', 2)):.2f} s\n")
    print_header("Family", "Tuned splu, ms a sample", "Ours", "Speed-up", f"{count} samples")
    for family in options.families:
        X, y = simulate(family, 4 * cores)
        # One process for each core, all busy at once.
        peer = np.median(joblib.Parallel(cores)(map(joblib.delayed(splu_seconds), y))) / cores
        ours = seconds(lambda family=family: simulate(family, count)) / count
        print_row(family, f"{1e3 * peer:.0f}", f"{1e3 * ours:.1f}", f"{peer / ours:.1f}", f"{ours * count:.1f} s")

    X, y = simulate("squares", 256)
    print()
    print_header("Network", "fit, samples a second", "predict, ms for one sample", "for each of 64")
    for architecture in ("projection", "widebnet"):
        inverter = WideBandInverter(architecture=architecture, acquisition=ACQUISITION, verbose=False, max_epochs=1)
        inverter.fit(X, y).set_params(max_epochs=4)
        rate = 4 * len(X) / seconds(lambda inverter=inverter: inverter.fit(X, y))
        one = np.median([seconds(lambda inverter=inverter, x=x: inverter.predict(x)) for x in X[:9]])
        many = seconds(lambda inverter=inverter: inverter.predict(X[:64])) / 64
        print_row(architecture, f"{rate:.0f}", f"{1e3 * one:.1f}", f"{1e3 * many:.1f}")


if __name__ == "__main__":
    main()

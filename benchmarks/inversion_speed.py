"""The cost of a survey's gradient, and waveform inversion on the WideBNet paper's clean case."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from imaging_runs import ACQUISITION, TEST_SEED, print_header, print_row
from interfaces import seconds

from neuralhelm import WideBandInverter, datasets, full_waveform_inversion, simulate_survey


def gradient_cost(shape: tuple[int, int], shots: int) -> list[str]:
    speed = torch.linspace(1, 2, shape[0], dtype=torch.float64)[:, None].repeat(1, shape[1]).requires_grad_()
    line = np.column_stack([np.full(200, 2), np.linspace(0, shape[1] - 1, 200)])
    geometry = {"sources": line[:: 200 // shots], "receivers": line, "frequencies": 0.1, "spacing": 1, "verbose": False}
    forward = seconds(lambda: simulate_survey(speed.detach(), **geometry))
    both = seconds(lambda: simulate_survey(speed, **geometry).abs().square().sum().backward())
    return [f"{forward:.2f}", f"{both:.2f}", f"{both / forward:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inverter", type=Path, help="one trained on squares, to start from its images too")
    options = parser.parse_args()
    print_header("Model", "Sources", "Forward, s", "With the gradient, s", "Ratio")
    for shape, shots in (((60, 100), 10), ((200, 500), 40), ((700, 700), 2)):
        print_row(f"{shape[0]} x {shape[1]}", shots, *gradient_cost(shape, shots))

    X, y = datasets.make_scattering("squares", 2, blur=0, random_state=TEST_SEED, scheme="fourth-order", verbose=False)
    starts = {"nothing": np.zeros(y.shape)}
    if options.inverter:
        starts["the network's image"] = WideBandInverter.load(options.inverter).predict(X)
    print()
    print_header("Start", "Error against the sharp medium, before", "After", "Seconds")
    for name, images in starts.items():
        for data, truth, start in zip(X, y, images, strict=True):
            begun, found = time.perf_counter(), full_waveform_inversion(data, ACQUISITION, initial=start, verbose=False)
            errors = (f"{np.linalg.norm(image - truth) / np.linalg.norm(truth):.1%}" for image in (start, found))
            print_row(name, *errors, f"{time.perf_counter() - begun:.0f}")


if __name__ == "__main__":
    main()

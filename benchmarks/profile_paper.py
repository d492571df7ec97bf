"""Where one application of each of the paper's networks spends its time on the CPU."""

import cProfile
import pstats

import torch

from neuralhelm import NeuralHelmholtzPreconditioner, datasets
from neuralhelm.mgcfnn.configuration import SHIPPED

REPEATS = 5
PARTS = {"Convolutions": ("convolve_rows",), "FFTs": ("fft_fft2", "fft_ifft2"), "Spectra": ("cpu/convolution.py:mix",)}


def main() -> None:
    # The profiler sees only its own thread.
    torch.set_num_threads(1)
    print("| Network | Side | Total, ms |", " | ".join(PARTS), "| The rest |\n|" + " --- |" * (4 + len(PARTS)))
    for name, configuration in SHIPPED.items():
        side = 511 if configuration.points_per_wavelength > 9 else 255
        problem = datasets.make_paper_problem([[0, 1]], side, points_per_wavelength=configuration.points_per_wavelength)
        M = (
            NeuralHelmholtzPreconditioner(architecture=configuration.architecture, device="cpu")
            .fit(problem.matrix)
            .as_linear_operator()
        )
        M @ problem.source
        with cProfile.Profile() as profile:
            for _ in range(REPEATS):
                M @ problem.source
        own = {f"{file}:{function}": entry[2] for (file, _, function), entry in pstats.Stats(profile).stats.items()}
        parts = [
            sum(time for key, time in own.items() if any(word in key for word in words)) for words in PARTS.values()
        ]
        total = sum(own.values())
        cells = (f"{1000 * time / REPEATS:.0f}" for time in (total, *parts, total - sum(parts)))
        print(f"| {name} | {side} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

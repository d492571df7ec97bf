"""What the layered solves' network saves: steps and seconds to 1e-7 with the shipped weights and with none."""

import argparse
import math
import tempfile
import time
from pathlib import Path

import volume_media
from iterations import white_noise
from race_report import row, table

from neuralhelm import HelmholtzProblem, NeuralHelmholtzPreconditioner
from neuralhelm.solvers.networks import untrained_network, weights_of

# The medium, its side without the PML, its points per wavelength, and the method.
CASES = [
    *(
        (medium, 104, 6.5, "two-grid")
        for medium in ("salt", "marmousi", "overthrust", "volve", "breast", "skull", "head")
    ),
    *((medium, 104, 13, "two-grid") for medium in ("salt", "head")),
    *((medium, 64, 4, "layered") for medium in ("salt", "marmousi", "skull", "ball")),
]


def solved(problem: HelmholtzProblem, architecture: str, weights: Path | None) -> tuple[int, float]:
    """The steps under the materials' solves, and the seconds for set-up and solve."""
    start = time.perf_counter()
    precond = NeuralHelmholtzPreconditioner(architecture=architecture, weights=weights).fit(problem)
    result = precond.solve_with_info(white_noise(math.prod(problem.grid_shape)))
    if not result.converged:
        raise SystemExit(result.message)
    return result.inner_iterations or result.iterations, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=volume_media.SOURCES)
    parser.add_argument("--data", type=Path, nargs="+", default=[], help="folders with the public files")
    options = parser.parse_args()
    print(
        table(("Medium", "Points", "Method", "Steps, unlearned", "Learned", "Seconds, unlearned", "Learned"), []),
        end="",
    )
    with tempfile.TemporaryDirectory() as folder:
        # An untrained network's outputs are zero, which leaves the classical solves.
        weights_of(untrained_network("layered", 0), {}).save(silent := Path(folder, "silent.safetensors"))
        for index, (medium, side, points, architecture) in enumerate(CASES):
            model = volume_media.load(options.data, medium, (side,) * 3)
            scheme = "accurate" if points < 6 else "seven-point"
            problem = HelmholtzProblem(**model, frequency=1 / points, spacing=1, scheme=scheme, layer_width=12)
            if index == 0:
                solved(problem, architecture, None)
            steps, seconds = zip(*(solved(problem, architecture, weights) for weights in (silent, None)), strict=True)
            cells = medium, f"{points:g}", architecture, *map(str, steps), *(f"{each:.2f}" for each in seconds)
            print(row(*cells), flush=True)


if __name__ == "__main__":
    main()

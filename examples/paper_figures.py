"""Draw the MGCFNN paper's figures 4 to 6: a wave with its convergence, and the learned kernels."""

import argparse
from pathlib import Path

import numpy as np

from neuralhelm import NeuralHelmholtzPreconditioner, datasets, plot


def blobs() -> np.ndarray:
    y, x = np.indices((32, 32)) / 32
    return np.sin(7 * x + 3 * np.sin(5 * y)) * np.cos(6 * y - 2 * x) + 1.5 * (np.hypot(y - 0.65, x - 0.6) < 0.15)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", help="any picture (default: a generated one)")
    parser.add_argument("--size", type=int, default=511)
    parser.add_argument("--folder", type=Path, default=Path(), help="where to save wave.png and kernels.png")
    options = parser.parse_args(arguments)

    problem = datasets.make_paper_problem(options.image or blobs(), options.size)
    source = np.zeros(problem.speed.shape)
    source[options.size // 3, options.size // 3] = 1
    histories = {}
    for architecture in ("two-grid", "mgcnn", "mgcfnn"):
        precond = NeuralHelmholtzPreconditioner(architecture=architecture).fit(problem.matrix)
        result = precond.solve_with_info(source)
        histories[architecture] = result.history
        print(f"{architecture}: {result.message}")
    plot.wave(problem.speed, result.x, history=histories).savefig(options.folder / "wave.png", dpi=90)
    plot.kernels(precond).savefig(options.folder / "kernels.png", dpi=80)


if __name__ == "__main__":
    main()

"""Light in a silicon waveguide beside a ring, from a matrix of one's own and SciPy's gmres."""

import argparse

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import gmres

from neuralhelm import NeuralHelmholtzPreconditioner, plot

WAVELENGTH, STEP, LAYER = 1.55, 0.025, 20  # micrometres, and nodes of PML
SILICON, SILICA = 3.48, 1.44


def second_difference(n: int) -> sp.csr_array:
    """With a PML at both ends."""
    nodes, faces = (
        1 + 12j * (np.maximum(LAYER - x, x - (n - 1 - LAYER)).clip(0) / LAYER) ** 2
        for x in (np.arange(n), np.arange(n + 1) - 0.5)
    )
    difference = sp.diags_array([1.0, -1.0], offsets=[0, -1], shape=(n + 1, n)) / STEP
    return -sp.diags_array(1 / nodes) @ difference.T @ sp.diags_array(1 / faces) @ difference


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--radius", type=float, default=4.0, help="of the ring, in micrometres")
    parser.add_argument("--output", default="waveguide.png")
    options = parser.parse_args(arguments)

    ny, nx = round((2 * options.radius + 3.4) / STEP), round((3 * options.radius + 3) / STEP)
    y, x = np.indices((ny, nx)) * STEP
    from_ring = np.hypot(y - 1.85 - options.radius, x - x.mean()) - options.radius
    index = np.where((abs(y - 1.5) < 0.11) | (abs(from_ring) < 0.11), SILICON, SILICA)
    A = sp.kronsum(second_difference(nx), second_difference(ny)) + sp.diags_array(
        (2 * np.pi * index.ravel() / WAVELENGTH) ** 2
    )
    b = (np.exp(-(((y - 1.5) / 0.2) ** 2)) * (x == x[0, 2 * LAYER])).ravel()

    precond = NeuralHelmholtzPreconditioner().fit(A)
    field, info = gmres(A, b, M=precond.as_linear_operator(), rtol=1e-7)
    print(f"info {info}, residual {np.linalg.norm(A @ field - b) / np.linalg.norm(b):.1e}, by {precond.reason_}")
    plot.wave(1 / index, field, spacing=STEP).savefig(options.output, dpi=90)


if __name__ == "__main__":
    main()

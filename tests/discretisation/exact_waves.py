"""Known solutions, and a direct solver, for testing `HelmholtzProblem`. Unit speed and frequency give k = 2 pi."""

import numpy as np
from scipy.sparse.linalg import splu
from scipy.special import hankel1

from neuralhelm import HelmholtzProblem

K = 2 * np.pi
PERIODIC_SIDES = {"left": "periodic", "right": "periodic"}


def uniform(shape, points_per_wavelength=10, **options):
    return HelmholtzProblem(np.ones(shape), **{"frequency": 1, "spacing": 1 / points_per_wavelength} | options)


def solve(problem, b):
    matrix = problem.matrix().tocsc()
    u = splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01, options={"SymmetricMode": True}).solve(b)
    assert np.linalg.norm(matrix @ u - b) <= 1e-8 * np.linalg.norm(b)
    return u


def nodes(problem):
    """The positions of the model's nodes, (nz, nx, 2)."""
    return np.moveaxis(np.indices(problem.speed.shape), 0, -1) * problem.spacing


def distance(positions, source):
    return np.linalg.norm(np.subtract(positions, source), axis=-1)


def green(positions, source, k=K):
    return 0.25j * hankel1(0, k * distance(positions, source))


def relative_error(values, exact):
    return abs(values - exact).max() / abs(exact).max()


def point_source_error(problem, source, k=K):
    """The largest error relative to the exact field at the same node, from 1 to 20 wavelengths out."""
    field, radius = problem.field(solve(problem, problem.point_source(source))), distance(nodes(problem), source)
    compared = (radius >= 1) & (radius <= 20)
    return abs(field[compared] / green(nodes(problem)[compared], source, k) - 1).max()


def reflection(kind, points_per_wavelength, degrees=0, **options):
    """The share of a plane wave's amplitude that the bottom boundary sends back."""
    spacing, angle = 1 / points_per_wavelength, np.radians(degrees)
    boundary = PERIODIC_SIDES | {"bottom": kind}
    problem = uniform(
        (30, 1), points_per_wavelength, boundary=boundary, bloch_phase=K * np.sin(angle) * spacing, **options
    )
    u = problem.field(solve(problem, problem.point_source((0, 0))))[10:20, 0]
    # Any mix of the two waves obeys u[j - 1] + u[j + 1] = 2 cos(step) u[j], whatever the scheme's own dispersion.
    step = np.arccos(np.vdot(u[1:-1], u[:-2] + u[2:]).real / np.vdot(u[1:-1], u[1:-1]).real / 2)
    down, up = np.linalg.lstsq(np.exp(1j * step * np.outer(np.arange(10), (1, -1))), u)[0]
    return abs(up / down)

"""Known solutions in three dimensions, and solvers for them that share nothing with the package's own."""

import functools
import math

import numpy as np
import torch
from discretisation.exact_waves import K, distance, nodes


def green(positions, source, k=K):
    radius = distance(positions, source)
    return np.exp(1j * k * radius) / (4 * np.pi * radius)


def times_matrix(stencil, u):
    return stencil.apply(torch.from_numpy(np.ascontiguousarray(u)).view(1, *stencil.grid_shape)).numpy().ravel()


def uniform_inverse(problem, k=K):
    """In a uniform medium the matrix is a sum of Kronecker products, so each axis's eigenvectors diagonalise it."""
    grid, bases, values = problem.discretisation, [], []
    for axis in grid.axes:
        before, after = axis.couplings
        eigenvalues, vectors = np.linalg.eig(np.diag(before + after) - np.diag(before[1:], -1) - np.diag(after[:-1], 1))
        bases.append(vectors)
        values.append(eigenvalues)
    terms, values = grid.scheme.matrix(torch.tensor(k**2 + 0j, dtype=torch.complex128)), np.ix_(*values)
    symbol = sum(term.item() * math.prod(values[dim] for dim in dims) for dims, term in terms.products.items())
    symbol = symbol * (1 if terms.scale is None else terms.scale.item() ** 2)
    inverses = [np.linalg.inv(basis) for basis in bases]

    def transformed(field, matrices):
        return functools.reduce(lambda field, matrix: np.tensordot(field, matrix, (0, 1)), matrices, field)

    return lambda b: transformed(transformed(b.reshape(symbol.shape), inverses) / symbol, bases).ravel()


def solve_uniform(problem, b, k=K):
    """Refined until the problem's own matrix leaves no residual to speak of."""
    inverse, stencil, u, residual = uniform_inverse(problem, k), problem.stencil(), 0, b
    for _ in range(10):
        u = u + inverse(residual)
        residual = b - times_matrix(stencil, u)
        if np.linalg.norm(residual) < 1e-8 * np.linalg.norm(b):
            return u
    raise AssertionError(f"The residual stays at {np.linalg.norm(residual) / np.linalg.norm(b):.1e}.")


def point_source_error(problem, source, k=K, nearest=1, farthest=15):
    """The largest error relative to the exact field at the same node, over a range of distances."""
    field, positions = problem.field(solve_uniform(problem, problem.point_source(source), k)), nodes(problem)
    radius = distance(positions, source)
    compared = (radius >= nearest) & (radius <= farthest)
    return abs(field[compared] / green(positions[compared], source, k) - 1).max()

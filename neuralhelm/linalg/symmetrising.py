"""Reading a volume's compressed rows straight into a scale for each row and a symmetric stencil."""

import dataclasses
import math

import numpy as np
import torch

from neuralhelm.linalg.balancing import DECOUPLED_BELOW, propagated
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.cpu.symmetrising import mirror_rows
from neuralhelm.linalg.grid_finding import Guess
from neuralhelm.linalg.scaled_symmetric import ScaledSymmetric
from neuralhelm.linalg.stencil import axis_offsets, flat_step, negated
from neuralhelm.support.memory import empty, require_memory


def read_symmetric(guess: Guess, factor: float) -> ScaledSymmetric | None:
    """`factor` times the matrix, if a scaling of its rows is symmetric to rounding, with no held or periodic node.

    The scales follow from the links along x, and those of the plane across the middle of x, so none may be missing.
    """
    shape, offsets, ways = guess.shape, guess.offsets, axis_offsets(3)
    if {*offsets} != {*map(negated, offsets), *ways}:
        return None
    spine = _middle_factors(guess, factor)
    # With the scales, which take one plane more.
    require_memory(16 * (len(offsets) // 2 + 2) * math.prod(shape), "Reading this matrix")
    matrix = ScaledSymmetric.empty(offsets, shape, empty(shape, torch.complex128))
    sources = *guess.for_kernels(factor), spine, max(DECOUPLED_BELOW.values())
    parts = matrix.rounded.values.numpy(), matrix.remainder.values.numpy()
    targets = matrix.rounded.plane_starts, parts, matrix.scale.numpy().ravel()
    fits, constant = zip(*in_parallel(mirror_rows, len(spine), *sources, *targets, work=guess.matrix.nnz), strict=True)
    if not all(fits):
        return None
    return dataclasses.replace(matrix, scale=matrix.scale[0, 0].clone()) if all(constant) else matrix


def _middle_factors(guess: Guess, factor: float) -> np.ndarray:
    """The row factors that balancing would give to the middle node of each row of the grid."""
    (*sides, nx), size = guess.shape, math.prod(guess.shape)
    nodes = np.arange(nx // 2, size, nx)
    # Steps that leave the grid find zeros, or belong to a matrix that will be refused.
    columns = ((nodes + flat_step(way, guess.shape)) % size for way in axis_offsets(3))
    links = [factor * guess.matrix[nodes, each].reshape(-1, 1) for each in columns]
    return propagated(links, np.ones((len(nodes), 1), bool), (*sides, 1)).ravel()

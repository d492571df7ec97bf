"""Finding a tensor grid behind the places of a matrix's unknowns, under any numbering."""

import math
from typing import NamedTuple

import numpy as np

from neuralhelm.linalg.stencil import Shape
from neuralhelm.support.inputs import Numbers, read_finite

# Coordinates closer than this share of the grid's length lie on one line. The loosest allows for single precision.
_TOLERANCES = 1e-12, 1e-9, 1e-6, 1e-4


class Numbering(NamedTuple):
    """`order` lists the unknown at each node of the grid, in C order."""

    grid_shape: Shape
    order: np.ndarray


def find_numbering(coordinates: Numbers, size: int) -> Numbering | None:
    """The grid whose axes follow the columns of `coordinates`, or None unless they hold each of its nodes once."""
    points = read_finite(coordinates, "coordinates")
    if points.shape not in ((size, 2), (size, 3)):
        hint = " Pass its transpose." if points.shape in ((2, size), (3, size)) else ""
        raise ValueError(
            f"coordinates must have a row for each unknown, with shape ({size}, 2) or ({size}, 3); got "
            f"{points.shape}.{hint}"
        )
    values, places = zip(*(np.unique(column, return_inverse=True) for column in points.T), strict=True)
    length = max(each[-1] - each[0] for each in values)
    for tolerance in _TOLERANCES:
        lines = [np.r_[0, np.cumsum(np.diff(each) > tolerance * length)] for each in values]
        shape = tuple(int(each[-1]) + 1 for each in lines)
        if math.prod(shape) == size:
            order = np.full(size, -1)
            order[np.ravel_multi_index(list(map(np.take, lines, places)), shape)] = np.arange(size)
            return Numbering(_without_flat_axis(shape), order) if order.min() >= 0 else None
    return None


def _without_flat_axis(shape: Shape) -> Shape:
    """A plane mesh often comes with three coordinates."""
    if len(shape) == 2 or 1 not in shape:
        return shape
    return shape[: shape.index(1)] + shape[shape.index(1) + 1 :]

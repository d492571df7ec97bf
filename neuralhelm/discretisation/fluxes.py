"""From a scheme's terms at the nodes of a block to the coefficients that couple those nodes.

Values come with a ring of ghost nodes, and may have further axes after the grid's. A term that is the same at every
node may be one number; planes then need only broadcast to the block.
"""

from collections.abc import Sequence

import torch

from neuralhelm.discretisation.schemes import Dims, Terms
from neuralhelm.linalg.stencil import Offset


def shifted(values: torch.Tensor, offset: Offset) -> torch.Tensor:
    """The neighbour at `offset` of each inner node."""
    return values[tuple(slice(1 + step, size - 1 + step) for step, size in zip(offset, values.shape, strict=False))]


def flux_planes(
    terms: Terms, density: torch.Tensor | None, couplings: Sequence[torch.Tensor]
) -> dict[Offset, torch.Tensor]:
    """The coefficients of each row, before `row_and_column_factors`.

    A product of second differences along some axes has its coefficient in the middle of each edge, face or cell that
    they span. `couplings` has, for each axis, the weights of the differences to the previous node and to the next.
    """
    ndim = len(couplings)
    # Keyed by the steps along the axes that are done, and by the differences that remain to be taken.
    waiting: dict[tuple[Offset, Dims], torch.Tensor] = {}
    jumps = {}
    for dims, values in terms.products.items():
        # The mean density on an edge is exact for an interface midway between its nodes.
        share = 0.5 ** len(dims) if density is None else _sums(density, dims, ndim).reciprocal()
        waiting[(), dims] = _sums(values, dims, ndim) * share
        if len(dims) == 1 and values.ndim:
            jumps[dims[0]] = _inner(values, dims, ndim).diff(dim=dims[0]) * share

    for dim, (to_previous, to_next) in enumerate(-each for each in couplings):
        done = {}
        for (steps, dims), values in waiting.items():
            if dim in dims:
                before, after = _neighbours(_promoted(values, to_next), dim)
                before, after, rest = before * to_previous, after * to_next, dims[1:]
                done[(*steps, -1), rest], done[(*steps, 1), rest] = before, after
                done[(*steps, 0), rest] = waiting.get((steps, rest), 0) - (before + after)
            elif (steps, (dim, *dims)) not in waiting:
                done[(*steps, 0), dims] = values
        waiting = done
    planes = {offset: plane for (offset, _), plane in waiting.items()}

    # (a S + S a) / 2 rather than a mean of a on each edge: that keeps the fourth order where the speed varies.
    for dim, jump in jumps.items():
        before, after = _neighbours(_promoted(jump, planes[(0,) * ndim]), dim)
        planes[(0,) * ndim].addcmul_(before, couplings[dim][0]).addcmul_(after, couplings[dim][1], value=-1)
    return planes


def row_and_column_factors(
    terms: Terms, density: torch.Tensor | None, ndim: int
) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    """What multiplies the row of each inner node, and the column of each node. None stands for one."""
    factors = [shifted(each, (0,) * ndim) for each in (terms.scale, density) if each is not None]
    return (factors[0] * factors[1] if len(factors) == 2 else next(iter(factors), None)), terms.scale


def scaled(
    plane: torch.Tensor,
    offset: Offset,
    rows: torch.Tensor | None,
    columns: torch.Tensor | None,
    *,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """One of the `flux_planes` times its factors."""
    if rows is None:
        return plane if out is None else out.copy_(plane)
    return torch.mul(plane, rows if columns is None else rows * shifted(columns, offset), out=out)


def _promoted(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Torch would convert real values anew for each product with complex ones."""
    return values.to(torch.promote_types(values.dtype, like.dtype))


def _inner(values: torch.Tensor, dims: Dims, ndim: int) -> torch.Tensor:
    """Without the ghost nodes, except along `dims`."""
    return values[tuple(slice(None) if dim in dims else slice(1, -1) for dim in range(ndim))] if values.ndim else values


def _neighbours(values: torch.Tensor, dim: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The first and the second of each two neighbours along an axis."""
    if not values.ndim:
        return values, values
    count = values.shape[dim] - 1
    return values.narrow(dim, 0, count), values.narrow(dim, 1, count)


def _sums(values: torch.Tensor, dims: Dims, ndim: int) -> torch.Tensor:
    """Over the corners of each edge, face or cell along `dims` that touches an inner node."""
    values = _inner(values, dims, ndim)
    for dim in dims:
        values = torch.add(*_neighbours(values, dim))
    return values

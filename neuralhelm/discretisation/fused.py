"""The matrix and the weights of a large volume, through CPU kernels that autograd cannot follow.

This is the equation of `blocks` and `fluxes` in its symmetric form. Each set of axes has a flux in the middle of each
edge, face or cell that it spans, and a coupling is the signed sum of the fluxes that touch both of its nodes.
"""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from neuralhelm.discretisation.blocks import TermsAt
from neuralhelm.discretisation.boundaries import Axes, Axis
from neuralhelm.discretisation.boxes import Box, around, as_slices
from neuralhelm.discretisation.equation import Equation
from neuralhelm.discretisation.schemes import Dims, Scheme
from neuralhelm.linalg.cpu import fluxes as kernels
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.cpu.simd import LANES
from neuralhelm.linalg.dispatch import as_array, use_cpu_kernel
from neuralhelm.linalg.mirrored import is_upper
from neuralhelm.linalg.scaled_symmetric import ScaledSymmetric, is_worth_compacting
from neuralhelm.linalg.stencil import Offset, Shape, Stencil, axis_offsets
from neuralhelm.support.memory import empty

Summand = tuple[int, ...]


# Each field takes a sheet in the kernel, and these should stay in the cache.
_FIELDS_AT_ONCE = 16
_WORK_PER_NODE = 100
# Couplings vary as the density does, and must stay within the range of single precision.
_LARGEST_CONTRAST = 1e20


def can_fuse(grid: Equation, fields: torch.Tensor | None = None) -> bool:
    """Whether the grid is a large volume with no periodic side, and there is no gradient to track."""
    is_bounded = not any(axis.periodic for axis in grid.axes)
    return is_worth_compacting(grid.grid_shape) and is_bounded and use_cpu_kernel(*grid.model.properties, fields)


def can_compact(grid: Equation) -> bool:
    """Whether `fused_symmetric` can hold the matrix."""
    if not can_fuse(grid):
        return False
    density = _compactly(grid.model.density, 1)
    return density.max() / _LARGEST_CONTRAST < density.min()


def fused_stencil(grid: Equation, terms_at: TermsAt) -> Stencil:
    stencil = Stencil(grid.scheme.offsets, empty((len(grid.scheme.offsets), *grid.grid_shape), torch.complex128))
    _fill(grid, terms_at, stencil.offsets, kernels.Target(stencil.plane_starts, whole=stencil.values.numpy()))
    for box, flux in _radiation(grid, terms_at, _whole(grid)):
        stencil.diagonal[as_slices(box)] += flux
    return stencil


def fused_symmetric(grid: Equation) -> ScaledSymmetric:
    offsets, gain = grid.scheme.offsets, _gain(grid)
    if _compactly(grid.model.density, 1).size == 1 and all((axis.cell_lengths == 1).all() for axis in grid.axes):
        scale = torch.from_numpy(np.full(grid.grid_shape[-1], 1 / gain))
    else:
        scale = empty(grid.grid_shape, torch.complex128)
    matrix = ScaledSymmetric.empty(offsets, grid.grid_shape, scale)
    target = kernels.Target(
        matrix.rounded.plane_starts[list(map(is_upper, offsets))],
        gain,
        rounded=matrix.rounded.values.numpy(),
        remainder=matrix.remainder.values.numpy(),
        scale=scale.numpy().ravel() if scale.ndim > 1 else np.empty(0, complex),
    )
    _fill(grid, grid.scheme.matrix, list(filter(is_upper, offsets)), target)
    for box, flux in _radiation(grid, grid.scheme.matrix, _whole(grid)):
        matrix.add_to_diagonal(as_slices(box), flux)
    return matrix


def fused_weighting(
    grid: Equation, fields: torch.Tensor, box: Box, origin: Sequence[int], shape: Shape
) -> torch.Tensor:
    """W times complex128 fields on a box, in zeros of `shape` that start at the grid's node `origin`."""
    result, sizes = np.zeros((len(fields), *shape), complex), tuple(map(len, box))
    recipe, corner = _recipe(grid.scheme, grid.scheme.weights, grid.scheme.offsets), tuple(each.start for each in box)
    equation = sizes, _properties(grid), _axis_tables(grid.axes, corner), recipe
    for first in range(0, len(fields), _FIELDS_AT_ONCE):
        group = slice(first, first + _FIELDS_AT_ONCE)
        places = as_array(fields[group]), corner, result[group], tuple(map(operator.sub, corner, origin))
        in_parallel(kernels.apply_levels, sizes[0], *equation, *places, work=_WORK_PER_NODE * math.prod(sizes))
    for side, flux in _radiation(grid, grid.scheme.weights, box):
        result[:, *as_slices(side, origin)] += (flux * fields[:, *as_slices(side)]).numpy()
    return torch.from_numpy(result)


def _fill(grid: Equation, terms_at: TermsAt, offsets: Sequence[Offset], target: kernels.Target) -> None:
    shape, recipe = grid.grid_shape, _recipe(grid.scheme, terms_at, offsets)
    arguments = shape, _properties(grid), _axis_tables(grid.axes, (0, 0, 0)), recipe, target
    in_parallel(kernels.assemble_levels, shape[0], *arguments, work=_WORK_PER_NODE * math.prod(shape))


def _whole(grid: Equation) -> Box:
    return tuple(map(range, grid.grid_shape))


def _centre(grid: Equation) -> Box:
    return tuple(range(size // 2, size // 2 + 1) for size in grid.grid_shape)


def _gain(grid: Equation) -> complex:
    """What brings the symmetric couplings to about -1 at the centre of the grid, as balancing would."""
    block, offsets = grid.block(_centre(grid)), grid.scheme.offsets
    row = block.planes(grid.scheme.matrix, grid.model.within(block.model_region)).numpy().ravel()
    links = row[[offsets.index(way) for way in axis_offsets(3)]]
    volume = math.prod(axis.cell_lengths[axis.size // 2] for axis in grid.axes)
    return complex(-np.count_nonzero(links) / links.sum() / volume)


def _radiation(grid: Equation, terms_at: TermsAt, within: Box) -> Iterator[tuple[Box, torch.Tensor]]:
    """What Sommerfeld sides add to the diagonal, on boxes that do not overlap. `within` must reach those sides."""

    def off_those_sides(nodes: range, axis: Axis) -> range:
        first, last = (end.kind == "sommerfeld" for end in axis.ends)
        return range(nodes.start + first, max(nodes.start + first, nodes.stop - last))

    for box in filter(all, around(tuple(map(off_those_sides, within, grid.axes)), within)):
        block = grid.block(box)
        yield box, block.radiation(terms_at, grid.model.within(block.model_region))


def _compactly(values: torch.Tensor | None, default: float) -> np.ndarray:
    """A property of the model, as one entry if it was given as a number or not at all."""
    if values is None:
        return np.full((1, 1, 1), default, float)
    return as_array(values if any(values.stride()) else values[:1, :1, :1])


def _properties(grid: Equation) -> kernels.Properties:
    model, centre = grid.model, grid.block(_centre(grid))
    density = centre.density(model.within(centre.model_region))
    return kernels.Properties(
        as_array(model.speed),
        _compactly(model.density, 1),
        _compactly(model.quality, math.inf),
        2 * math.pi * grid.frequency * max(grid.scheme.spacing),
        1.0 if density is None else density.item(),
    )


def _axis_tables(axes: Axes, corner: Sequence[int]) -> kernels.AxisTables:
    """For a box whose first node is `corner`."""
    indices = np.arange(-1, max(axis.size for axis in axes) + 1 + LANES)

    def tables(axis: Axis, first: int) -> tuple[np.ndarray, ...]:
        nodes, weights = first + indices, np.empty((3, len(indices)), complex)
        weights[kernels.AT_NODES] = lengths = axis.cell_lengths.take(nodes, mode="clip")
        weights[kernels.BETWEEN_NODES] = axis.face_weights.take(nodes + 1, mode="clip")
        weights[kernels.OVER_LENGTH] = 1 / lengths
        return axis.model_nodes(nodes), axis.damping(nodes), weights

    return kernels.AxisTables(*map(np.array, zip(*map(tables, axes, corner), strict=True)))


def _recipe(scheme: Scheme, terms_at: TermsAt, offsets: Sequence[Offset]) -> kernels.Recipe:
    products, scale = scheme.as_series(terms_at)
    products = {dims: each for dims, each in products.items() if any(each)}
    # On equal spacings, many sets of axes share a series.
    series = [scale, *dict.fromkeys(products.values())]
    sheet_of = {dims: kernels.SCALE + series.index(each, 1) for dims, each in products.items()}
    # As in `flux_planes`, a varying term along one axis has a second flux: its jump, which only the diagonal takes.
    fluxes = [(dims, False) for dims in products]
    fluxes += [(dims, True) for dims, each in products.items() if len(dims) == 1 and any(each[:-1])]

    flux_sheets = {flux: sheet for sheet, flux in enumerate(fluxes, kernels.SCALE + len(series))}

    sums: list[list[Summand]] = []
    for dims, is_jump in fluxes:
        # A flux takes the sign that it has in the coupling between its opposite corners.
        corners, sign = _corners(dims), (-1) ** len(dims)
        sums.append([(sheet_of[dims], *corner, 1 if is_jump and any(corner) else sign) for corner in corners])
        sums.append([(kernels.DENSITY, *corner, 1) for corner in corners])

    def view(offset: Offset) -> tuple[int, ...]:
        dims = tuple(dim for dim, step in enumerate(offset) if step)
        return flux_sheets.get((dims, False), kernels.ZEROS), *(min(step, 0) for step in offset)

    table = np.array(series)
    return kernels.Recipe(
        table[:, table.any(0).argmax() :].copy(),
        np.array([*itertools.chain(*sums)], np.intp),
        np.cumsum([0, *map(len, sums)], dtype=np.intp),
        np.array([[dim in dims for dim in range(3)] for dims, _ in fluxes], np.intp),
        np.array(list(_folds(flux_sheets)), np.intp).reshape(-1, 6),
        np.array(list(map(view, offsets)), np.intp),
        np.array(offsets, np.intp),
    )


def _corners(dims: Dims) -> list[Offset]:
    """All offsets that take no step or one along each of `dims`, and none along the other axes."""
    return list(itertools.product(*((0, 1) if dim in dims else (0,) for dim in range(3))))


def _folds(sheets: dict[tuple[Dims, bool], int]) -> Iterator[tuple[int, ...]]:
    """Along each axis in turn, what spans it goes into what lies on either side of it.

    The z axis comes last, since it reads the level before, which is folded already.
    """
    for dim in (2, 1, 0):
        back = [-(each == dim) for each in range(3)]
        for (dims, is_jump), source in sheets.items():
            if dim in dims:
                rest = tuple(each for each in dims if each != dim)
                yield sheets[rest, False], source, *back, -1 if is_jump else 1

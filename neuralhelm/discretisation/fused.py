"""The matrix of a volume with no periodic side, through one CPU kernel. Autograd cannot follow it.

This is the equation of `blocks` and `fluxes` in its symmetric form. Each set of axes has a flux in the middle of each
edge, face or cell that it spans, and a coupling is the signed sum of the fluxes that touch both of its nodes.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from neuralhelm.discretisation.boundaries import Axes
from neuralhelm.discretisation.boxes import Box, around, as_slices
from neuralhelm.discretisation.equation import Equation
from neuralhelm.discretisation.schemes import Dims, Scheme
from neuralhelm.linalg.cpu import fluxes as kernels
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.cpu.simd import LANES
from neuralhelm.linalg.dispatch import as_array
from neuralhelm.linalg.mirrored import MirroredStencil, is_upper
from neuralhelm.linalg.scaled_symmetric import ScaledSymmetric
from neuralhelm.linalg.stencil import Offset, Stencil, StoredPlanes, axis_offsets
from neuralhelm.support.memory import empty

Summand = tuple[int, ...]


def fused_stencil(grid: Equation) -> Stencil:
    stencil = Stencil(grid.scheme.offsets, empty((len(grid.scheme.offsets), *grid.grid_shape), torch.complex128))
    _fill(grid, stencil, gain=1, scale=None)
    for box, flux in _radiation(grid):
        stencil.diagonal[box] += flux
    return stencil


def fused_symmetric(grid: Equation) -> ScaledSymmetric:
    stencil, gain = MirroredStencil.empty(grid.scheme.offsets, grid.grid_shape, torch.complex128), _gain(grid)
    if _compactly(grid.model.density, 1).size == 1 and all((axis.cell_lengths == 1).all() for axis in grid.axes):
        scale = torch.from_numpy(np.full(grid.grid_shape[-1], 1 / gain))
    else:
        scale = empty(grid.grid_shape, torch.complex128)
    _fill(grid, stencil, gain, scale if scale.ndim > 1 else None)
    for box, flux in _radiation(grid):
        stencil.diagonal[box] += flux / scale.expand(grid.grid_shape)[box]
    return ScaledSymmetric(stencil, scale)


def _fill(grid: Equation, stencil: StoredPlanes, gain: complex, scale: torch.Tensor | None) -> None:
    is_whole, shape = isinstance(stencil, Stencil), grid.grid_shape
    planes = [plane for plane, offset in enumerate(stencil.offsets) if is_whole or is_upper(offset)]
    scales = np.empty(0, complex) if scale is None else scale.numpy().ravel()
    target = kernels.Target(stencil.values.numpy(), stencil.plane_starts[planes], scales, complex(gain), is_whole)
    recipe = _recipe(grid.scheme, [stencil.offsets[plane] for plane in planes])
    arguments = shape, _properties(grid), _axis_tables(grid.axes), recipe, target
    in_parallel(kernels.assemble_levels, shape[0], *arguments, work=len(recipe.summands) * math.prod(shape))


def _centre(grid: Equation) -> Box:
    return tuple(range(size // 2, size // 2 + 1) for size in grid.grid_shape)


def _gain(grid: Equation) -> complex:
    """What brings the symmetric couplings to about -1 at the centre of the grid, as balancing would."""
    block, offsets = grid.block(_centre(grid)), grid.scheme.offsets
    row = block.planes(grid.scheme.matrix, grid.model.within(block.model_region)).numpy().ravel()
    links = row[[offsets.index(way) for way in axis_offsets(3)]]
    volume = math.prod(axis.cell_lengths[axis.size // 2] for axis in grid.axes)
    return complex(-np.count_nonzero(links) / links.sum() / volume)


def _radiation(grid: Equation) -> Iterator[tuple[tuple[slice, ...], torch.Tensor]]:
    """What Sommerfeld sides add to the diagonal, on boxes that do not overlap."""
    ends = [[int(end.kind == "sommerfeld") for end in axis.ends] for axis in grid.axes]
    inner = tuple(
        range(first, max(first, size - last)) for (first, last), size in zip(ends, grid.grid_shape, strict=True)
    )
    for box in filter(all, around(inner, tuple(map(range, grid.grid_shape)))):
        block = grid.block(box)
        yield as_slices(box), block.radiation(grid.model.within(block.model_region))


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


def _axis_tables(axes: Axes) -> kernels.AxisTables:
    indices = np.arange(-1, max(axis.size for axis in axes) + 1 + LANES)
    weights = np.zeros((len(axes), 3, len(indices)), complex)
    for axis, own in zip(axes, weights, strict=True):
        own[kernels.AT_NODES, 1 : axis.size + 1] = axis.cell_lengths
        own[kernels.BETWEEN_NODES, : axis.size + 1] = axis.face_weights
        own[kernels.OVER_LENGTH, 1 : axis.size + 1] = 1 / axis.cell_lengths
    nodes, damping = zip(*((axis.model_nodes(indices), axis.damping(indices)) for axis in axes), strict=True)
    return kernels.AxisTables(np.array(nodes, np.intp), np.array(damping), weights)


def _recipe(scheme: Scheme, offsets: Sequence[Offset]) -> kernels.Recipe:
    products, scale = scheme.matrix_series()
    # On equal spacings, many sets of axes share a series.
    series = [scale, *dict.fromkeys(products.values())]
    sheet_of = {dims: kernels.SCALE + series.index(each, 1) for dims, each in products.items()}
    # As in `flux_planes`, a varying term along one axis has a second flux: its jump, which only the diagonal takes.
    fluxes = [(dims, False) for dims in products]
    fluxes += [(dims, True) for dims, each in products.items() if len(dims) == 1 and any(each[:-1])]

    sums: list[list[Summand]] = []
    for dims, is_jump in fluxes:
        corners = _steps(dims, (0, 1))
        sums.append([(sheet_of[dims], *corner, -1 if is_jump and not any(corner) else 1) for corner in corners])
        sums.append([(kernels.DENSITY, *corner, 1) for corner in corners])
    for offset in offsets:
        numbered = enumerate(fluxes, kernels.SCALE + len(series))
        sums.append([(sheet, *each) for sheet, flux in numbered for each in _shares(*flux, offset)])

    polynomials = np.array(series, complex)
    return kernels.Recipe(
        np.repeat(polynomials[:, polynomials.any(0).argmax() :, None], LANES, axis=2),
        np.concatenate(sums).astype(np.intp),
        np.cumsum([0, *map(len, sums)], dtype=np.intp),
        np.array([[dim in dims for dim in range(3)] for dims, _ in fluxes], np.intp),
        np.array(offsets, np.intp),
    )


def _steps(dims: Dims, steps: tuple[int, int]) -> list[Offset]:
    """All offsets that take one of `steps` along each of `dims`, and none along the other axes."""
    return list(itertools.product(*(steps if dim in dims else (0,) for dim in range(3))))


def _shares(dims: Dims, is_jump: bool, offset: Offset) -> list[Summand]:
    """The place and the sign of each of a flux's values in the coupling of a node to the one at `offset`."""
    touching = _steps(dims, (-1, 0))
    if is_jump:
        return [] if any(offset) else [(*place, 1 if any(place) else -1) for place in touching]
    corners, sign = _steps(dims, (0, 1)), (-1) ** sum(map(abs, offset))
    return [(*place, sign) for place in touching if tuple(np.subtract(offset, place)) in corners]

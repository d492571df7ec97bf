"""A volume's planes from its model in one pass, as signed sums of fluxes.

The kernel sweeps a strip of rows along z. It keeps the last three levels of each *sheet*: of the density, of each
series in the wavenumber, and of each flux. Sheets have a ring of ghost nodes, so node i of an axis is at index i + 1,
and so is the flux between nodes i and i + 1.
"""

from typing import NamedTuple

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, load, read, store, write, zeros_for
from neuralhelm.linalg.cpu.stencil import invert_entries

# The sheets begin with the density. The series follow, with the scheme's scale first, and then the fluxes.
DENSITY, SCALE = 0, 1
# Rows of `AxisTables.weights`.
AT_NODES, BETWEEN_NODES, OVER_LENGTH = range(3)

# The axis along the rows, and how many rows make a strip whose sheets stay in the cache.
_X, _STRIP = 2, 14


class Properties(NamedTuple):
    """The model. A density or a quality that is the same everywhere has one entry."""

    speed: np.ndarray
    density: np.ndarray
    quality: np.ndarray
    omega_h: float
    typical_density: float


class AxisTables(NamedTuple):
    """By axis and by index: the model's node, a sponge's damping, and complex `weights` of shape (axis, 3, index)."""

    model_nodes: np.ndarray
    damping: np.ndarray
    weights: np.ndarray


class Recipe(NamedTuple):
    """A scheme as tables.

    `series` are polynomials in (k h)^2, highest power first, with each coefficient repeated to fill a pack. Sum s has
    the rows ``bounds[s]:bounds[s + 1]`` of `summands`, which are (sheet, dz, dy, dx, sign). Each flux has two sums, of
    a series and of the density, and then each plane has one. `spans` says, for each flux and axis, whether it lies
    `AT_NODES` or `BETWEEN_NODES`.
    """

    series: np.ndarray
    summands: np.ndarray
    bounds: np.ndarray
    spans: np.ndarray
    offsets: np.ndarray


class Target(NamedTuple):
    """Where the planes go, times `gain`, and the scale that turns their rows into the matrix's, unless it is empty.

    With `scales_rows` the planes are multiplied by that scale instead.
    """

    values: np.ndarray
    plane_starts: np.ndarray
    scale: np.ndarray
    gain: complex
    scales_rows: bool


@kernel
def assemble_levels(
    start: int,
    stop: int,
    shape: tuple[int, int, int],
    model: Properties,
    axes: AxisTables,
    recipe: Recipe,
    target: Target,
) -> None:
    """Write a range of levels along z."""
    _, ny, nx = shape
    # The last sheet lends its rows to intermediate results.
    sheets = np.zeros((2 + len(recipe.series) + len(recipe.spans), 3, _STRIP + 2, nx + 2 + LANES), np.complex128)
    places = np.empty(len(recipe.summands), np.intp)
    for first in range(0, ny, _STRIP):
        rows = min(_STRIP, ny - first)
        for z in range(start, stop + 2):
            for y in range(rows + 2):
                _fill_nodes(sheets, z, y, first + y, shape, model, axes, recipe.series)
            for y in range(rows + 1 if z > start else 0):
                _fill_fluxes(sheets, z - 1, y, first + y, model.density.size > 1, axes.weights, recipe, places)
            for y in range(1, rows + 1 if z > start + 1 else 0):
                node = ((z - 2) * ny + first + y - 1) * nx
                _fill_planes(sheets, z - 1, y, first + y, node, axes.weights, recipe, places, target)


@kernel
def _row(shape: tuple[int, int, int, int], sheet: int, z: int, y: int) -> int:
    """The flat index of a row of the sheets."""
    return ((sheet * 3 + z % 3) * shape[2] + y) * shape[3]


@kernel
def _fill_nodes(
    sheets: np.ndarray,
    z: int,
    y: int,
    grid_y: int,
    shape: tuple[int, int, int],
    model: Properties,
    axes: AxisTables,
    series: np.ndarray,
) -> None:
    """One row of the density and of each series."""
    (nz, ny, nx), (count, powers, _) = shape, series.shape
    nodes, damping = axes.model_nodes, axes.damping
    origin = (nodes[0, z] * model.speed.shape[1] + nodes[1, grid_y]) * model.speed.shape[2]
    across, along, per_density = damping[0, z] + damping[1, grid_y], _X * nodes.shape[1], 1 / model.typical_density
    density, squares = _row(sheets.shape, DENSITY, z, y), _row(sheets.shape, len(sheets) - 1, z, y)
    for x in range(nx + 2):
        node = origin + read(nodes, along + x)
        lossless = (model.omega_h / read(model.speed, node)) ** 2
        loss = 0.5 / read(model.quality, min(node, model.quality.size - 1))
        absorption = 2 * loss + across + read(damping, along + x)
        write(sheets, squares + x, complex(lossless * (1 - loss * loss), lossless * absorption))
        write(sheets, density + x, read(model.density, min(node, model.density.size - 1)) * per_density)
    for each in range(count):
        row = _row(sheets.shape, SCALE + each, z, y)
        for x in range(0, nx + 2, LANES):
            value, kh_squared = load(series, each * powers * LANES, LANES), load(sheets, squares + x, LANES)
            for power in range(1, powers):
                value = value * kh_squared + load(series, (each * powers + power) * LANES, LANES)
            store(sheets, row + x, LANES, value)
    # No scale at ghost nodes leaves no coupling to them.
    row, is_inside = _row(sheets.shape, SCALE, z, y), 0 < z <= nz and 0 < grid_y <= ny
    for x in range(0, nx + 2, nx + 1 if is_inside else 1):
        write(sheets, row + x, 0)


@kernel
def _add_up(
    sheets: np.ndarray, z: int, y: int, summands: np.ndarray, first: int, last: int, places: np.ndarray, to: int
) -> None:
    """Write a sum of shifted rows from index `to` on."""
    for each in range(first, last):
        row = _row(sheets.shape, summands[each, 0], z + summands[each, 1], y + summands[each, 2])
        write(places, each, row + summands[each, 3])
    for x in range(0, sheets.shape[3] - LANES - 1, LANES):
        total = zeros_for(sheets)
        for each in range(first, last):
            total += np.float64(read(summands, 5 * each + 4)) * load(sheets, read(places, each) + x, LANES)
        store(sheets, to + x, LANES, total)


@kernel
def _fill_fluxes(
    sheets: np.ndarray,
    z: int,
    y: int,
    grid_y: int,
    has_density: bool,
    weights: np.ndarray,
    recipe: Recipe,
    places: np.ndarray,
) -> None:
    """One row of each flux: the mean of a series over the mean density, times the weights of the three axes."""
    count, spans, bounds = sheets.shape[3] - LANES - 1, recipe.spans, recipe.bounds
    spare = _row(sheets.shape, len(sheets) - 1, z, y)
    for flux in range(len(spans)):
        row = _row(sheets.shape, 1 + len(recipe.series) + flux, z, y)
        first, middle, last = bounds[2 * flux], bounds[2 * flux + 1], bounds[2 * flux + 2]
        _add_up(sheets, z, y, recipe.summands, first, middle, places, row)
        across = weights[0, spans[flux, 0], z] * weights[1, spans[flux, 1], grid_y]
        if has_density:
            _add_up(sheets, z, y, recipe.summands, middle, last, places, spare)
            invert_entries(spare, spare + count, sheets, sheets)
        else:
            across *= 1 / (last - middle)
        along = (_X * 3 + spans[flux, 2]) * weights.shape[2]
        for x in range(0, count, LANES):
            value = across * load(weights, along + x, LANES) * load(sheets, row + x, LANES)
            store(sheets, row + x, LANES, value * load(sheets, spare + x, LANES) if has_density else value)


@kernel
def _fill_planes(
    sheets: np.ndarray,
    z: int,
    y: int,
    grid_y: int,
    node: int,
    weights: np.ndarray,
    recipe: Recipe,
    places: np.ndarray,
    target: Target,
) -> None:
    """One row of each plane, and of the rows' scale, from `node` of the grid on."""
    nx, offsets, sums = sheets.shape[3] - LANES - 2, recipe.offsets, 2 * len(recipe.spans)
    density, own = _row(sheets.shape, DENSITY, z, y) + 1, _row(sheets.shape, SCALE, z, y) + 1
    factors, total = _row(sheets.shape, len(sheets) - 1, z, y), _row(sheets.shape, len(sheets) - 1, z + 1, y)
    across = weights[0, OVER_LENGTH, z] * weights[1, OVER_LENGTH, grid_y] / target.gain
    along = (_X * 3 + OVER_LENGTH) * weights.shape[2] + 1
    for x in range(0, nx, LANES):
        scale = across * load(weights, along + x, LANES) * load(sheets, density + x, LANES)
        factor = target.gain * load(sheets, own + x, LANES)
        store(sheets, factors + x, LANES, factor * scale if target.scales_rows else factor)
        if len(target.scale):
            store(target.scale, node + x, nx - x, scale)
    for plane in range(len(offsets)):
        _add_up(
            sheets, z, y, recipe.summands, recipe.bounds[sums + plane], recipe.bounds[sums + plane + 1], places, total
        )
        other = _row(sheets.shape, SCALE, z + offsets[plane, 0], y + offsets[plane, 1]) + 1 + offsets[plane, 2]
        at = target.plane_starts[plane] + node
        for x in range(0, nx, LANES):
            value = load(sheets, factors + x, LANES) * load(sheets, other + x, LANES)
            store(target.values, at + x, nx - x, value * load(sheets, total + 1 + x, LANES))

"""A volume's planes from its model in one pass, as signed sums of fluxes.

A kernel sweeps a strip of rows along z. It keeps the last three levels of each *sheet*: of the density, of each
series in the wavenumber, and of each flux. Sheets have a ring of ghost nodes, so node i of an axis is at index i + 1,
and so is the flux between nodes i and i + 1.

Each flux is then *folded*, in place, into the coupling between the opposite corners of its edge, face or cell. Every
plane is a shifted view of one of those sheets.
"""

from typing import Any, NamedTuple

import numpy as np

from neuralhelm.linalg.cpu.compressed_rows import Triple
from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import (
    LANES,
    add_by_parts,
    differ,
    join_parts,
    load,
    prefetch,
    read,
    reciprocal,
    repeated,
    split,
    store,
    write,
    zeros_for,
)

# The sheets begin with zeros and the density. The series follow, with the scheme's scale first, and then the fluxes.
ZEROS, DENSITY, SCALE = range(3)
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

    `series` are real polynomials in (k h)^2, highest power first. Sum s has the rows ``bounds[s]:bounds[s + 1]`` of
    `summands`, which are (sheet, dz, dy, dx, sign). Each flux has two sums, of a series and of the density. `spans`
    says, for each flux and axis, whether it lies `AT_NODES` or `BETWEEN_NODES`. `folds` are (sheet, source, dz, dy, dx,
    sign), in order: the sheet loses the source, and `sign` times the shifted source. `views` has the (sheet, dz, dy,
    dx) of each plane.
    """

    series: np.ndarray
    summands: np.ndarray
    bounds: np.ndarray
    spans: np.ndarray
    folds: np.ndarray
    views: np.ndarray
    offsets: np.ndarray


class Target(NamedTuple):
    """Where the planes go, times `gain`, and the scale that turns their rows into the matrix's, unless it is empty.

    They go to `rounded` and `remainder` or, multiplied by that scale, to `whole` if it is not empty.
    """

    plane_starts: np.ndarray
    gain: complex = 1 + 0j
    whole: np.ndarray = np.empty(0, np.complex128)
    rounded: np.ndarray = np.empty(0, np.complex64)
    remainder: np.ndarray = np.empty(0, np.complex64)
    scale: np.ndarray = np.empty(0, np.complex128)


@kernel
def assemble_levels(
    start: int, stop: int, shape: Triple, model: Properties, axes: AxisTables, recipe: Recipe, target: Target
) -> None:
    """Write the planes on a range of levels along z."""
    _, ny, nx = shape
    sheets, places = _new_sheets(recipe, nx, 0), np.empty(len(recipe.summands), np.intp)
    for first in range(0, ny, _STRIP):
        rows = min(_STRIP, ny - first)
        for z in range(start, stop + 2):
            _advance(sheets, z, z > start, first, rows, shape, model, axes, recipe, places)
            for y in range(1, rows + 1 if z > start + 1 else 0):
                node = ((z - 2) * ny + first + y - 1) * nx
                _fill_planes(sheets, z - 1, y, first + y, node, axes.weights, recipe, target)


@kernel
def apply_levels(
    start: int,
    stop: int,
    shape: Triple,
    model: Properties,
    axes: AxisTables,
    recipe: Recipe,
    fields: np.ndarray,
    corner: Triple,
    out: np.ndarray,
    out_corner: Triple,
) -> None:
    """Multiply `fields` by the planes of a recipe without a scale, on a range of levels of a box of this `shape`.

    The box starts at `corner` of the fields, which are zero beyond their edges, and at `out_corner` of `out`.
    """
    (_, ny, nx), planes, weights = shape, len(recipe.offsets), axes.weights
    sheets, places = _new_sheets(recipe, nx, len(fields)), np.empty(len(recipe.summands), np.intp)
    first_field = SCALE + len(recipe.series) + len(recipe.spans)
    couplings, sources = np.empty(planes, np.intp), np.empty(planes, np.intp)
    for first in range(0, ny, _STRIP):
        rows = min(_STRIP, ny - first)
        for z in range(start, stop + 2):
            _advance(sheets, z, z > start, first, rows, shape, model, axes, recipe, places)
            for field in range(len(fields)):
                for y in range(rows + 2):
                    node = corner[0] + z - 1, corner[1] + first + y - 1, corner[2] - 1
                    _copy_row(fields, field, node, sheets, _row(sheets.shape, first_field + field, z, y), nx + 2)
            for y in range(1, rows + 1 if z > start + 1 else 0):
                count = 0
                for plane in range(planes):
                    if recipe.views[plane, 0] != ZEROS:
                        couplings[count] = _view(sheets.shape, z - 1, y, recipe.views, plane)
                        sources[count] = _beside(sheets.shape, first_field, z - 1, y, recipe.offsets, plane)
                        count += 1
                across = weights[0, OVER_LENGTH, z - 1] * weights[1, OVER_LENGTH, first + y]
                along, density = (_X * 3 + OVER_LENGTH) * weights.shape[2], _row(sheets.shape, DENSITY, z - 1, y)
                for field in range(len(fields)):
                    level, shift = field * out.shape[1] + out_corner[0] + z - 2, _row(sheets.shape, field, 0, 0)
                    at = (level * out.shape[2] + out_corner[1] + first + y - 1) * out.shape[3] + out_corner[2]
                    for x in range(0, nx, LANES):
                        parts = zeros_for(sheets), zeros_for(sheets)
                        for each in range(count):
                            plane_row = load(sheets, read(couplings, each) + x, LANES)
                            parts = add_by_parts(parts, plane_row, load(sheets, read(sources, each) + shift + x, LANES))
                        scale = across * load(weights, along + 1 + x, LANES) * load(sheets, density + 1 + x, LANES)
                        store(out, at + x, nx - x, scale * join_parts(parts))


@kernel
def _new_sheets(recipe: Recipe, nx: int, more: int) -> np.ndarray:
    """With `more` after the fluxes, and a last one that lends its rows to intermediate results."""
    count = SCALE + len(recipe.series) + len(recipe.spans) + more + 1
    return np.zeros((count, 3, _STRIP + 2, nx + 2 + LANES), np.complex128)


@kernel
def _advance(
    sheets: np.ndarray,
    z: int,
    has_level_before: bool,
    first: int,
    rows: int,
    shape: Triple,
    model: Properties,
    axes: AxisTables,
    recipe: Recipe,
    places: np.ndarray,
) -> None:
    """Fill a strip's nodes on level z, and the couplings on the level before."""
    for y in range(rows + 2):
        _fill_nodes(sheets, z, y, first + y, shape, model, axes, recipe.series)
    if has_level_before:
        for y in range(rows + 1):
            _fill_fluxes(sheets, z - 1, y, first + y, model.density.size > 1, axes.weights, recipe, places)
        _fold(sheets, z - 1, rows + 1, recipe.folds)


@kernel
def _fold(sheets: np.ndarray, z: int, rows: int, folds: np.ndarray) -> None:
    """Turn a level's fluxes into couplings. Those between two ghost nodes come out as nonsense, but are never used."""
    for each in range(len(folds)):
        to, own = _row(sheets.shape, folds[each, 0], z, 0), _row(sheets.shape, folds[each, 1], z, 0)
        other = _row(sheets.shape, folds[each, 1], z + folds[each, 2], folds[each, 3]) + folds[each, 4]
        sign = np.float64(folds[each, 5])
        for x in range(0, rows * sheets.shape[3], LANES):
            both = load(sheets, own + x, LANES) + sign * load(sheets, other + x, LANES)
            store(sheets, to + x, LANES, load(sheets, to + x, LANES) - both)


@kernel
def _copy_row(fields: np.ndarray, field: int, node: Triple, sheets: np.ndarray, to: int, count: int) -> None:
    """`count` values of a field from `node` on, with zeros outside the grid."""
    (_, nz, ny, nx), (z, y, first) = fields.shape, node
    is_inside, row = 0 <= z < nz and 0 <= y < ny, ((field * nz + z) * ny + y) * nx
    for x in range(first, first + count):
        write(sheets, to + x - first, read(fields, row + x) if is_inside and 0 <= x < nx else 0j)


@kernel
def _beside(shape: tuple[int, int, int, int], sheet: int, z: int, y: int, offsets: np.ndarray, plane: int) -> int:
    """The flat index of the neighbour that a plane gives to the first inner node of a row."""
    return _row(shape, sheet, z + offsets[plane, 0], y + offsets[plane, 1]) + 1 + offsets[plane, 2]


@kernel
def _view(shape: tuple[int, int, int, int], z: int, y: int, views: np.ndarray, plane: int) -> int:
    """The flat index of a plane's coupling at the first inner node of a row."""
    return _row(shape, views[plane, 0], z + views[plane, 1], y + views[plane, 2]) + 1 + views[plane, 3]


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
    shape: Triple,
    model: Properties,
    axes: AxisTables,
    series: np.ndarray,
) -> None:
    """One row of the density and of each series."""
    (nz, ny, nx), (count, terms) = shape, series.shape
    nodes, damping = axes.model_nodes, axes.damping
    origin = (nodes[0, z] * model.speed.shape[1] + nodes[1, grid_y]) * model.speed.shape[2]
    across, along, per_density = damping[0, z] + damping[1, grid_y], _X * nodes.shape[1], 1 / model.typical_density
    density, squares = _row(sheets.shape, DENSITY, z, y), _row(sheets.shape, len(sheets) - 1, 0, 0)
    for x in range(nx + 2):
        node = origin + read(nodes, along + x)
        lossless = (model.omega_h / read(model.speed, node)) ** 2
        loss = 0.5 / read(model.quality, min(node, model.quality.size - 1))
        absorption = 2 * loss + across + read(damping, along + x)
        write(sheets, squares + x, complex(lossless * (1 - loss * loss), lossless * absorption))
        write(sheets, density + x, read(model.density, min(node, model.density.size - 1)) * per_density)
    # The series share their powers, which leaves each term a real factor. Power p is in row p - 1 from `squares`.
    width, highest = sheets.shape[3], terms - 1
    for row in range(squares, squares + (highest - 1) * width, width):
        for x in range(0, nx + 2, LANES):
            store(sheets, row + width + x, LANES, load(sheets, row + x, LANES) * load(sheets, squares + x, LANES))
    for each in range(count):
        row, degree = _row(sheets.shape, SCALE + each, z, y), highest
        while series[each, highest - degree] == 0:
            degree -= 1
        constant = repeated(complex(series[each, highest]))
        for x in range(0, nx + 2, LANES):
            value = zeros_for(sheets)
            for power in range(degree, 0, -1):
                factor = read(series, each * terms + highest - power)
                value += factor * load(sheets, squares + (power - 1) * width + x, LANES)
            store(sheets, row + x, LANES, value + constant)
    # No scale at ghost nodes leaves no coupling to them.
    row, is_inside = _row(sheets.shape, SCALE, z, y), 0 < z <= nz and 0 < grid_y <= ny
    for x in range(0, nx + 2, nx + 1 if is_inside else 1):
        write(sheets, row + x, 0)


@kernel
def _add_up(sheets: np.ndarray, x: int, summands: np.ndarray, places: np.ndarray, first: int, last: int) -> Any:
    """A pack of the signed sum of some rows, which start at `places`."""
    total = zeros_for(sheets)
    for each in range(first, last):
        total += np.float64(read(summands, 5 * each + 4)) * load(sheets, read(places, each) + x, LANES)
    return total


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
    summands, ones = recipe.summands, repeated(1 + 0j)
    for flux in range(len(spans)):
        row = _row(sheets.shape, SCALE + len(recipe.series) + flux, z, y)
        first, middle, last = bounds[2 * flux], bounds[2 * flux + 1], bounds[2 * flux + 2]
        for each in range(first, last if has_density else middle):
            shifted = _row(sheets.shape, summands[each, 0], z + summands[each, 1], y + summands[each, 2])
            write(places, each, shifted + summands[each, 3])
        across = weights[0, spans[flux, 0], z] * weights[1, spans[flux, 1], grid_y]
        if not has_density:
            across *= 1 / (last - middle)
        along = (_X * 3 + spans[flux, 2]) * weights.shape[2]
        for x in range(0, count, LANES):
            value, weight = _add_up(sheets, x, summands, places, first, middle), load(weights, along + x, LANES)
            # Only a PML or a wall needs the two complex products.
            value = across * weight * value if across.imag or differ(weight, ones) else across.real * value
            if has_density:
                value *= reciprocal(_add_up(sheets, x, summands, places, middle, last))
            store(sheets, row + x, LANES, value)


@kernel
def _fill_planes(
    sheets: np.ndarray,
    z: int,
    y: int,
    grid_y: int,
    node: int,
    weights: np.ndarray,
    recipe: Recipe,
    target: Target,
) -> None:
    """One row of each plane, and of the rows' scale, from `node` of the grid on."""
    nx, offsets = sheets.shape[3] - LANES - 2, recipe.offsets
    density, own = _row(sheets.shape, DENSITY, z, y) + 1, _row(sheets.shape, SCALE, z, y) + 1
    factors = _row(sheets.shape, len(sheets) - 1, 0, 0)
    across = weights[0, OVER_LENGTH, z] * weights[1, OVER_LENGTH, grid_y] / target.gain
    along = (_X * 3 + OVER_LENGTH) * weights.shape[2] + 1
    for x in range(0, nx, LANES):
        scale = across * load(weights, along + x, LANES) * load(sheets, density + x, LANES)
        factor = target.gain * load(sheets, own + x, LANES)
        store(sheets, factors + x, LANES, factor * scale if len(target.whole) else factor)
        if len(target.scale):
            store(target.scale, node + x, nx - x, scale)
    for plane in range(len(offsets)):
        coupling = _view(sheets.shape, z, y, recipe.views, plane)
        other = _beside(sheets.shape, SCALE, z, y, offsets, plane)
        at = target.plane_starts[plane] + node
        for x in range(0, nx, LANES):
            value = load(sheets, factors + x, LANES) * load(sheets, other + x, LANES)
            value *= load(sheets, coupling + x, LANES)
            if len(target.whole):
                store(target.whole, at + x, nx - x, value)
            else:
                rounded, remainder = split(value)
                prefetch(target.rounded, at + x + nx)
                prefetch(target.remainder, at + x + nx)
                store(target.rounded, at + x, nx - x, rounded)
                store(target.remainder, at + x, nx - x, remainder)

"""The change to the 3-D coarse operator that makes its waves travel at the fine operator's speed and strength.

The coarse symbol has a coefficient for each set of axes. A set is written as bits, with 4 for z and 1 for x. Waves are
matched along the diagonal of each set, which leaves one new coefficient to find for each, from the smallest set up.
"""

from typing import Any

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, load, reciprocal, repeated, store

_NEWTON_STEPS = 3
# The share of all directions that lies nearest to an axis, a face's diagonal and the body's, for each of them.
_SHARES = np.array([0, 1 / 21, 4 / 21, 2 / 7], np.float32)
_ONE = np.complex64(1)
# Where a wave turns by less than the root of this across a cell, the match is lost in rounding, and is not needed.
_TOO_LONG = 0.05


@kernel
def _square(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag


@kernel
def _get(packs: np.ndarray, index: int) -> Any:
    return load(packs, index * LANES, LANES)


@kernel
def _put(packs: np.ndarray, index: int, value: Any) -> None:
    store(packs, index * LANES, LANES, value)


@kernel
def _root(terms: np.ndarray, powers: np.ndarray, rays: np.ndarray, axes: int, share: float) -> Any:
    """How far along the diagonal of `axes` the fine symbol vanishes, and its slope there, both in units of the mass."""
    one = repeated(_ONE)
    two = three = one - one
    for term in range(4, len(powers)):
        if not (4 * (powers[term, 0] > 0) + 2 * (powers[term, 1] > 0) + (powers[term, 2] > 0)) & ~axes:
            product = _get(terms, term)
            for axis in range(3):
                for _ in range(powers[term, axis]):
                    product = share * (product * _get(rays, axis))
            if powers[term].sum() == 2:
                two += product
            else:
                three += product
    radius = slope = one
    for _ in range(_NEWTON_STEPS if len(powers) > 4 else 0):
        slope = one + radius * (two + two + np.float32(3) * (three * radius))
        radius -= (radius * (one + radius * (two + three * radius)) - one) * reciprocal(slope)
    return radius, slope


@kernel
def _match(terms: np.ndarray, powers: np.ndarray, rays: np.ndarray, series: np.ndarray, work: np.ndarray) -> Any:
    """Write the coarse symbol's coefficients, for a mass of one, to ``work[1:8]``. Return the strength they need."""
    one = repeated(_ONE)
    strength = one - one
    for axes in range(1, 8):
        count = (axes & 1) + (axes >> 1 & 1) + (axes >> 2)
        share = np.float32(1 / count)
        radius, fine_slope = _root(terms, powers, rays, axes, share)
        # For each subset: the product of S, and its slope along the ray.
        gain, rest, coarse_slope = one, one, one - one
        _put(work, 8, one)
        _put(work, 16, one - one)
        for axis in range(2, -1, -1):
            bit = 4 >> axis
            if axes & bit:
                ray = share * _get(rays, axis)
                s, S, slope = radius * ray, _get(series, 5 * axis + 3), one - one
                for power in range(2, -1, -1):
                    slope, S = S + s * slope, _get(series, 5 * axis + power) + s * S
                slope, S = (S + s * slope) * ray, s * S
                gain = gain * (one - _get(series, 5 * axis + 4) * S)
                for subset in range(bit):
                    if not subset & ~axes:
                        _put(work, 8 + bit + subset, S * _get(work, 8 + subset))
                        _put(work, 16 + bit + subset, S * _get(work, 16 + subset) + slope * _get(work, 8 + subset))
        for subset in range(1, axes + 1):
            if subset == axes:
                _put(work, axes, rest * reciprocal(_get(work, 8 + axes)))
            if not subset & ~axes:
                rest -= _get(work, subset) * _get(work, 8 + subset)
                coarse_slope += _get(work, subset) * _get(work, 16 + subset)
        strength += _SHARES[count] * (gain * gain * fine_slope * reciprocal(coarse_slope))
    return strength


@kernel
def match_waves(
    start: int,
    stop: int,
    symbols: np.ndarray,
    powers: np.ndarray,
    along: tuple[np.ndarray, np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """For a range of planes of sites, what to add to the coarse symbol's eight coefficients.

    `symbols` are the fine one's coefficients of these `powers`, which begin with none, z, y and x. `along` has for each
    axis, as (8, site): four coefficients of S in s, the filter's strength, the width, its reciprocal, and the lumping.
    """
    _, nz, ny, nx = symbols.shape
    terms, rays = np.empty((len(powers), LANES), np.complex64), np.empty((3, LANES), np.complex64)
    series, cells = np.empty((15, LANES), np.complex64), np.empty((9, LANES), np.complex64)
    is_wide = powers.max() > 1
    work, size = np.empty((32, LANES), np.complex64), nz * ny * nx
    for row in range(start * ny, stop * ny):
        for axis, site in enumerate(divmod(row, ny)):
            for index in range(8):
                pack = repeated(along[axis][index, site])
                _put(series, 5 * axis + index, pack) if index < 5 else _put(cells, 3 * axis + index - 5, pack)
        for x in range(0, nx, LANES):
            at = row * nx + x
            for index in range(8):
                pack = load(along[2], index * nx + x, nx - x)
                _put(series, 10 + index, pack) if index < 5 else _put(cells, 1 + index, pack)
            mass = np.float32(-1) * load(symbols, at, nx - x)
            per_mass = reciprocal(mass)
            for term in range(1, len(powers)):
                _put(terms, term, per_mass * load(symbols, term * size + at, nx - x))
            for axis in range(3):
                _put(rays, axis, reciprocal(_get(terms, 1 + axis)))
            strength = _match(terms, powers, rays, series, work) * _get(cells, 0) * _get(cells, 3) * _get(cells, 6)
            _put(work, 0, repeated(-_ONE))

            # What the Galerkin product has already made of a uniform medium.
            _put(terms, 0, repeated(-_ONE))
            work[24:] = 0
            for term in range(len(powers)):
                if powers[term].max() <= 1:
                    _put(work, 24 + 4 * powers[term, 0] + 2 * powers[term, 1] + powers[term, 2], _get(terms, term))
            for axis in range(3):
                bit = 4 >> axis
                for axes in range(24, 32):
                    if not axes & bit:
                        lumped = _get(work, axes) * _get(cells, 3 * axis)
                        stiff = _get(work, axes + bit) * _get(cells, 3 * axis + 1) - lumped * _get(cells, 3 * axis + 2)
                        _put(work, axes, lumped)
                        _put(work, axes + bit, stiff)
            for axes in range(8):
                store(out, axes * size + at, nx - x, mass * (strength * _get(work, axes) - _get(work, 24 + axes)))
        z, y = divmod(row, ny)
        for x in range(nx):
            widths, turn = (along[0][5, z].real, along[1][5, y].real, along[2][5, x].real), np.float32(0)
            for axis in range(3):
                if widths[axis] > 1 or is_wide:
                    turn = max(
                        turn, widths[axis] ** 4 * _square(symbols[0, z, y, x]) / _square(symbols[1 + axis, z, y, x])
                    )
            if not (turn > _TOO_LONG**2 and np.isfinite(_square(out[7, z, y, x]))):
                out[:, z, y, x] = 0

"""The change to the coarse operator that makes its waves travel at the fine operator's speed and strength."""

import math

import torch

from neuralhelm.multigrid.axis import AMPLITUDE_FILTER, lumping, symbol_series
from neuralhelm.multigrid.symbol import SymbolTerms

# cos^2 of the four directions that are matched: Chebyshev points, so the error is smallest between them too.
_DIRECTIONS = [(1 + math.cos(math.pi * odd / 8)) / 2 for odd in (1, 3, 5, 7)]
# On a kept line, the wave that runs along it goes far while the others cross it at once. Naming a direction twice
# makes the match exact there.
_LINE_DIRECTIONS = [1, 1, 0.6, 0.1]
# Where a wave turns by less than the root of this across a cell, the fit is lost in rounding, and is not needed.
_TOO_LONG = 2e-3
_NEWTON_STEPS = 3


def dispersion_correction(terms: SymbolTerms, wy: torch.Tensor, wx: torch.Tensor) -> torch.Tensor:
    """What to add to the coefficients of Sy^i Sx^j, as (2, 2, *sites), for sites `wy` by `wx` fine nodes wide.

    S is to the coarse grid what s is to the fine one.
    """
    mass, ay, ax = -terms[0, 0], terms[1, 0], terms[0, 1]
    spread, along_line = (wy.new_tensor(values)[:, None, None] for values in (_DIRECTIONS, _LINE_DIRECTIONS))
    cosines = torch.where((wy == 1) == (wx == 1), spread, torch.where(wy == 1, along_line, 1 - along_line.flip(0)))
    # Each direction is a ray (sy, sx) = radius * (ray_y, ray_x), on which a five-point symbol vanishes at radius 1.
    ray_y, ray_x = (1 - cosines) * (mass / ay), cosines * (mass / ax)
    radius, fine_slope = _root_on_ray(terms, ray_y, ray_x)
    (Sy, slope_y), (Sx, slope_x) = _coarse_symbol(radius * ray_y, wy), _coarse_symbol(radius * ray_x, wx)

    # Solve cy Sy + cx Sx + cxy Sy Sx = 1. Four directions over-determine it, and the misfit alternates in sign.
    unit_y, unit_x = 1 / Sy[-1], 1 / Sx[0]
    scaled_y, scaled_x = Sy * unit_y, Sx * unit_x
    a, b, c = (values[1:] + values[:-1] for values in (scaled_y, scaled_x, scaled_y * scaled_x))
    cy, cx, cxy = _solve_for_twos(a, b, c)
    cy, cx, cxy = cy * unit_y, cx * unit_x, cxy * unit_y * unit_x

    # The slope across the dispersion curve sets the wave's amplitude.
    qy, qx, area = lumping(wy), lumping(wx), wy * wx
    gain = (1 - AMPLITUDE_FILTER * qy * Sy) * (1 - AMPLITUDE_FILTER * qx * Sx)
    coarse_slope = (cy + cxy * Sx) * slope_y * ray_y + (cx + cxy * Sy) * slope_x * ray_x
    strength = area * (gain * gain * fine_slope / coarse_slope).mean(0)
    wanted = strength * torch.stack([-torch.ones_like(cx), cx, cy, cxy])

    # What `CoarseAxis.galerkin` has already made of a uniform medium.
    stiff_y, stiff_x, lumped = ay * (wx / wy), ax * (wy / wx), mass * area
    cross = terms.get((1, 1), 0) / area - stiff_x * qy - stiff_y * qx - lumped * (qx * qy)
    made = torch.stack([-lumped, stiff_x + lumped * qx, stiff_y + lumped * qy, cross])

    is_wide = any(max(power) > 1 for power in terms)
    useful = ((area > 1) | is_wide) & ((Sy[-1].abs() * (wy >= wx) + Sx[0].abs() * (wx >= wy)) > _TOO_LONG)
    return torch.where(useful & wanted.sum(0).isfinite(), wanted - made, 0).unflatten(0, (2, 2))


def _root_on_ray(
    terms: SymbolTerms, ray_y: torch.Tensor, ray_x: torch.Tensor
) -> tuple[torch.Tensor | float, torch.Tensor]:
    """The radius at which the fine symbol vanishes, and its slope there."""
    mass = -terms[0, 0]
    higher: dict[int, torch.Tensor] = {}
    for (i, j), term in terms.items():
        if i + j > 1:
            higher[i + j] = higher.get(i + j, 0) + math.prod([ray_y] * i + [ray_x] * j, start=term / mass)
    if not higher:
        return 1.0, mass
    slope = torch.sqrt(1 + 4 * higher[2])
    radius = 2 / (1 + slope)
    for _ in range(_NEWTON_STEPS if len(higher) > 1 else 0):
        parts = {degree: math.prod([radius] * (degree - 1), start=factor) for degree, factor in higher.items()}
        slope = sum((degree * part for degree, part in parts.items()), torch.ones_like(radius))
        radius = radius - (radius * (1 + sum(parts.values())) - 1) / slope
    return radius, mass * slope


def _coarse_symbol(s: torch.Tensor, width: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The value of `symbol_series`, and its derivative."""
    first, second, third, fourth = symbol_series(width)
    value = s * (first + s * (second + s * (third + s * fourth)))
    return value, first + s * (2 * second + s * (3 * third + s * (4 * fourth)))


def _solve_for_twos(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Solve ``x a[i] + y b[i] + z c[i] = 2`` for i = 0, 1, 2."""
    da, db, dc = (values[1:] - values[:-1] for values in (a, b, c))
    x, y, z = (u[0] * v[1] - u[1] * v[0] for u, v in ((db, dc), (dc, da), (da, db)))
    factor = 2 / (x * a[1] + y * b[1] + z * c[1])
    return x * factor, y * factor, z * factor

"""Helmholtz matrices on 3-D grids as people assemble them: the volumes of `user_matrices.py`."""

import itertools

import scipy.sparse as sp
import user_matrices
from user_matrices import (
    SPACING,
    Layers,
    damped,
    diag,
    flux_form,
    grid_sum,
    on_faces,
    product,
    second,
    sponge,
    walls,
    wavenumbers,
    wrapped,
)

# Thin enough to leave room inside the smallest grids.
THIN_LAYERS = Layers(sponge=4, pml=4, reflection=1e-3)


def assemble(name, speed, points_per_wavelength=8.0, layers=THIN_LAYERS):
    """`speed` is (nz, ny, nx), and covers the absorbing layers too. The grid is the reverse under "column_major"."""
    return sp.csr_array(ALL_CONVENTIONS[name](wavenumbers(speed, points_per_wavelength), layers))


def mixed(k, order):
    """The products of `order` second differences, in units of the spacing."""
    units = [second(n, 1) for n in k.shape]
    return sum(
        product(unit if axis in axes else sp.eye_array(unit.shape[0]) for axis, unit in enumerate(units))
        for axes in itertools.combinations(range(3), order)
    )


def sommerfeld(k, layers):
    """With one wavenumber for all the sides."""
    return grid_sum(*(walls(n, 1j * k.mean(), 1j * k.mean()) for n in k.shape)) - diag(k**2)


def unequal_spacing(k, layers):
    """Three different spacings, in a sponge."""
    differences = (second(n, SPACING * share) for n, share in zip(k.shape, (0.5, 1, 0.8), strict=True))
    return grid_sum(*differences) - damped(k, layers)


def density(k, layers):
    """It grows as the speed's square, and faces take its harmonic mean."""
    rho = 1000 * (k.max() / k) ** 2
    return diag(rho) @ flux_form([1 / on_faces(rho, axis) for axis in range(3)], k.shape) - damped(k, layers)


def periodic(k, layers):
    """Along y and x, through the sponge."""
    return grid_sum(second(len(k)), *map(wrapped, k.shape[1:])) - damped(k, layers)


def nineteen_point(k, layers):
    return sponge(k, layers) - mixed(k, 2) / (6 * SPACING**2)


def twenty_seven_point(k, layers):
    return nineteen_point(k, layers) + mixed(k, 3) / (30 * SPACING**2)


_PLANE = user_matrices.CONVENTIONS
ALL_CONVENTIONS = {
    **{name: build for name, build in _PLANE.items() if name != "nine_point"},
    "compact": _PLANE["nine_point"],
    # Four conventions come in a second form, which takes the plain name.
    "sommerfeld_local": _PLANE["sommerfeld"],
    "unequal_spacing_pml": _PLANE["unequal_spacing"],
    "density_arithmetic": _PLANE["density"],
    "periodic_pml": _PLANE["periodic"],
    **{
        build.__name__: build
        for build in (sommerfeld, unequal_spacing, density, periodic, nineteen_point, twenty_seven_point)
    },
}
# Those on the grid of `speed` that a scaling of the rows makes symmetric.
CONVENTIONS = {name: build for name, build in ALL_CONVENTIONS.items() if name not in ("column_major", "compact")}

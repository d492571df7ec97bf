"""Helmholtz matrices on 3-D grids as people assemble them: the volumes of `user_matrices.py`."""

import functools
import itertools

import numpy as np
import scipy.sparse as sp
from user_matrices import SPACING, depth, diag, difference, second, stretched, walls

LAYER = 4
CONVENTIONS = {}


def convention(build):
    CONVENTIONS[build.__name__] = build
    return build


def assemble(name, speed, points_per_wavelength=8.0):
    """`speed` is (nz, ny, nx), and covers the absorbing layers too."""
    return sp.csr_array(CONVENTIONS[name](2 * np.pi * speed.min() / (points_per_wavelength * SPACING) / speed))


def product(factors):
    return functools.reduce(lambda left, right: sp.kron(left, right, format="csr"), factors)


def along(axis, matrix, shape):
    return product(matrix if each == axis else sp.eye_array(n) for each, n in enumerate(shape))


def grid_sum(matrices):
    matrices = list(matrices)
    return sum(along(axis, matrix, [each.shape[0] for each in matrices]) for axis, matrix in enumerate(matrices))


def damped(k):
    profiles = (depth(np.arange(n), n, LAYER) ** 2 for n in k.shape)
    return diag(k**2 * (1 - 1j * functools.reduce(np.maximum.outer, profiles)))


def mixed(k, order):
    """The products of `order` second differences, in units of the spacing."""
    units = [second(n, 1) for n in k.shape]
    return sum(
        product(unit if axis in axes else sp.eye_array(unit.shape[0]) for axis, unit in enumerate(units))
        for axes in itertools.combinations(range(3), order)
    )


@convention
def sponge(k):
    return grid_sum(map(second, k.shape)) - damped(k)


@convention
def opposite_signs(k):
    return -sponge(k).conj()


@convention
def speed_squared(k):
    return diag(1 / k**2) @ sponge(k)


@convention
def identity_rows(k):
    inside = np.pad(np.ones(np.subtract(k.shape, 2)), 1)
    return diag(inside) @ sponge(k) + diag(1 - inside)


@convention
def pml(k):
    return grid_sum(stretched(n, k, LAYER, reflection=1e-3) for n in k.shape) - diag(k**2)


@convention
def sommerfeld(k):
    return grid_sum(walls(n, 1j * k.mean(), 1j * k.mean()) for n in k.shape) - diag(k**2)


@convention
def unequal_spacing(k):
    return grid_sum(second(n, SPACING * share) for n, share in zip(k.shape, (0.5, 1, 0.8), strict=True)) - damped(k)


@convention
def density(k):
    rho, flux = 1000 * (k.max() / k) ** 2, 0
    for axis, n in enumerate(k.shape):
        D, nodes = along(axis, difference(n), k.shape), np.arange(-1, n + 1).clip(0, n - 1)
        flux = flux + D.T @ diag(2 / (rho.take(nodes[1:], axis) + rho.take(nodes[:-1], axis))) @ D
    return diag(rho) @ flux - damped(k)


@convention
def periodic(k):
    """Along y and x."""
    wraps = [sp.coo_array(([-1.0, -1.0], ([0, n - 1], [n - 1, 0])), shape=(n, n)) / SPACING**2 for n in k.shape]
    return sponge(k) + grid_sum([0 * wraps[0], *wraps[1:]])


@convention
def nineteen_point(k):
    return sponge(k) - mixed(k, 2) / (6 * SPACING**2)


@convention
def twenty_seven_point(k):
    return nineteen_point(k) + mixed(k, 3) / (30 * SPACING**2)


@convention
def wide_cross(k):
    """Fourth order, with five nodes along each axis."""
    return grid_sum(K + K @ K * SPACING**2 / 12 for K in map(second, k.shape)) - damped(k)

"""What is read off a 3-D matrix, and the coarse operator that is made from it."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import brentq
from user_matrices import SPACING, diag, difference, grid_sum, second, stretched, walls, wavenumbers, wrapped
from user_volumes import assemble, mixed

from neuralhelm.linalg.grid_finding import read_stencil
from neuralhelm.solvers.volumes import Volume
from neuralhelm.support.memory import CPU

SIZE, K = 21, np.array(2 * np.pi / (10 * SPACING))


def volume_of(A, shape):
    return Volume(read_stencil(sp.csr_array(A, dtype=complex), shape))


def graded(n):
    faces = np.geomspace(0.5, 1, n + 1)
    return diag(2 / (faces[1:] + faces[:-1])) @ difference(n).T @ diag(1 / faces) @ difference(n)


# Each with whether it is its own mirror image.
OPERATORS = {
    "dirichlet": (second(SIZE), True),
    "rigid": (walls(SIZE, 0, 0), True),
    "sommerfeld": (walls(SIZE, 1j * K, 1j * K), True),
    "rigid and sommerfeld": (walls(SIZE, 0, 1j * K), False),
    "periodic": (wrapped(SIZE), True),
    "bloch": (wrapped(SIZE, np.exp(2j)), False),
    "graded": (graded(SIZE), False),
    "pml": (stretched(SIZE, K, 5, reflection=1e-3), True),
    "one pml": (stretched(SIZE, K, 5, first=False, reflection=1e-3), False),
}


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("name", OPERATORS)
def test_a_profile_is_the_axis_own_operator_whatever_the_medium_and_the_rows(rng, name, axis):
    (operator, is_mirrored), axes = OPERATORS[name], [second(12), second(13)]
    axes.insert(axis, operator)
    shape = tuple(each.shape[0] for each in axes)
    speed = np.ones(shape)
    speed[4:8, 5:9, 4:7] = 2
    A = diag(10 ** rng.uniform(-1, 1, shape)) @ (grid_sum(*axes) - diag((K / speed) ** 2))
    profile = volume_of(A, shape).overview.reading.profiles[axis]
    lower, main, upper = map(np.diag, profile.stiffness / profile.masses)
    found, expected, middle = np.roll(lower, -1, 1) + main + np.roll(upper, 1, 1), operator.toarray(), SIZE // 2
    np.testing.assert_allclose(found / found[middle, middle], expected / expected[middle, middle], atol=1e-3)
    assert profile.is_mirrored == is_mirrored
    assert profile.is_stretched.any() == ("pml" in name)


@pytest.mark.parametrize(("convention", "sign"), [("pml", 1), ("sponge", -1), ("opposite_signs", 1), ("sommerfeld", 1)])
def test_the_wavelength_and_the_sign_of_time_are_found(convention, sign):
    speed = np.full((20, 21, 22), 2.0)
    speed[7:14, 7:14, 7:14] = 1
    A = assemble(convention, speed, 9)
    overview, conjugate = (volume_of(each, speed.shape).overview for each in (A, A.conj()))
    assert overview.points_per_wavelength == pytest.approx(9, rel=0.03)
    assert (overview.sign, conjugate.sign) == (sign, -sign)


@pytest.mark.parametrize("points", [6.5, 10, 13])
@pytest.mark.parametrize("convention", ["seven", "twenty-seven"])
def test_coarse_waves_keep_their_speed_in_every_direction(convention, points):
    size = 35 if points > 12 else 27
    shape = (size, size, size)
    line, k = second(size), wavenumbers(np.ones(shape), points)
    A = grid_sum(line, line, line) - diag(k**2)
    if convention == "twenty-seven":
        A = A - mixed(k, 2) / (6 * SPACING**2) + mixed(k, 3) / (30 * SPACING**2)
    volume = volume_of(A, shape)
    stencil, widths = volume.on(CPU).coarse_stencil.expanded(), np.diff(volume.overview.coarse_axes[0].lines)
    width = widths.max()
    assert width == points // 3
    # A line whose neighbours lie between full cells too, so that all three are scaled alike.
    middle = 2 + np.flatnonzero(np.convolve(widths == width, np.ones(4), "valid") == 4)[0]

    def wavenumber(stencil, node, width, direction):
        row, steps = stencil.coefficients[:, node, node, node].numpy().real, width * np.dot(stencil.offsets, direction)
        return brentq(lambda k: row @ np.cos(k * steps), 0, 1.2 * 2 * np.pi / points)

    for direction in [(1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 1, 1), (1, 1, 1), (1, 2, 0), (3, 1, 2)]:
        unit = direction / np.linalg.norm(direction)
        assert wavenumber(stencil, middle, width, unit) == pytest.approx(
            wavenumber(volume.matrix, size // 2, 1, unit), rel=3e-3
        )

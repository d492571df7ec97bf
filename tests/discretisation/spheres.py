"""A plane wave along x that meets a sphere in a medium of unit speed and density: the series, and our solution."""

import itertools

import numpy as np
import scipy.integrate
import scipy.sparse.linalg
from discretisation.exact_waves import K, nodes, relative_error, uniform
from discretisation.volumes import times_matrix, uniform_inverse
from scipy.special import eval_legendre, spherical_jn, spherical_yn

from neuralhelm import HelmholtzProblem

RADIUS, ORDERS = 0.6, np.arange(18)
_TURNS = np.linspace(0, np.pi, 25)
RECEIVERS = 0.95 * np.column_stack([0.6 * np.sin(_TURNS), 0.8 * np.sin(_TURNS), np.cos(_TURNS)])


def scattered_wave(slopes):
    """At the receivers. `slopes` holds du/dr over (density u) just inside the surface, for each order."""

    def hankel(x, derivative=False):
        return spherical_jn(ORDERS, x, derivative) + 1j * spherical_yn(ORDERS, x, derivative)

    regular, outgoing = (K * wave(K * RADIUS, True) - slopes * wave(K * RADIUS) for wave in (_bessel, hankel))
    radii = np.linalg.norm(RECEIVERS, axis=1, keepdims=True)
    terms = 1j**ORDERS * (2 * ORDERS + 1) * hankel(K * radii) * eval_legendre(ORDERS, RECEIVERS[:, 2:] / radii)
    return terms @ (-regular / outgoing)


def _bessel(x, derivative=False):
    return spherical_jn(ORDERS, x, derivative)


def mie_series(speed, density):
    k = K / speed
    return scattered_wave(k * _bessel(k * RADIUS, True) / (density * _bessel(k * RADIUS)))


def graded_series(speed, density):
    """For functions of the radius that reach one at the surface. Each order is u = r^n v for a smooth v."""

    def rates(r, state):
        v, flux = state.reshape(2, -1)
        slope = density(r) * flux - ORDERS * v / r
        return np.r_[
            slope, -(ORDERS + 2) * flux / r + (ORDERS * (ORDERS + 1) / r**2 - (K / speed(r)) ** 2) * v / density(r)
        ]

    start = np.r_[np.ones(len(ORDERS)), ORDERS / (1e-4 * density(0))]
    end = scipy.integrate.solve_ivp(rates, (1e-4, RADIUS), start, "DOP853", rtol=1e-11, atol=1e-13).y[:, -1]
    v, flux = end.reshape(2, -1)
    return scattered_wave(flux / v)


def simulated(points_per_wavelength, medium, layer_width=None):
    """`medium(positions, spacing)` gives the speed and the density. Two rigid walls stand in for three quarters."""
    options = {"boundary": {"top": "rigid", "front": "rigid"}, "layer_width": layer_width}
    shape = (points_per_wavelength + 1, points_per_wavelength + 1, 2 * points_per_wavelength + 1)
    empty = uniform(shape, points_per_wavelength, **options)
    positions = nodes(empty) - (0, 0, 1)
    speed, density = medium(positions, empty.spacing[0])
    problem = HelmholtzProblem(speed, density=density, frequency=1, spacing=empty.spacing, **options)
    b, stencil = problem.scattering_source(np.exp(1j * K * positions[..., 2]), empty), problem.stencil()
    inverse = uniform_inverse(empty)
    operator = scipy.sparse.linalg.LinearOperator(
        (len(b),) * 2, lambda y: times_matrix(stencil, inverse(y)), dtype=complex
    )
    u = np.zeros_like(b)
    for _ in range(3):
        u += inverse(scipy.sparse.linalg.gmres(operator, b - times_matrix(stencil, u), rtol=1e-3, maxiter=2)[0])
    assert np.linalg.norm(b - times_matrix(stencil, u)) < 1e-7 * np.linalg.norm(b)
    return problem.sample(u, RECEIVERS + np.array([0, 0, 1]))


def sphere_error(points_per_wavelength, speed, density=1.0, layer_width=None):
    """Each node takes the means of 1 / (density speed^2) and of the density over its cell."""

    def medium(positions, spacing):
        shifts = itertools.product(spacing * (np.arange(6) - 2.5) / 6, repeat=3)
        share = sum(np.linalg.norm(positions + shift, axis=-1) < RADIUS for shift in shifts) / 6**3
        mean_density, compliance = 1 + share * (density - 1), 1 + share * (1 / (density * speed**2) - 1)
        return (mean_density * compliance) ** -0.5, mean_density

    return relative_error(simulated(points_per_wavelength, medium, layer_width), mie_series(speed, density))


def graded_sphere_error(points_per_wavelength, speed, density=1.0, layer_width=None):
    """The medium rises smoothly from the surface to these values at the centre."""
    profiles = [
        lambda r, peak=peak: 1 + (peak - 1) * np.maximum(1 - (r / RADIUS) ** 2, 0) ** 4 for peak in (speed, density)
    ]

    def medium(positions, spacing):
        return [profile(np.linalg.norm(positions, axis=-1)) for profile in profiles]

    return relative_error(simulated(points_per_wavelength, medium, layer_width), graded_series(*profiles))

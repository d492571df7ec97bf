"""Scattering by a radially symmetric medium, from its series of Bessel functions."""

import numpy as np
from scipy.special import h1vp, hankel1, jv, jvp, yv, yvp


def scattering_coefficients(orders, wavenumber, profile, radius, shells):
    """What multiplies H_m outside for each J_m that arrives, with `profile(r)` taken as constant in each shell."""
    edges = np.linspace(0, radius, shells + 1)
    ks = wavenumber * np.sqrt(1 + profile((edges[:-1] + edges[1:]) / 2))
    slope = ks[0] * jvp(orders, ks[0] * edges[1]) / jv(orders, ks[0] * edges[1])
    for k, inner, outer in zip(ks[1:], edges[1:-1], edges[2:], strict=True):
        mix = -(k * jvp(orders, k * inner) - slope * jv(orders, k * inner))
        mix /= k * yvp(orders, k * inner) - slope * yv(orders, k * inner)
        slope = k * (jvp(orders, k * outer) + mix * yvp(orders, k * outer))
        slope /= jv(orders, k * outer) + mix * yv(orders, k * outer)
    x = wavenumber * radius
    return -(wavenumber * jvp(orders, x) - slope * jv(orders, x)) / (
        wavenumber * h1vp(orders, x) - slope * hankel1(orders, x)
    )


def series_data(acquisition, profile, radius, centre, shells=150):
    """(frequency, source, receiver), for antennas outside `radius` of `centre`."""
    data = []
    for k in acquisition.wavenumbers:
        most = int(1.5 * k * radius) + 6
        orders = np.arange(-most, most + 1)

        def outgoing(places, sign, k=k, orders=orders):
            offsets = (places - centre) @ [1j, 1]
            return hankel1(orders, k * abs(offsets)[:, None]) * np.exp(sign * 1j * orders * np.angle(offsets)[:, None])

        if acquisition.source_type == "plane":
            turns = np.pi / 2 - np.arctan2(*acquisition.sources.T)[:, None]
            incoming = np.exp(1j * (k * acquisition.sources @ centre)[:, None] + 1j * orders * turns)
        else:
            incoming = 0.25j * outgoing(acquisition.sources, -1)
        coefficients = scattering_coefficients(np.arange(most + 1), k, profile, radius, shells)[abs(orders)]
        data.append(incoming * coefficients @ outgoing(acquisition.receivers, 1).T)
    return np.array(data)


def on_pixels(acquisition, profile, centre):
    y, x = acquisition.axes
    return profile(np.hypot(y[:, None] - centre[0], x - centre[1]))


def bump(height, radius):
    return lambda r: height * np.cos(np.pi / 2 * np.minimum(r / radius, 1)) ** 2 * (r < radius)


def band_errors(found, expected):
    return np.linalg.norm(found - expected, axis=(-2, -1)) / np.linalg.norm(expected, axis=(-2, -1))

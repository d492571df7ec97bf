"""Helmholtz matrices that are hard for a two-grid preconditioner.

    A, grid_shape = CASES["ring_hz"]()

Unknowns are numbered row by row over `grid_shape`.
`ppw` is points per wavelength of the slowest wave, and a
trailing number in a name is `ppw` unless the name says otherwise.
"""

import os
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.ndimage import gaussian_filter
from user_matrices import along, depth, diag, grid_sum, on_faces

# The side of the cases whose size is free.
N = int(os.environ.get("HARD_MATRIX_SIDE", 240))


# Operators


def difference(n):
    """Nodes to faces, with zero beyond both ends."""
    return sp.diags_array([1.0, -1.0], offsets=[0, -1], shape=(n + 1, n))


def widths(n, spacing, k, pml, reflection=1e-6, power=2):
    """Complex cell widths at the n nodes and the n + 1 faces. `spacing` is a number or one per face."""
    face = np.broadcast_to(spacing, n + 1).astype(float)
    node = (face[1:] + face[:-1]) / 2
    if not pml:
        return node, face
    peak = -(power + 1) * np.log(reflection) / (2 * pml * k)
    at_nodes, at_faces = (depth(x, n, pml) ** power for x in (np.arange(n), np.arange(n + 1) - 0.5))
    return node + 1j * peak * at_nodes, face + 1j * peak * at_faces


def helmholtz(k, rho=1.0, pml=20, dz=1.0, dx=1.0, harmonic=False, k_pml=None, **profile):
    """-div(grad u / rho) - k^2 u / rho on five points, or seven in a volume, with a PML on all sides.

    A face takes the mean of 1 / rho, or with `harmonic` the reciprocal of the mean of rho. A volume's dy is `dx`.
    """
    rho, k_pml, A = np.broadcast_to(rho, k.shape), k_pml or abs(k).mean(), 0
    for axis, n in enumerate(k.shape):
        node, face = widths(n, dx if axis else dz, k_pml, pml, **profile)
        b = 1 / on_faces(rho, axis) if harmonic else on_faces(1 / rho, axis)
        gradient = along(axis, diag(1 / face) @ difference(n), k.shape)
        A = A + along(axis, diag(1 / node) @ difference(n).T, k.shape) @ diag(b) @ gradient
    return sp.csr_array(A - diag(k**2 / rho)), k.shape


def acoustic(speed, ppw, rho=1.0, loss=0.0, **options):
    """The wavenumber is multiplied by 1 + i loss, so loss = 1 / (2 Q)."""
    return helmholtz(2 * np.pi / ppw * speed.min() / speed * (1 + 1j * loss), rho, **options)


def optical(permittivity, ppw, polarisation, pml=15):
    """Ez or Hz out of the plane; `ppw` is counted in a permittivity of 12."""
    k0 = 2 * np.pi / (ppw * np.sqrt(12))
    k = k0 * np.sqrt(permittivity + 0j)
    return helmholtz(k, 1.0 if polarisation == "ez" else permittivity, pml, harmonic=True, k_pml=1.4 * k0)


def with_identity_rows(problem, solid, columns=False):
    """Replace the rows of `solid` nodes by rows of the identity, and optionally the columns."""
    A, shape = problem
    free = diag(1.0 - solid)
    A = sp.csr_array((free @ A @ free if columns else free @ A) + diag(1.0 * solid))
    A.eliminate_zeros()
    return A, shape


def jo_shin_suh(speed, ppw, pml=20, a=0.5461, c=0.6248, d=0.09381):
    """The optimal nine-point scheme, its rotated part written as a transverse average to admit a PML."""
    k = 2 * np.pi / ppw * speed.min() / speed
    K, mean, side = [], [], []
    for n in k.shape:
        node, face = widths(n, 1.0, k.mean(), pml)
        K.append(diag(1 / node) @ difference(n).T @ diag(1 / face) @ difference(n))
        side.append(sp.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(n, n)))
        mean.append((1 + a) / 2 * sp.eye_array(n) + (1 - a) / 4 * side[-1])
    mass = c * sp.eye_array(k.size) + d * sp.kronsum(side[1], side[0]) + (1 - c - 4 * d) / 4 * sp.kron(*side)
    return sp.csr_array(sp.kron(K[0], mean[1]) + sp.kron(mean[0], K[1]) - mass @ diag(k**2)), k.shape


# Generated media


def noise(shape, length, seed=0):
    """A smooth random field from 0 to 1."""
    f = gaussian_filter(np.random.default_rng(seed).random(shape), length)
    return (f - f.min()) / np.ptp(f)


def smooth(shape=(N, N)):
    return 1500 * (1 + noise(shape, 12))


def uniform(shape=(N, N)):
    return np.full(shape, 1500.0)


def radius(y0=N / 2, x0=N / 2):
    y, x = np.indices((N, N))
    return np.hypot(y - y0, x - x0)


def above_ground(relief):
    y, x = np.indices((N, N))
    return y < 0.3 * N + relief * (np.sin(x / 17) + 0.5 * np.sin(x / 7 + 1))


def air_over(speed, rho, ppw, relief=12, **options):
    air = above_ground(relief)
    return acoustic(np.where(air, 340.0, speed), ppw, np.where(air, 1.25, rho), **options)


def density_only(contrast, ppw=12, **options):
    return acoustic(uniform(), ppw, np.where(above_ground(12), 1.0, contrast), **options)


def bubbles(ppw):
    air = noise((N, N), 3) > 0.75
    air[:30] = air[-30:] = air[:, :30] = air[:, -30:] = False
    return acoustic(np.where(air, 340.0, 1500.0), ppw, np.where(air, 1.25, 1000.0), harmonic=True)


def inclusion(inside, ppw):
    return acoustic(np.where(radius(110, 130) < 50, inside, 1.0), ppw)


def pixels(ppw, speed=1.0, rho=1.0, binary=False, shape=(N, N), **options):
    """Speed and density independent from node to node, from 1 to the given values."""
    u, v = np.random.default_rng(0).random((2, *shape))
    if binary:
        u, v = u.round(), v.round()
    return acoustic(speed**u, ppw, rho**v, harmonic=True, **options)


def waveguide(ppw):
    y, _ = np.indices((N, N))
    return np.where(abs(y - 0.4 * N) < ppw / 2, 12.0, 2.1)


def ring(ppw):
    y, _ = np.indices((N, N))
    return np.where((abs(radius(130) - 65) < ppw / 2) | (abs(y - 65 + 1.4 * ppw) < ppw / 2), 12.0, 2.1)


def crystal(ppw, holes):
    """A square lattice of silicon rods, or of air holes, with the middle one missing."""
    period = round((0.28 if holes else 0.37) * ppw * np.sqrt(12))
    y, x = np.indices((N, N)) - N // 2 + period // 2
    spot = np.hypot(y % period - period // 2, x % period - period // 2) < (0.4 if holes else 0.2) * period
    cell = np.maximum(abs(y // period), abs(x // period))
    spot &= (cell > 0) & (cell <= 90 // period)
    return np.where(spot != holes, 12.0, 1.0)


def metal_patch(ppw, permittivity=-20 + 1j):
    field = waveguide(ppw).astype(complex)
    field[130:160, 80:150] = permittivity
    return field


def photonic(medium, ppw, polarisation, **options):
    return optical(medium(ppw, **options), ppw, polarisation)


def obstacle(kind, ppw=12, columns=False):
    y, x = np.indices((N, N))
    solid = {
        "disc": radius(80, 70) < 30,
        "centred_disc": radius() < 30,
        "screen": (x == 91) & (abs(y - 100) > 8),
        "posts": (y % 23 == 11) & (x % 23 == 11),
        "ground": above_ground(12),
    }[kind]
    return with_identity_rows(acoustic(smooth(), ppw), solid, columns)


def rigid_disc(ppw):
    """A sound-hard obstacle, made by a huge density."""
    return acoustic(uniform(), ppw, np.where(radius(80, 70) < 30, 1e6, 1.0), harmonic=True)


def complex_frequency(loss, ppw=12):
    return acoustic(smooth(), ppw, loss=loss)


def poisson(shift=0.0, contrast=1.0, shape=(N, N)):
    k = np.full(shape, np.sqrt(-shift + 0j))
    A, _ = helmholtz(k, np.where(noise(shape, 8) > 0.5, contrast, 1.0), pml=0, harmonic=True)
    return sp.csr_array(A.real), shape


def graded(factor, ppw=12, both=False):
    """The spacing grows by `factor` from top to bottom; `ppw` is counted on the widest cells."""
    h = np.geomspace(1 / factor, 1, N + 1)
    return acoustic(smooth(), ppw, dz=h, dx=h if both else 1.0)


def refined_middle(factor, ppw=12):
    h = 1 - (1 - 1 / factor) * np.exp(-(np.linspace(-3, 3, N + 1) ** 2))
    return acoustic(smooth(), ppw, dz=h, dx=h)


def duct(shape, ppw, pml=20):
    """Uniform and lossless between Dirichlet walls, with a PML at the two ends only."""
    (*across, nx), k = shape, 2 * np.pi / ppw
    node, face = widths(nx, 1.0, k, pml)
    lengthwise = diag(1 / node) @ difference(nx).T @ diag(1 / face) @ difference(nx)
    A = grid_sum(*(difference(n).T @ difference(n) for n in across), lengthwise)
    return sp.csr_array(A - k**2 * sp.eye_array(A.shape[0])), shape


def long_waveguide(length, ppw):
    """A straight silicon waveguide, Ez."""
    y, _ = np.indices((80, length))
    return optical(np.where(abs(y - 38) < ppw / 2, 12.0, 2.1), ppw, "ez")


def plain(medium, shape, ppw, **options):
    return acoustic(medium(shape), ppw, **options)


CASES = {
    "reference": partial(plain, smooth, (N, N), 12),
    # Contrast
    "air_water_flat": partial(air_over, 1500.0, 1000.0, 12, relief=0, harmonic=True),
    "air_water": partial(air_over, 1500.0, 1000.0, 12, harmonic=True),
    "air_water_arithmetic": partial(air_over, 1500.0, 1000.0, 12),
    "air_rock": partial(air_over, 3000.0, 2500.0, 8, harmonic=True),
    "bubbles": partial(bubbles, 12),
    **{f"density_times_{c}": partial(density_only, float(c), harmonic=True) for c in (3, 10, 800)},
    "rigid_disc": partial(rigid_disc, 12),
    **{f"fast_disc_{q}": partial(inclusion, 10.0, q) for q in (6.5, 13)},
    **{f"slow_disc_{q}": partial(inclusion, 0.1, q) for q in (6.5, 13)},
    # Pixel-scale disorder
    **{f"pixel_speed_{q}": partial(pixels, q, speed=3.0) for q in (6.5, 12)},
    "pixel_speed_large": partial(pixels, 6.5, speed=3.0, shape=(400, 400)),
    "pixel_speed_binary": partial(pixels, 8, speed=3.0, binary=True),
    **{f"pixel_density_times_{c}": partial(pixels, 12, rho=float(c)) for c in (2, 10)},
    # Photonics
    **{
        f"{name}_{polarisation}_{q}": partial(photonic, medium, q, polarisation, **options)
        for name, medium, options in (
            ("waveguide", waveguide, {}),
            ("ring", ring, {}),
            ("rods", crystal, {"holes": False}),
            ("holes", crystal, {"holes": True}),
            ("metal", metal_patch, {}),
        )
        for polarisation in ("ez", "hz")
        for q in (10, 20)
    },
    **{f"waveguide_long_ez_{q}": partial(long_waveguide, 3000, q) for q in (10, 13)},
    # Dirichlet obstacles as rows of the identity
    **{f"obstacle_{kind}": partial(obstacle, kind) for kind in ("disc", "centred_disc", "screen", "posts", "ground")},
    "obstacle_disc_symmetric": partial(obstacle, "disc", columns=True),
    # Loss and low frequency
    "quality_5": partial(complex_frequency, 0.1),
    "damping_half": partial(complex_frequency, 0.5),
    "damping_equal": partial(complex_frequency, 1.0),
    "damping_triple": partial(complex_frequency, 3.0),
    **{f"low_frequency_{q}": partial(plain, smooth, (N, N), q) for q in (50, 200, 1000)},
    "poisson": poisson,
    "poisson_screened": partial(poisson, shift=0.3),
    "poisson_jumps": partial(poisson, contrast=1000.0),
    # Grids and layers
    **{f"graded_times_{f}": partial(graded, f) for f in (1.2, 1.5, 3)},
    "graded_both_times_3": partial(graded, 3, both=True),
    "refined_middle": partial(refined_middle, 3),
    **{f"dz_half_{q}": partial(plain, smooth, (N, N), q, dz=0.5) for q in (7, 13)},
    **{f"dz_quarter_{q}": partial(plain, smooth, (N, N), q, dz=0.25) for q in (7, 13)},
    **{f"pml_width_{w}": partial(plain, smooth, (N, N), 12, pml=w) for w in (5, 60)},
    "pml_width_60_on_200": partial(plain, smooth, (200, 200), 12, pml=60),
    "pml_width_5_at_25": partial(plain, smooth, (N, N), 25, pml=5),
    "strip": partial(plain, smooth, (60, 3000), 12, pml=10),
    "strip_thick_pml": partial(plain, smooth, (60, 3000), 12),
    **{f"strip_height_{n}": partial(plain, smooth, (n, 600), 12) for n in (44, 50)},
    **{f"uniform_{q}": partial(plain, uniform, (N, N), q) for q in (6.0, 6.2)},
    **{f"uniform_long_{q}": partial(plain, uniform, (100, 3000), q) for q in (6.0, 6.3, 9.0, 9.2, 12.0, 12.2)},
    **{f"duct_{q}": partial(duct, (60, 3000), q) for q in (6.3, 9.2, 12.2)},
    **{f"uniform_square_{q}": partial(plain, uniform, (600, 600), q) for q in (6.3, 9.2, 12.2)},
    **{f"jo_shin_suh_{q}": partial(lambda q: jo_shin_suh(smooth(), q), q) for q in (4, 6.5, 10, 13)},
}

"""Helmholtz matrices on 3-D grids that are hard for an iterative solver: the volumes of `hard_matrices.py`.

    A, grid_shape = CASES["bubbles"]()  # or (side=40)

Every convention of `user_volumes.py` is a case too, on sediments around a fast ball. `n` is the side, absorbing layers
included. `ppw` is points per wavelength of the slowest wave, and so is a trailing number in a name, unless the name
says otherwise.
"""

import os
from functools import partial

import hard_matrices
import numpy as np
import scipy.sparse as sp
import user_volumes
from hard_matrices import noise, with_identity_rows
from user_matrices import Layers, diag, grid_sum, matched, second, walls, wavenumbers, wrapped

SIDE = int(os.environ.get("HARD_VOLUME_SIDE", 56))
PML = 8
LAYERS = Layers(sponge=12, pml=PML, reflection=1e-6)

acoustic = partial(hard_matrices.acoustic, pml=PML)


# Generated media


def places(n):
    """z, y and x, from 0 to 1."""
    return np.indices((n, n, n)) / (n - 1)


def radius(n, centre=(0.46, 0.54, 0.48)):
    return np.sqrt(sum((x - x0) ** 2 for x, x0 in zip(places(n), centre, strict=True)))


def smooth(shape):
    return 1500 * (1 + noise(shape, 6))


def sediments(n):
    """Tilted layers around a fast ball."""
    z, y, x = places(n)
    level = z + 0.1 * x + 0.05 * y
    return np.where(radius(n) < 0.2, 4000.0, 1500 + 1500 * level + 150 * np.sin(25 * level) ** 2)


def above_ground(n, relief=0.05):
    z, y, x = places(n)
    return z < 0.35 + relief * (np.sin(14 * x) + 0.5 * np.sin(11 * y + 1))


# Matrices


def convention(n, name, ppw=10):
    return user_volumes.assemble(name, sediments(n), ppw, LAYERS), (n, n, n)


def bounded(n, sides, ppw=10):
    """`sides` names the ends of z, y and x."""
    k = wavenumbers(sediments(n), ppw)
    axes = {
        "pml": matched([n], k, LAYERS)[0],
        "dirichlet": second(n),
        "rigid": walls(n, 0, 0),
        "sommerfeld": walls(n, 1j * k.mean(), 1j * k.mean()),
        "periodic": wrapped(n),
        "bloch": wrapped(n, np.exp(2j)),
    }
    return sp.csr_array(grid_sum(*(axes[side] for side in sides)) - diag(k**2)), k.shape


def plain(n, ppw=10, shares=(1, 1, 1), **options):
    """`shares` are the grid's sides, in units of n."""
    return acoustic(smooth([round(n * share) for share in shares]), ppw, **options)


def uniform(n, ppw):
    return acoustic(np.ones((n, n, n)), ppw)


def layered_along(n, axis):
    return acoustic(np.moveaxis(sediments(n), 0, axis), 10)


def with_air(air, speed=1500.0, rho=1000.0, ppw=10, harmonic=True):
    return acoustic(np.where(air, 340.0, speed), ppw, np.where(air, 1.25, rho), harmonic=harmonic)


def air_over(n, relief=0.05, **options):
    return with_air(above_ground(n, relief), **options)


def bubbles(n):
    return with_air(np.pad(noise((n - 2 * PML - 2,) * 3, 2) > 0.7, PML + 1))


def density_only(n, contrast):
    return acoustic(np.ones((n, n, n)), 10, np.where(above_ground(n), 1.0, contrast), harmonic=True)


def ball(n, ppw=10, speed=1.0, rho=1.0):
    inside = radius(n) < 0.22
    return acoustic(np.where(inside, speed, 1.0), ppw, np.where(inside, rho, 1.0), harmonic=True)


def shell(n, ppw):
    """Closed bone three nodes thick, with a Q of 10, which traps waves."""
    bone = abs(radius(n) - 0.27) * n < 1.5
    return acoustic(np.where(bone, 2800.0, 1500.0), ppw, np.where(bone, 1.85, 1.0), 0.05 * bone, harmonic=True)


def nodes(n, ppw, **options):
    return hard_matrices.pixels(ppw, shape=(n, n, n), pml=PML, **options)


def obstacle(n, kind, columns=False):
    z, y, x = np.indices((n, n, n))
    solid = {
        "ball": radius(n, (0.4, 0.35, 0.55)) < 0.15,
        "centred_ball": radius(n, (0.5, 0.5, 0.5)) < 0.15,
        "screen": (x == 2 * n // 5) & (np.hypot(z - 0.45 * n, y - 0.5 * n) > 5),
        "posts": (y % 13 == 6) & (x % 13 == 6),
        "ground": above_ground(n),
    }[kind]
    return with_identity_rows(plain(n), solid, columns)


def scaled_rows(n, decades, phases=False):
    (A, shape), rng = plain(n), np.random.default_rng(0)
    rows = 10 ** rng.uniform(-decades, decades, shape) * np.exp(2j * np.pi * phases * rng.random(shape))
    return sp.csr_array(diag(rows) @ A), shape


def other_sign_of_time(n):
    A, shape = convention(n, "pml")
    return A.conj(), shape


def graded(n, factor, everywhere=False):
    """The spacing grows by `factor` from top to bottom; `ppw` is counted on the widest cells."""
    h = np.geomspace(1 / factor, 1, n + 1)
    return plain(n, dz=h, dx=h if everywhere else 1.0)


def refined_middle(n, factor):
    h = 1 - (1 - 1 / factor) * np.exp(-(np.linspace(-3, 3, n + 1) ** 2))
    return plain(n, dz=h, dx=h)


def poisson(n, **options):
    return hard_matrices.poisson(shape=(n, n, n), **options)


def duct(n, ppw):
    return hard_matrices.duct((n // 2, n // 2 + 3, 4 * n), ppw, PML)


_BUILDERS = {
    "reference": plain,
    **{name: partial(convention, name=name) for name in user_volumes.ALL_CONVENTIONS},
    **{f"layered_along_{name}": partial(layered_along, axis=axis) for axis, name in ((1, "y"), (2, "x"))},
    # Sides, named for z, y and x
    **{
        "_".join(("sides", *sides)): partial(bounded, sides=sides)
        for sides in (
            ("pml", "dirichlet", "dirichlet"),
            ("pml", "rigid", "rigid"),
            ("pml", "sommerfeld", "sommerfeld"),
            ("pml", "bloch", "bloch"),
            ("pml", "periodic", "rigid"),
            ("rigid", "pml", "pml"),
            ("periodic", "pml", "pml"),
            ("bloch", "dirichlet", "pml"),
        )
    },
    # Scalings and signs
    "rows_scaled": partial(scaled_rows, decades=1),
    "rows_scaled_complex": partial(scaled_rows, decades=2, phases=True),
    "other_sign_of_time": other_sign_of_time,
    # Contrast
    "air_water_flat": partial(air_over, relief=0),
    "air_water": air_over,
    "air_water_arithmetic": partial(air_over, harmonic=False),
    "air_rock": partial(air_over, speed=3000.0, rho=2500.0, ppw=8),
    "bubbles": bubbles,
    **{f"density_times_{c}": partial(density_only, contrast=c) for c in (3, 10, 800)},
    "rigid_ball": partial(ball, rho=1e6),
    **{f"fast_ball_{q}": partial(ball, ppw=q, speed=10.0) for q in (6.5, 13)},
    **{f"slow_ball_{q}": partial(ball, ppw=q, speed=0.1) for q in (6.5, 13)},
    **{f"lens_{q}": partial(ball, ppw=q, speed=1 / 1.5) for q in (4, 6.5)},
    **{f"shell_{q}": partial(shell, ppw=q) for q in (6.5, 13)},
    # Disorder from node to node
    **{f"node_speed_{q}": partial(nodes, ppw=q, speed=3.0) for q in (6.5, 12)},
    "node_speed_binary": partial(nodes, ppw=8, speed=3.0, binary=True),
    **{f"node_density_times_{c}": partial(nodes, ppw=12, rho=float(c)) for c in (2, 10)},
    # Dirichlet obstacles as rows of the identity
    **{
        f"obstacle_{kind}": partial(obstacle, kind=kind)
        for kind in ("ball", "centred_ball", "screen", "posts", "ground")
    },
    "obstacle_ball_symmetric": partial(obstacle, kind="ball", columns=True),
    # Loss and low frequency
    "quality_5": partial(plain, loss=0.1),
    "damping_half": partial(plain, loss=0.5),
    "damping_equal": partial(plain, loss=1.0),
    "damping_triple": partial(plain, loss=3.0),
    **{f"low_frequency_{q}": partial(plain, ppw=q) for q in (50, 200, 1000)},
    "poisson": poisson,
    "poisson_screened": partial(poisson, shift=0.3),
    "poisson_jumps": partial(poisson, contrast=1000.0),
    # Grids and layers
    **{f"graded_times_{f}": partial(graded, factor=f) for f in (1.2, 1.5, 3)},
    "graded_everywhere_times_3": partial(graded, factor=3, everywhere=True),
    "refined_middle": partial(refined_middle, factor=3),
    **{f"dz_half_{q}": partial(plain, ppw=q, dz=0.5) for q in (7, 13)},
    **{f"dz_quarter_{q}": partial(plain, ppw=q, dz=0.25) for q in (7, 13)},
    "pml_width_3": partial(plain, pml=3),
    "pml_width_3_at_25": partial(plain, ppw=25, pml=3),
    "pml_thick": lambda n: plain(n, pml=3 * n // 8),
    "slab_thin_in_z": partial(plain, shares=(0.25, 2, 2), pml=4),
    "slab_thin_in_x": partial(plain, shares=(2, 2, 0.25), pml=4),
    "rod": partial(plain, shares=(0.5, 0.5, 4)),
    **{f"duct_{q}": partial(duct, ppw=q) for q in (6.3, 12.2)},
    **{f"uniform_{q}": partial(uniform, ppw=q) for q in (4, 6.0, 6.3, 9.2, 12.2)},
}
CASES = {name: lambda side=SIDE, build=build: build(side) for name, build in _BUILDERS.items()}

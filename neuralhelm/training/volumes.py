"""Generated 3-D problems to train the layered solves on: sediments, heads, bodies and smooth media."""

import math
from typing import Any

import numpy as np

from neuralhelm.discretisation.problem import HelmholtzProblem
from neuralhelm.linalg.stencil import Shape
from neuralhelm.training.media import random_field, resample, to_unit_range

# About how many nodes the level that is trained has between its absorbing layers, and the widths of those.
_LEVEL_NODES, _PML, _SPONGE_WAVELENGTHS = 45_000, 6, 2.0
# In nodes. So thin a PML is refused for longer ones.
_LONGEST_WAVE = 95

Properties = dict[str, Any]


def random_volume(rng: np.random.Generator) -> tuple[HelmholtzProblem, bool]:
    """A problem, and whether it is meant for the coarse level."""
    ratio = int(rng.choice([1, 2, 3, 4], p=[0.28, 0.47, 0.12, 0.13]))
    points = rng.uniform(4, 6) if ratio == 1 else 3 * ratio * rng.uniform(1.02, 1.45)
    if ratio in (1, 4) and rng.random() < 0.35:
        points *= math.exp(rng.uniform(0, 1.5))
    # Long and flat boxes hold more wavelengths, as users' larger grids do.
    sides = np.exp(rng.uniform(0, 1.2, 3))
    shape = tuple((ratio * sides * (_LEVEL_NODES / sides.prod()) ** (1 / 3)).astype(int).tolist())
    family = (_sediments, _head, _bodies, _smooth)[rng.choice(4, p=[0.45, 0.3, 0.15, 0.1])]
    properties = family(rng, shape, points)
    has_sponge = rng.random() < 0.35 and ratio > 1 and points < 18
    boundary = dict.fromkeys(("top", "bottom", "front", "back", "left", "right"), "sponge" if has_sponge else "pml")
    if family is _sediments and rng.random() < 0.2:
        boundary["top"] = "free"
    if rng.random() < 0.1:
        boundary |= dict.fromkeys(("front", "back"), str(rng.choice(["rigid", "periodic", "sommerfeld"])))
    problem = HelmholtzProblem(
        frequency=float(max(properties["speed"].min() / points, properties["speed"].max() / _LONGEST_WAVE)),
        spacing=1.0,
        scheme="accurate" if points < 6.5 or rng.random() < 0.4 else "seven-point",
        boundary=boundary,
        layer_width=math.ceil(_SPONGE_WAVELENGTHS * points * rng.uniform(0.8, 1.4)) if has_sponge else _PML,
        **properties,
    )
    return problem, ratio > 1


def _field(rng: np.random.Generator, shape: Shape, slope: float) -> np.ndarray:
    """From -1 to 1, drawn on a smaller grid."""
    drawn = tuple(max(4, side * 40 // max(shape)) for side in shape)
    return 2 * resample(random_field(rng, drawn, slope).astype(np.float32), shape) - 1


def _places(shape: Shape) -> tuple[np.ndarray, ...]:
    return np.meshgrid(*(np.linspace(-1, 1, side, dtype=np.float32) for side in shape), indexing="ij", sparse=True)


def _radius(rng: np.random.Generator, shape: Shape, centre: np.ndarray, radii: np.ndarray, wobble: float) -> np.ndarray:
    """One on the surface of a dented ellipsoid."""
    squares = sum(((place - at) / radius) ** 2 for place, at, radius in zip(_places(shape), centre, radii, strict=True))
    return np.sqrt(squares) + wobble * _field(rng, shape, 4)


def _sediments(rng: np.random.Generator, shape: Shape, points: float) -> Properties:
    """Layers that quicken with depth and are folded, tilted and faulted; perhaps under water, and around salt."""
    z, y, x = _places(shape)
    depth = (z + 1) / 2
    age = depth + depth**0.5 * rng.uniform(0, 0.25) * (
        _field(rng, shape[1:], 3.5) + rng.normal(0, 0.5) * x + rng.normal(0, 0.5) * y
    )
    for _ in range(rng.integers(4)):
        normal = rng.standard_normal(3)
        age = age + rng.normal(0, 0.07) * (normal[0] * z / 2 + normal[1] * y + normal[2] * x > rng.normal(0, 0.4))
    age, count = to_unit_range(age), int(rng.uniform(5, 60))
    beds = rng.normal(0, rng.uniform(0.01, 0.15), count + 1)[(age * count).astype(int)]
    speed = np.maximum((1.1 + rng.uniform(0.3, 2) * age) * np.exp(beds), 1)
    if rng.random() < 0.6:
        speed[: int(shape[0] * rng.uniform(0.03, 0.25))] = 1
    if rng.random() < 0.5:
        salt = _radius(rng, shape, rng.uniform(-0.4, 0.4, 3), rng.uniform(0.3, 0.9, 3), rng.uniform(0.1, 0.6)) < 1
        speed[salt] = rng.uniform(2.5, 3.2)
    return {"speed": speed} | ({"density": speed**0.4} if rng.random() < 0.2 else {})


def _head(rng: np.random.Generator, shape: Shape, points: float) -> Properties:
    """Soft tissue within a shell of lossy bone, which is closed or leaves the grid."""
    centre, radii = rng.uniform(-0.08, 0.08, 3), rng.uniform(0.7, 0.95, 3)
    if rng.random() < 0.5:
        radii = rng.uniform(1.2, 3, 3)
        axis = rng.integers(3)
        centre[axis] = radii[axis] - rng.uniform(0.2, 0.8)
    radius = _radius(rng, shape, centre, radii, rng.uniform(0, 0.08))
    thickness = rng.uniform(0.35, 2.5) * points / np.mean(radii * shape / 2)
    is_bone = (radius < 1) & (radius > 1 - thickness * (1 + 0.4 * _field(rng, shape, 3)))
    bone = is_bone * (1 + rng.uniform(0, 0.3) * _field(rng, shape, 2))
    speed = 1 + rng.uniform(0, 0.06) * (radius < 1) + rng.uniform(0.5, 1) * bone
    quality = np.where(is_bone, math.exp(rng.uniform(2, 4)), np.where(radius < 1, rng.uniform(100, 500), 1e5))
    return {"speed": speed, "quality": quality} | (
        {"density": 1 + rng.uniform(0.5, 1) * bone} if rng.random() < 0.8 else {}
    )


def _bodies(rng: np.random.Generator, shape: Shape, points: float) -> Properties:
    """A few that are faster or slower than what is around them."""
    speed = np.ones(shape, np.float32)
    for _ in range(rng.integers(1, 5)):
        is_inside = (
            _radius(rng, shape, rng.uniform(-0.5, 0.5, 3), np.full(3, rng.uniform(0.2, 0.7)), rng.uniform(0, 0.3)) < 1
        )
        speed[is_inside] = math.exp(rng.choice([-1, 1]) * rng.uniform(0.05, 0.6))
    return {"speed": speed}


def _smooth(rng: np.random.Generator, shape: Shape, points: float) -> Properties:
    return {"speed": np.exp(rng.uniform(0.03, 0.5) * _field(rng, shape, rng.uniform(2, 4)))}

"""Random Helmholtz matrices to train on, in the many ways that people assemble them.

Outside its training the network can be worse than none, so every kind that the cycle accepts appears here.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from neuralhelm.discretisation.problem import HelmholtzProblem
from neuralhelm.training.media import Sampler, random_field, random_medium, to_unit_range

Option = TypeVar("Option")

# The weights of second differences over 1, 2, ... nodes, at orders 2, 4, 6 and 8.
_CENTRAL: dict[int, list[float]] = {
    2: [1],
    4: [4 / 3, -1 / 12],
    6: [3 / 2, -3 / 20, 1 / 90],
    8: [8 / 5, -1 / 5, 8 / 315, -1 / 560],
}
_STRIP_SHARE = 0.1


def _pick(rng: np.random.Generator, odds: dict[Option, float]) -> Option:
    weights = np.array(list(odds.values()))
    return list(odds)[rng.choice(len(odds), p=weights / weights.sum())]


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _diagonal(values: np.ndarray) -> sp.dia_array:
    return sp.diags_array(values.ravel())


def random_matrix(rng: np.random.Generator, media: Sampler) -> tuple[sp.csr_array, tuple[int, int]]:
    """A matrix and its grid shape."""
    points = _log_uniform(rng, *_pick(rng, {(6, 26): 6, (12, 13.5): 2, (6, 7): 1.6, (26, 60): 1.2, (60, 1000): 0.4}))
    side = int(np.clip(11 * points, 90, 150))
    stretch = _pick(rng, {1: 3, 1.5: 1, 2: 0.5})
    shape = int(side / stretch) + int(rng.integers(10, 18)), int(side * stretch) + int(rng.integers(8))
    # Waves that graze a layer build up along it, which only a long edge shows.
    is_strip = points < 26 and rng.random() < _STRIP_SHARE
    if is_strip:
        shape = int(rng.integers(48, 64)), int(rng.integers(300, 900))
    slowness = media(rng, shape).copy()
    medium = to_unit_range(-slowness)
    if rng.random() < (0.7 if is_strip else 0.3):
        # Water above a sea floor, or around a body: much of the edge then has the shortest wave.
        slowness[: rng.integers(shape[0] // 6, shape[0])] = 1
    density = np.ones(shape)
    if rng.random() < 0.25:
        density += rng.uniform(0.2, 2) * (
            medium ** rng.uniform(0.5, 1) if rng.random() < 0.7 else random_medium(rng, shape)
        )
    loss = _pick(rng, {0: 8, _log_uniform(rng, 1e-3, 0.1): 1.5, _log_uniform(rng, 0.1, 3): 0.4})
    height = _pick(rng, {1: 6, rng.uniform(0.5, 0.9): 3, _log_uniform(rng, 0.25, 0.6): 0.7})

    if rng.random() < (0.7 if is_strip else 0.22) and points < 60:
        matrix, shape = _own_problem(rng, 1 / slowness, points, density, loss, height)
    else:
        matrix = _assembled(rng, 2 * np.pi / points * slowness * (1 + 1j * loss), density, height)
    if rng.random() < 0.5:
        order = np.arange(matrix.shape[0]).reshape(shape).T.ravel()
        matrix, shape = matrix[order][:, order], (shape[1], shape[0])
    return matrix, shape


def _own_problem(
    rng: np.random.Generator, speed: np.ndarray, points: float, density: np.ndarray, loss: float, height: float
) -> tuple[sp.csr_array, tuple[int, int]]:
    boundary: dict[str, Any] = {"top": _pick(rng, {"pml": 5, "free": 2, "rigid": 1, "sommerfeld": 0.5})}
    if rng.random() < 0.15:
        boundary["left"] = boundary["right"] = _pick(rng, {"periodic": 1, "rigid": 0.5, "sommerfeld": 0.5})
    if speed.shape[1] >= 300:
        boundary["bottom"] = _pick(rng, {"pml": 1, "sommerfeld": 2})
    inner = np.s_[10:-10, 10:-10]
    problem = HelmholtzProblem(
        speed[inner],
        frequency=1 / (1.001 * points),
        spacing=(height, 1),
        density=density[inner],
        quality=max(1 / (2 * loss), 2) if loss else None,
        boundary=boundary,
        scheme=_pick(rng, {"accurate": 9, "five-point": 1}) if points > 6.1 else "accurate",
    )
    ny, nx = problem.grid_shape
    return problem.matrix(), (ny, nx)


@dataclass(frozen=True)
class _RandomAxis:
    """Complex cell widths at every half node from before the first to after the last, and what happens at the ends."""

    widths: np.ndarray
    ends: tuple[str, str]
    damping: np.ndarray

    @property
    def at_nodes(self) -> np.ndarray:
        return self.widths[1::2]


def _random_axis(
    rng: np.random.Generator,
    size: int,
    spacing: float,
    ends: tuple[str, str],
    k: np.ndarray,
    layer: tuple[int, int, float],
) -> _RandomAxis:
    place = np.arange(-0.5, size, 0.5)
    widths = np.full(len(place), spacing, complex)
    if rng.random() < 0.05:
        profile = np.exp(-((6 * place / size - 3) ** 2)) if rng.random() < 0.4 else place / size
        widths *= rng.uniform(1.2, 3) ** -profile
    damping, tilt = np.zeros(size), 1j + _pick(rng, {0: 6, rng.uniform(0, 0.6): 1})
    width, power, decay = layer
    for end, inside in zip(ends, (place, size - 1 - place), strict=True):
        if end == "pml":
            peak = (power + 1) * decay / (2 * width * abs(k).mean())
            widths += tilt * peak * (1 - inside / width).clip(0) ** power
        elif end == "sponge":
            reach = min(2.5 * 2 * np.pi / abs(k).max(), size / 3)
            damping = np.maximum(damping, (1 - inside[1::2] / reach).clip(0) ** 2)
    return _RandomAxis(widths, ends, damping)


def _second_derivative(axis: _RandomAxis, k: np.ndarray, density: np.ndarray, order: int) -> sp.csr_array:
    """Minus ``rho d/dy (1 / rho d/dy)`` along the first axis of `k`, on nodes numbered row by row."""
    size, breadth = k.shape
    index = np.arange(k.size).reshape(k.shape)
    own, rows = np.zeros(k.shape, complex), np.arange(size)
    parts = []
    for step, weight in enumerate(_CENTRAL[order], 1):
        for end, other in zip(axis.ends, (rows - step, rows + step), strict=True):
            outside = (other < 0) | (other >= size)
            is_mirror = end in ("rigid", "sommerfeld")
            partner = other % size if end == "periodic" else size - 1 - abs(size - 1 - abs(other))
            faces = axis.widths[(rows + (partner if is_mirror else other) + 1).clip(0, 2 * size)]
            link = weight * density * 2 / (density + density[partner]) / (faces * axis.at_nodes)[:, None]
            own += link
            if end == "sommerfeld" and step == 1:
                own[outside] -= 2j * k[outside] / axis.at_nodes[outside, None]
            linked = ~outside | is_mirror | (end == "periodic")
            parts.append((-link[linked].ravel(), index[linked].ravel(), index[partner[linked]].ravel()))
    values, first, second = (np.concatenate(part) for part in zip(*parts, strict=True))
    return sp.csr_array((values, (first, second)), shape=(size * breadth,) * 2) + _diagonal(own)


def _assembled(rng: np.random.Generator, k: np.ndarray, density: np.ndarray, height: float) -> sp.csr_array:
    main = _pick(rng, {"pml": 6.5, "sponge": 3, "sommerfeld": 0.5})
    top = _pick(rng, {main: 8, "fixed": 1, "rigid": 1})
    bottom = _pick(rng, {main: 9, "sommerfeld": 1, top: 0.7})
    sides = _pick(rng, {main: 9, "periodic": 1})
    width = min(_pick(rng, {int(rng.integers(5, 13)): 3, 20: 2.5, int(rng.integers(12, 51)): 3}), min(k.shape) // 3)
    layer = width, _pick(rng, {2: 2, 3: 1}), _log_uniform(rng, 7, max(34, 3 * width))
    y = _random_axis(rng, k.shape[0], height, (top, bottom), k, layer)
    x = _random_axis(rng, k.shape[1], 1, (sides, sides), k, layer)

    scheme = _pick(rng, {"five-point": 7.5, "compact": 1.5, "wide": 1.2})
    order = _pick(rng, {4: 6, 6: 1, 8: 1}) if scheme == "wide" else 2
    along_y = _second_derivative(y, k, density, order)
    turned = np.arange(k.size).reshape(k.shape[::-1]).T.ravel()
    along_x = _second_derivative(x, k.T, density.T, order)[turned][:, turned]
    squares = _diagonal(k**2 * (1 + 1j * np.maximum(y.damping[:, None], x.damping)))
    if rng.random() < 0.02:
        squares = _diagonal(np.full(k.shape, -rng.uniform(0, 0.3)))
    if scheme == "compact":
        # Fourth order at 1/12, bilinear elements at 1/6, and the optimised schemes between them.
        stiffness, mass = _pick(rng, {(1 / 12, 1 / 12): 3, (1 / 6, 1 / 6): 1, (rng.uniform(0.08, 0.13), 0.094): 2})
        if rng.random() < 0.5:
            bend_y, bend_x = along_y * height**2, along_x
        else:
            ny, nx = k.shape
            bend = [sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n)) for n in k.shape]
            bend_y, bend_x = sp.kron(bend[0], sp.eye_array(nx)), sp.kron(sp.eye_array(ny), bend[1])
        identity = sp.eye_array(k.size)
        along_y, along_x = along_y @ (identity - stiffness * bend_x), along_x @ (identity - stiffness * bend_y)
        average = (identity - mass * bend_y) @ (identity - mass * bend_x)
        squares = average @ squares if rng.random() < 0.6 else (average @ squares + squares @ average) / 2

    # The residual is measured in the user's row scaling, so that varies too.
    scale = _pick(rng, {0: 6, 1: 2, 2: 1, 3: 1})
    rows = [np.ones(k.shape), np.outer(y.at_nodes, x.at_nodes) / density, 1 / density, abs(k) ** -2][scale]
    return _with_held_nodes(rng, _diagonal(rows) @ (along_y + along_x - squares), k.shape)


def _with_held_nodes(rng: np.random.Generator, matrix: sp.sparray, shape: tuple[int, int]) -> sp.csr_array:
    """Sometimes, rows of the identity for the outer nodes or for obstacles."""
    kind = _pick(rng, {"none": 88, "frame": 4, "bodies": 5, "posts": 1.5, "screen": 1.5})
    held = np.zeros(shape, bool)
    if kind == "frame":
        held[[0, -1]] = held[:, [0, -1]] = True
    elif kind == "bodies":
        field = random_field(rng, shape, rng.uniform(2.5, 4))
        held = field > np.quantile(field, rng.uniform(0.75, 0.97))
    elif kind == "posts":
        held = rng.random(shape) < 0.002
    elif kind == "screen":
        held[rng.integers(shape[0] // 3, shape[0] // 2)] = random_field(rng, shape, 3)[0] > rng.uniform(0.2, 0.6)
    free = _diagonal(1.0 - held)
    matrix = free @ matrix @ free if rng.random() < 0.3 else free @ matrix
    return sp.csr_array(matrix + _diagonal(held * abs(matrix.diagonal()).mean()))

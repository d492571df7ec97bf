"""The nodes that a point is interpolated from along each axis, and their weights."""

import math
from typing import NamedTuple

import numpy as np
import torch

from neuralhelm.discretisation.boundaries import Axes, Axis
from neuralhelm.discretisation.boxes import Box
from neuralhelm.linalg.stencil import Shape

# Lagrange interpolation on these nodes around a cell is a sinc in a binomial window. It is exact on a node, and unlike
# other windows its error vanishes as the grid is refined.
_TAPS = np.arange(-5, 7)
_FACTORIALS = np.array([math.factorial(count) for count in range(len(_TAPS) + 1)], float)
# Beside a Sommerfeld side the window is cut short. A more lopsided one would amplify short waves.
_MOST_LOPSIDED = 4


class Window(NamedTuple):
    """The nodes that each point is interpolated from, and their weights: (point, tap) each."""

    nodes: np.ndarray
    weights: np.ndarray

    def of(self, points: slice) -> "Window":
        return Window(self.nodes[points], self.weights[points])


def product_of(windows: list[Window], shape: Shape) -> tuple[torch.Tensor, torch.Tensor]:
    """From a window for each axis of `shape` to flat nodes and their weights, each (point, tap)."""
    nodes, weights = map(torch.from_numpy, windows[0])
    for window, size in zip(windows[1:], shape[1:], strict=True):
        more_nodes, more_weights = (torch.from_numpy(each[:, None]) for each in window)
        nodes = (size * nodes[..., None] + more_nodes).flatten(1)
        weights = (weights[..., None] * more_weights).flatten(1)
    return nodes, weights


def spans(axes: Axes, coordinates: np.ndarray, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """The starts and stops, (point, axis), of boxes that hold each point's window and `margin` more nodes."""
    cells, fractions = np.divmod(coordinates, 1)
    cells, sizes = cells.astype(np.int64) + [axis.ends[0].margin for axis in axes], [axis.size for axis in axes]
    starts, stops = (
        cells + (fractions > 0) * tap + step for tap, step in ((_TAPS[0], -margin), (_TAPS[-1], margin + 1))
    )
    wraps = ((starts < 0) | (stops > sizes)) & [axis.periodic for axis in axes]
    # A point on a free surface is off the grid, but keeps a node, so that its zero has a history like any other value.
    return np.where(wraps, 0, starts.clip(0, np.subtract(sizes, 1))), np.where(wraps, sizes, stops.clip(1, sizes))


def windows_in(box: Box, axes: Axes, coordinates: np.ndarray, *, of_sources: bool = False) -> list[Window]:
    """For each axis, the part of the points' windows that lies in `box`, with nodes counted from its start."""
    windows = []
    for nodes_of_box, axis, along_axis in zip(box, axes, coordinates.T, strict=True):
        nodes, weights = (_source_window if of_sources else _window)(axis, along_axis)
        places = (nodes - nodes_of_box.start) % axis.size
        weights = weights * (places < len(nodes_of_box))
        # Taps of no weight go to the end, and are dropped where no point needs them. A point on a node has one left.
        order = np.argsort(weights == 0, axis=1, kind="stable")[:, : max(1, np.count_nonzero(weights, axis=1).max())]
        places = np.minimum(places, len(nodes_of_box) - 1)
        windows.append(Window(*(np.take_along_axis(each, order, 1) for each in (places, weights))))
    return windows


def footprint_window(axis: Axis, coordinates: np.ndarray) -> Window:
    """A source's window on consecutive nodes, which wrap around the axis, with a zero at each end."""
    nodes, weights = _source_window(axis, coordinates)
    first = coordinates.astype(np.int64)[:, None] + axis.ends[0].margin + _TAPS[0]
    places = 1 + np.minimum((nodes - first) % axis.size, len(_TAPS) - 1)
    in_order = np.zeros((len(nodes), len(_TAPS) + 2), complex)
    np.add.at(in_order, (np.arange(len(nodes))[:, None], places), weights)
    return Window((first - 1 + np.arange(len(_TAPS) + 2)) % axis.size, in_order)


def linear_windows(axes: Axes, coordinates: np.ndarray) -> list[Window]:
    """For each axis, the two nodes of the model around each point, and their shares."""
    nodes = coordinates.astype(np.int64)[..., None] + (0, 1)
    shares = 1 - abs(nodes - coordinates[..., None])
    return [Window(nodes[:, dim] % axis.model_size, shares[:, dim]) for dim, axis in enumerate(axes)]


def _source_window(axis: Axis, coordinates: np.ndarray) -> Window:
    """The adjoint of a receiver's, per unit of length."""
    nodes, weights = _window(axis, coordinates)
    return Window(nodes, weights.conj() / (axis.spacing * axis.cell_lengths[nodes]))


def _window(axis: Axis, coordinates: np.ndarray) -> Window:
    """Along one axis of the grid, with complex weights."""
    cells, fractions = np.divmod(coordinates[:, None], 1)
    cells = cells.astype(np.int64) + axis.ends[0].margin
    if axis.periodic:
        periods, nodes = np.divmod(cells + _TAPS, axis.size)
        used, factors = np.ones(nodes.shape, bool), np.exp(1j * axis.phase * periods)
    else:
        used = _usable_taps(axis, cells)
        nodes, factors = _mirror(axis, cells + _TAPS)
    return Window(nodes, (_lagrange(fractions, used) * factors).astype(complex))


def _lagrange(fractions: np.ndarray, used: np.ndarray) -> np.ndarray:
    """For each tap that is used, the polynomial that is one there and zero at the other taps in use."""
    distances, weights = np.where(used, fractions - _TAPS, 1.0), np.ones(used.shape)
    weights[:, 1:] = distances[:, :-1].cumprod(1)
    weights[:, :-1] *= distances[:, :0:-1].cumprod(1)[:, ::-1]
    first = used.argmax(1)[:, None]
    before, after = np.arange(len(_TAPS)) - first, first + used.sum(1, keepdims=True) - 1 - np.arange(len(_TAPS))
    return used * weights / (_FACTORIALS[abs(before)] * _FACTORIALS[abs(after)] * (1 - 2 * (after % 2)))


def _usable_taps(axis: Axis, cells: np.ndarray) -> np.ndarray:
    """Nothing is known beyond a Sommerfeld side, nor beyond its mirror image in the opposite wall."""
    first_open, last_open = (end.kind == "sommerfeld" for end in axis.ends)
    last = axis.size - 1
    first_wall, last_wall = -int(not axis.ends[0].on_last_node), last + int(not axis.ends[1].on_last_node)
    lowest = 0 if first_open else 2 * first_wall - last if last_open else -np.inf
    highest = last if last_open else 2 * last_wall if first_open else np.inf
    before, after = cells + 1 - lowest, highest - cells
    return (-np.minimum(before, after + _MOST_LOPSIDED) < _TAPS) & (np.minimum(after, before + _MOST_LOPSIDED) >= _TAPS)


def _mirror(axis: Axis, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fold nodes into the grid, with the sign of their image: even about a rigid wall, odd where the field is zero."""
    first_odd, last_odd = (int(not end.on_last_node) for end in axis.ends)
    span = max(axis.size - 1 + first_odd + last_odd, 1)
    crossings, rest = np.divmod(nodes + first_odd, span)
    folded = np.where(crossings % 2, span - rest, rest) - first_odd
    flips = first_odd * (crossings // 2) + last_odd * ((crossings + 1) // 2)
    inside = folded.clip(0, axis.size - 1)
    return inside, np.where(flips % 2, -1, 1) * (inside == folded)

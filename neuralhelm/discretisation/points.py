"""Sources and receivers at any position in the model."""

from dataclasses import dataclass

import numpy as np
import torch

from neuralhelm.discretisation.assembly import Discretisation
from neuralhelm.discretisation.boundaries import Axes, Axis
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.support.inputs import Numbers, read_finite, refuse_gradient

# Lagrange interpolation on these nodes around a cell is a sinc in a binomial window. It is exact on a node, and unlike
# other windows its error vanishes as the grid is refined.
_TAPS = np.arange(-5, 7)
# Beside a Sommerfeld side the window is cut short. A more lopsided one would amplify short waves.
_MOST_LOPSIDED = 4
# A position computed in single precision may miss an edge by this share of the model's length.
_ROUNDING = 2e-7


@dataclass(frozen=True, eq=False)
class Points:
    """`coordinates`, of shape (p, 2), count nodes from the model's first. `single` marks one bare pair."""

    coordinates: np.ndarray
    single: bool

    @classmethod
    def read(cls, positions: Numbers, axes: Axes, name: str = "positions") -> "Points":
        """Check the user's (z, x) positions."""
        refuse_gradient(positions, name)
        array = read_finite(positions, name)
        if array.ndim not in (1, 2) or array.shape[-1] != 2:
            raise ValueError(f"{name} must be one (z, x) pair or have shape (k, 2); got shape {array.shape}.")
        pairs, spacing = array.reshape(-1, 2), np.array([axis.spacing for axis in axes])
        last = np.array([axis.model_size - (not axis.periodic) for axis in axes])
        extent, slack = last * spacing, _ROUNDING * (last + 1) * spacing
        outside = ((pairs < -slack) | (pairs > extent + slack)).any(axis=1)
        if outside.any():
            raise ValueError(
                f"{name} must lie in the model, as (z, x) with z from 0 to {extent[0]:.10g} and x from 0 to "
                f"{extent[1]:.10g} in the units of spacing; got {tuple(pairs[outside][0].tolist())}, which is outside."
            )
        return cls(np.select([pairs < slack, pairs > extent - slack], [0, last], pairs / spacing), array.ndim == 1)

    def sample(self, fields: torch.Tensor, axes: Axes) -> torch.Tensor:
        """Interpolate fields of shape (k, *grid_shape) to (k, p)."""
        (z, z_weights), (x, x_weights) = map(_window, axes, self.coordinates.T)
        # One gather, since the backward pass of each costs as much as the whole fields.
        nodes, places = (z[:, :, None] * fields.shape[2] + x[:, None]).unique(return_inverse=True)
        near, values = fields.flatten(1).index_select(1, nodes), fields.new_zeros((len(fields), len(self.coordinates)))
        for row, row_weights in zip(places.unbind(1), z_weights.T, strict=True):
            values = values + row_weights * (near[:, row] * x_weights).sum(2)
        return values

    def inject(self, grid: Discretisation, weights: Stencil) -> torch.Tensor:
        """Unit sources, passed through the scheme's `weights`: (p, *grid_shape). This is the adjoint of sampling."""
        self.refuse_free_surfaces(grid.axes)
        windows = []
        for axis, coordinates in zip(grid.axes, self.coordinates.T, strict=True):
            nodes, taps = _window(axis, coordinates)
            windows.append((nodes, taps.conj() / (axis.spacing * axis.cell_lengths()[nodes])))
        z, x, values = _outer(*windows)
        if (density := grid.model.density) is not None:
            z_nodes, x_nodes = (axis.model_nodes()[1:-1] for axis in grid.axes)
            near_z, near_x, shares = _outer(*map(_linear_window, grid.axes, self.coordinates.T))
            at_source = (shares * density[near_z, near_x]).sum((1, 2), keepdim=True)
            values = values * density[z_nodes[z], x_nodes[x]] / at_source

        (nz, nx), count = grid.grid_shape, len(self.coordinates)
        grid.require_planes(count, f"Holding {count} sources")
        sources = torch.from_numpy(np.zeros((count, nz, nx), complex))
        source = torch.from_numpy(np.arange(count))[:, None, None]
        for (dz, dx), plane in zip(weights.offsets, weights.coefficients, strict=True):
            rows, columns = (z - dz) % nz, (x - dx) % nx
            sources.index_put_((source, rows, columns), plane[rows, columns] * values, accumulate=True)
        return sources

    def refuse_free_surfaces(self, axes: Axes, name: str = "positions", role: str = "source") -> None:
        consequence = {"source": "a source sends out nothing", "receiver": "a receiver records nothing"}[role]
        for axis, coordinates in zip(axes, self.coordinates.T, strict=True):
            for end, edge in zip(axis.ends, (0, axis.model_size - 1), strict=True):
                if end.kind == "free" and (on_surface := coordinates == edge).any():
                    position = self.coordinates[on_surface][0] * [axes[0].spacing, axes[1].spacing]
                    raise ValueError(
                        f"{name} must put each {role} off the free surface, where the pressure is zero by "
                        f"definition and {consequence}; got ({position[0]:.10g}, {position[1]:.10g}), on "
                        f"the {end.side} side. Move it into the model."
                    )


Window = tuple[torch.Tensor, torch.Tensor]


def _outer(along_z: Window, along_x: Window) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The rows, columns and weights of two windows' product, which broadcast to (p, taps, taps)."""
    return along_z[0][:, :, None], along_x[0][:, None], along_z[1][:, :, None] * along_x[1][:, None]


def _linear_window(axis: Axis, coordinates: np.ndarray) -> Window:
    """The two nodes of the model around each coordinate, and their shares: (p, 2) each."""
    nodes = coordinates.astype(np.int64)[:, None] + (0, 1)
    return torch.from_numpy(nodes % axis.model_size), torch.from_numpy(1 - abs(nodes - coordinates[:, None]))


def _window(axis: Axis, coordinates: np.ndarray) -> Window:
    """The nodes of the grid that each coordinate is interpolated from, and their complex weights: (p, taps) each."""
    cells, fractions = np.divmod(coordinates[:, None], 1)
    cells = cells.astype(np.int64) + axis.ends[0].margin
    if axis.periodic:
        periods, nodes = np.divmod(cells + _TAPS, axis.size)
        used, factors = np.ones(nodes.shape, bool), np.exp(1j * axis.phase * periods)
    else:
        used = _usable_taps(axis, cells)
        nodes, factors = _mirror(axis, cells + _TAPS)
    gaps = _TAPS[:, None] - _TAPS
    ratios = (fractions - _TAPS)[:, None] / np.where(gaps == 0, 1, gaps)
    lagrange = used * ratios.prod(axis=2, where=used[:, None] & (gaps != 0))
    return torch.from_numpy(nodes), torch.from_numpy((lagrange * factors).astype(complex))


def _usable_taps(axis: Axis, cells: np.ndarray) -> np.ndarray:
    """Nothing is known beyond a Sommerfeld side, nor beyond its mirror image in the opposite wall."""
    first_open, last_open = (end.kind == "sommerfeld" for end in axis.ends)
    last = axis.size - 1
    lowest = 0 if first_open else -last if last_open else -np.inf
    highest = last if last_open else 2 * last if first_open else np.inf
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

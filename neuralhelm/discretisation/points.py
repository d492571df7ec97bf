"""Sources and receivers at any position in the model."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from neuralhelm.discretisation.assembly import Discretisation
from neuralhelm.discretisation.boundaries import Axes
from neuralhelm.discretisation.boxes import as_slices, cover
from neuralhelm.discretisation.footprints import footprint_pieces
from neuralhelm.discretisation.interpolation import Interpolation
from neuralhelm.discretisation.model import Model
from neuralhelm.discretisation.pieces import Piece, from_pieces
from neuralhelm.discretisation.weighting import PATCH_NODES, Patch
from neuralhelm.discretisation.windows import linear_windows, spans, windows_in
from neuralhelm.support.inputs import Numbers, axes_in_words, read_finite, refuse_gradient

# A position computed in single precision may miss an edge by this share of the model's length.
_ROUNDING = 2e-7


@dataclass(frozen=True, eq=False)
class Points:
    """`coordinates`, of shape (p, axis), count nodes from the model's first. `single` marks one bare position."""

    coordinates: np.ndarray
    single: bool

    @classmethod
    def read(cls, positions: Numbers, axes: Axes, name: str = "positions") -> "Points":
        """Check the user's (z, x) or (z, y, x) positions."""
        refuse_gradient(positions, name)
        array, ndim = read_finite(positions, name), len(axes)
        if array.ndim not in (1, 2) or array.shape[-1] != ndim:
            raise ValueError(
                f"{name} must be one {axes_in_words(ndim)} or have shape (k, {ndim}); got shape {array.shape}."
            )
        rows, spacing = array.reshape(-1, ndim), np.array([axis.spacing for axis in axes])
        last = np.array([axis.model_size - (not axis.periodic) for axis in axes])
        extent, slack = last * spacing, _ROUNDING * (last + 1) * spacing
        outside = ((rows < -slack) | (rows > extent + slack)).any(axis=1)
        if outside.any():
            letters = "zx" if ndim == 2 else "zyx"
            *others, final = (f"{letter} from 0 to {end:.10g}" for letter, end in zip(letters, extent, strict=True))
            raise ValueError(
                f"{name} must lie in the model, as ({', '.join(letters)}) with {', '.join(others)} and {final} in the "
                f"units of spacing; got {tuple(rows[outside][0].tolist())}, which is outside."
            )
        return cls(np.select([rows < slack, rows > extent - slack], [0, last], rows / spacing), array.ndim == 1)

    def sample(self, grid: Discretisation, solutions: torch.Tensor, *, own: bool = False) -> torch.Tensor:
        """The waves that solutions (k, *grid_shape) stand for, at the points: (k, p).

        With `own`, each solution has its own points, which are listed in turn, and the result is (k, p / k).
        """
        count = len(self.coordinates)

        def record(patch: Patch, points: np.ndarray, values: torch.Tensor, *model: Any) -> torch.Tensor:
            waves = patch.weigh(Model(*model), patch.of_grid.pick(values))
            windows, coordinates = partial(windows_in, patch.box, grid.axes), self.coordinates[points]
            if not own:
                return Interpolation(windows, coordinates, waves.shape[1:]).gather(waves)
            return Interpolation(windows, coordinates, waves.shape, points * len(waves) // count).gather(waves[None])[0]

        each_solution = () if own else (torch.from_numpy(np.arange(len(solutions))[:, None]),)
        pieces = [
            Piece(
                partial(record, patch, points),
                ((..., *patch.of_grid.region), *patch.model_reads),
                (*each_solution, torch.from_numpy(points)),
            )
            for patch, points in self._patches(grid, margin=0)
        ]
        inputs, shape = (solutions, *grid.model.properties), (count,) if own else (len(solutions), count)
        values = from_pieces(pieces, inputs, shape, overlapping=True)
        return values.view(len(solutions), -1) if own else values

    def inject(self, grid: Discretisation, mixtures: torch.Tensor | None = None) -> torch.Tensor:
        """Right-hand sides for unit sources, (p, *grid_shape), or for complex `mixtures` of them, given as (m, p).

        This is the adjoint of sampling.
        """
        self.refuse_free_surfaces(grid.axes)
        count = len(self.coordinates if mixtures is None else mixtures)
        grid.require_planes(count, f"Holding {count} sources")
        strengths = torch.from_numpy(np.ones(count, complex)) if mixtures is None else mixtures
        if (density := grid.model.density) is not None:
            linear = Interpolation(partial(linear_windows, grid.axes), self.coordinates, density.shape)
            strengths = strengths / linear.gather(density[None])[0]
        patches, inputs = self._patches(grid, margin=1), (strengths, *grid.model.properties)
        if mixtures is None:
            pieces = [each for patch, near in patches for each in footprint_pieces(grid, patch, self.coordinates, near)]
            rows = from_pieces(pieces, inputs, (count, math.prod(grid.grid_shape)), overlapping=True)
            return rows.view(count, *grid.grid_shape)

        def emit(patch: Patch, points: np.ndarray, own: torch.Tensor, *properties: Any) -> torch.Tensor:
            windows, model = partial(windows_in, patch.frame, grid.axes, of_sources=True), Model(*properties)
            sources = Interpolation(windows, self.coordinates[points], tuple(map(len, patch.frame))).spread(own)
            at_nodes = patch.block.density(model)
            return patch.weigh(model, sources if at_nodes is None else sources * at_nodes)

        pieces = [
            Piece(
                partial(emit, patch, points),
                ((..., torch.from_numpy(points)), *patch.model_reads),
                (..., *as_slices(patch.box)),
            )
            for patch, points in patches
        ]
        return from_pieces(pieces, inputs, (count, *grid.grid_shape))

    def refuse_free_surfaces(self, axes: Axes, name: str = "positions", role: str = "source") -> None:
        consequence = {"source": "a source sends out nothing", "receiver": "a receiver records nothing"}[role]
        for axis, coordinates in zip(axes, self.coordinates.T, strict=True):
            for end, edge in zip(axis.ends, (0, axis.model_size - 1), strict=True):
                if end.kind == "free" and (on_surface := coordinates == edge).any():
                    position = self.coordinates[on_surface][0] * [each.spacing for each in axes]
                    raise ValueError(
                        f"{name} must put each {role} off the free surface, where the pressure is zero by "
                        f"definition and {consequence}; got ({', '.join(f'{each:.10g}' for each in position)}), on "
                        f"the {end.side} side. Move it into the model."
                    )

    def _patches(self, grid: Discretisation, margin: int) -> list[tuple[Patch, np.ndarray]]:
        """Patches that cover the points' windows and `margin` more nodes, each with the points that reach it."""
        boxes = cover(*spans(grid.axes, self.coordinates, margin), grid.grid_shape, PATCH_NODES)
        return [(Patch(grid, box), points) for box, points in boxes]

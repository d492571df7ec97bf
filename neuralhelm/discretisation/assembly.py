"""From a model, its axes and a scheme to stencils."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from neuralhelm.discretisation.boundaries import Axes
from neuralhelm.discretisation.model import Model
from neuralhelm.discretisation.schemes import Scheme, Terms
from neuralhelm.linalg.stencil import FIVE_POINTS, NINE_POINTS, Offset, Stencil
from neuralhelm.support.memory import empty, require_memory

# Rows are assembled in blocks of about this many nodes, so that the temporaries stay in the cache.
_BLOCK_NODES = 2**14
_AXIS_OFFSETS = (((-1, 0), (1, 0)), ((0, -1), (0, 1)))


@dataclass(frozen=True, eq=False)
class Discretisation:
    """The equation on the grid, in torch and differentiable in the model.

    Every term is a sum of fluxes between nodes, so dividing each row by its density and multiplying it by the complex
    area of its cell gives a symmetric matrix, unless there is a Bloch phase.
    """

    model: Model
    frequency: float
    axes: Axes
    scheme: Scheme

    @property
    def grid_shape(self) -> tuple[int, int]:
        return self.axes[0].size, self.axes[1].size

    def require_planes(self, count: float, job: str) -> None:
        """Raise `MemoryError` unless `count` complex arrays of the grid's shape fit."""
        nz, nx = self.grid_shape
        require_memory(16.0 * count * nz * nx, f"{job} on a grid of {nz} x {nx} nodes, absorbing layers included,")

    def matrix(self) -> Stencil:
        """The scheme's A."""
        return self._assemble(self.scheme.matrix)

    def weights(self) -> Stencil:
        """The scheme's W, which sources and solutions both pass through."""
        return self._assemble(self.scheme.weights)

    def to_grid(self, values: torch.Tensor) -> torch.Tensor:
        """From the model's (k, nz, nx) to the grid, with zeros in the layers."""
        (top, bottom), (left, right) = ([end.margin for end in axis.ends] for axis in self.axes)
        return torch.nn.functional.pad(values, (left, right, top, bottom))

    def to_model(self, values: torch.Tensor) -> torch.Tensor:
        """From the grid to the model's (k, nz, nx), with zeros on free surfaces."""
        (top, bottom), (left, right) = ([-end.margin for end in axis.ends] for axis in self.axes)
        return torch.nn.functional.pad(values, (left, right, top, bottom))

    def _assemble(self, terms_at: Callable[[torch.Tensor], Terms]) -> Stencil:
        nz, nx = self.grid_shape
        offsets = FIVE_POINTS if terms_at(self.model.speed.new_zeros(())).cross is None else NINE_POINTS
        self.require_planes(len(offsets), "Assembling a stencil")
        coefficients = empty((len(offsets), nz, nx), torch.complex128)
        z_nodes, x_nodes = (axis.model_nodes() for axis in self.axes)
        z_damping, x_damping = (axis.damping() for axis in self.axes)
        z_couplings, x_couplings = (axis.couplings() for axis in self.axes)
        has_sponge = bool(z_damping.any() or x_damping.any())

        # The backward pass of each write costs as much as the whole array, so autograd gets a single block.
        height = nz if self.model.requires_grad else math.ceil(_BLOCK_NODES / nx)
        for start in range(0, nz, height):
            rows, with_ghosts = slice(start, start + height), slice(start, start + height + 2)
            nodes = z_nodes[with_ghosts], x_nodes
            k_squared = self._k_squared(nodes, z_damping[with_ghosts, None] + x_damping if has_sponge else None)
            density = None if self.model.density is None else _gather(self.model.density, nodes)
            terms = terms_at(k_squared)
            planes = flux_planes(terms, density, (z_couplings[:, rows, None], x_couplings))
            self._radiate(planes[0, 0], terms, k_squared, start)
            for offset in offsets:
                self._wrap(planes[offset], offset, start)
            if height == nz:
                return Stencil(offsets, torch.stack([planes[offset] for offset in offsets]))
            for index, offset in enumerate(offsets):
                coefficients[index, rows] = planes[offset]
        return Stencil(offsets, coefficients)

    def _wrap(self, plane: torch.Tensor, offset: Offset, first_row: int) -> None:
        """Multiply, in place, the couplings of a block that reach past an edge."""
        for dim, (axis, step) in enumerate(zip(self.axes, offset, strict=True)):
            line = (axis.size - 1 if step > 0 else 0) - (first_row if dim == 0 else 0)
            if step and 0 <= line < plane.shape[dim]:
                plane.select(dim, line).mul_(axis.wrap_factors[step > 0])

    def _k_squared(self, nodes: tuple[torch.Tensor, torch.Tensor], damping: torch.Tensor | None) -> torch.Tensor:
        """Real wherever nothing absorbs, which is several times quicker to work with."""
        lossless = (2 * math.pi * self.frequency / _gather(self.model.speed, nodes)).square()
        k_squared = lossless
        if self.model.quality is not None:
            loss = 0.5 / _gather(self.model.quality, nodes)
            k_squared = torch.complex(lossless * (1 - loss.square()), 2 * lossless * loss)
        return k_squared if damping is None else k_squared + 1j * (lossless * damping)

    def _radiate(self, diagonal: torch.Tensor, terms: Terms, k_squared: torch.Tensor, first_row: int) -> None:
        """Add the flux through Sommerfeld sides to a block's diagonal: that of a wave which leaves head-on."""
        for dim, axis in enumerate(self.axes):
            for node, end in zip((0, axis.size - 1), axis.ends, strict=True):
                line = node - (first_row if dim == 0 else 0)
                if end.kind == "sommerfeld" and 0 <= line < diagonal.shape[dim]:
                    step = self.scheme.phase_step(_shifted(k_squared).select(dim, line).sqrt() * axis.spacing)
                    flux = -1j * step.sin() * _shifted(terms.along[dim]).select(dim, line)
                    if terms.scale is not None:
                        flux = flux * _shifted(terms.scale).select(dim, line).square()
                    diagonal.select(dim, line).add_(flux / axis.cell_lengths()[node])


def unweighted(fields: torch.Tensor, weights: Stencil) -> torch.Tensor:
    """Undo the weights. On waves they are near the identity, so each step gains about a digit or more."""
    solution = fields
    for _ in range(4):
        solution = solution + weights.apply(solution, base=fields, sign=-1)
    return solution


def _gather(values: torch.Tensor, nodes: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    rows = values.index_select(0, nodes[0])
    return rows.gather(1, nodes[1].expand(len(rows), -1))


def _shifted(values: torch.Tensor, offset: Offset = (0, 0)) -> torch.Tensor:
    """Of a block with a ring of ghost nodes, the neighbour at `offset` of each inner node."""
    (dz, dx), (nz, nx) = offset, values.shape[:2]
    return values[1 + dz : nz - 1 + dz, 1 + dx : nx - 1 + dx]


def _cell_sums(values: torch.Tensor) -> torch.Tensor:
    pairs = values[:-1] + values[1:]
    return pairs[:, :-1] + pairs[:, 1:]


def flux_planes(
    terms: Terms, density: torch.Tensor | None, couplings: tuple[torch.Tensor, torch.Tensor]
) -> dict[Offset, torch.Tensor]:
    """The coefficients of a block of rows. `terms` and `density` have a ring of ghost nodes, and may have more axes."""
    planes: dict[Offset, torch.Tensor] = {}
    diagonal = _shifted(terms.identity).to(torch.complex128, copy=True)
    for along, axis_couplings, offsets in zip(terms.along, couplings, _AXIS_OFFSETS, strict=True):
        # (a S + S a) / 2 rather than a mean of a on each face: that keeps the fourth order where the speed varies.
        own, minus_half = _shifted(along).to(torch.complex128), along * -0.5
        for coupling, offset in zip(axis_couplings, offsets, strict=True):
            if density is not None:
                # The mean density on a face is exact for an interface midway between its nodes.
                coupling = coupling * (2 * _shifted(density) / (_shifted(density) + _shifted(density, offset)))
            planes[offset] = (_shifted(minus_half) + _shifted(minus_half, offset)) * coupling
            diagonal.addcmul_(own, coupling)

    if terms.cross is not None:
        cells = _cell_sums(terms.cross) / (4 if density is None else _cell_sums(density))
        nz, nx = diagonal.shape[:2]
        for below, right in itertools.product((0, 1), repeat=2):
            cell = cells[below : below + nz, right : right + nx]
            corner = (cell if density is None else cell * _shifted(density)) * couplings[0][below] * couplings[1][right]
            dz, dx = 2 * below - 1, 2 * right - 1
            planes[dz, dx] = corner
            planes[dz, 0] -= corner
            planes[0, dx] -= corner
            diagonal += corner
    planes[0, 0] = diagonal
    if terms.scale is not None:
        own = _shifted(terms.scale)
        for step, plane in planes.items():
            plane *= own * _shifted(terms.scale, step)
    return planes

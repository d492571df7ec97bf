"""The rows of a scheme's matrix or weights for one box of the grid."""

import math
from collections.abc import Callable

import numpy as np
import torch

from neuralhelm.discretisation.boundaries import Axes
from neuralhelm.discretisation.boxes import Box, Selection
from neuralhelm.discretisation.fluxes import flux_planes, row_and_column_factors, scaled, shifted
from neuralhelm.discretisation.model import Model
from neuralhelm.discretisation.schemes import Scheme, Terms

TermsAt = Callable[[torch.Tensor], Terms]


class Block:
    """A box of the grid, which may run past the end of a periodic axis as long as it meets no node twice.

    Its methods take the part of the model that lies in `model_region`.
    """

    def __init__(self, box: Box, axes: Axes, scheme: Scheme, frequency: float) -> None:
        self._axes, self._scheme, self._frequency = axes, scheme, frequency
        self.nodes = [np.arange(each.start, each.stop) % axis.size for each, axis in zip(box, axes, strict=True)]
        self._with_ghosts = [np.arange(each.start - 1, each.stop + 1) for each in box]
        self._of_model = Selection([axis.model_nodes(each) for axis, each in zip(axes, self._with_ghosts, strict=True)])
        self.model_region = self._of_model.region
        self._centre = (0,) * len(axes)

    def density(self, model: Model) -> torch.Tensor | None:
        return None if model.density is None else shifted(self._of_model.pick(model.density), self._centre)

    def planes(self, terms_at: TermsAt, model: Model, out: torch.Tensor | None = None) -> torch.Tensor:
        """The coefficients, (offset, *box). Autograd can follow them unless they are written to `out`."""
        k_squared, density = self._k_squared(model), self._density_with_ghosts(model)
        terms = terms_at(k_squared)
        couplings = [self._along(dim, axis.couplings[:, self.nodes[dim]]) for dim, axis in enumerate(self._axes)]
        planes = flux_planes(terms, density, couplings)
        planes[self._centre] = self._radiating(planes[self._centre], terms, k_squared, density)
        factors, offsets = row_and_column_factors(terms, density, len(self._axes)), self._scheme.offsets
        if out is None:
            parts = [scaled(planes[offset], offset, *factors).expand_as(planes[self._centre]) for offset in offsets]
            out = torch.stack(parts).to(torch.complex128)
        else:
            for offset, plane in zip(offsets, out, strict=True):
                scaled(planes[offset], offset, *factors, out=plane)
        self._wrap(out)
        return out

    def radiation(self, terms_at: TermsAt, model: Model) -> torch.Tensor:
        """The part of the diagonal that is due to Sommerfeld sides."""
        k_squared, density = self._k_squared(model), self._density_with_ghosts(model)
        terms = terms_at(k_squared)
        flux = self._radiating(torch.zeros_like(shifted(k_squared, self._centre)), terms, k_squared, density)
        return scaled(flux, self._centre, *row_and_column_factors(terms, density, len(self._axes)))

    def _density_with_ghosts(self, model: Model) -> torch.Tensor | None:
        return None if model.density is None else self._of_model.pick(model.density)

    def _along(self, dim: int, values: np.ndarray) -> torch.Tensor:
        """With the last axis of `values` as the grid's axis `dim`, and real if that loses nothing."""
        values = values if values.imag.any() else values.real
        sizes = [-1 if each == dim else 1 for each in range(len(self._axes))]
        return torch.from_numpy(np.ascontiguousarray(values).reshape(*values.shape[:-1], *sizes))

    def _k_squared(self, model: Model) -> torch.Tensor:
        """Real wherever nothing absorbs, which is several times quicker to work with."""
        k_squared = lossless = (2 * math.pi * self._frequency / self._of_model.pick(model.speed)).square()
        if model.quality is not None:
            loss = 0.5 / self._of_model.pick(model.quality)
            k_squared = torch.complex(lossless * (1 - loss.square()), 2 * lossless * loss)
        sponges = [
            self._along(dim, damping)
            for dim, axis in enumerate(self._axes)
            if axis.has_sponge and (damping := axis.damping(self._with_ghosts[dim])).any()
        ]
        return k_squared + 1j * (lossless * sum(sponges)) if sponges else k_squared

    def _lines(self, dim: int, node: int) -> list[int]:
        """Where the block holds that node of an axis: in one place or in none."""
        line = (node - int(self.nodes[dim][0])) % self._axes[dim].size
        return [line] if line < len(self.nodes[dim]) else []

    def _wrap(self, planes: torch.Tensor) -> None:
        """Multiply, in place, the couplings that reach past an edge."""
        for dim, (axis, steps) in enumerate(zip(self._axes, np.transpose(self._scheme.offsets), strict=True)):
            for step, node, factor in zip((-1, 1), (0, axis.size - 1), axis.wrap_factors, strict=True):
                for line in self._lines(dim, node):
                    planes.select(1 + dim, line).mul_(self._along(0, np.where(steps == step, factor, 1 + 0j)))

    def _radiating(
        self, diagonal: torch.Tensor, terms: Terms, k_squared: torch.Tensor, density: torch.Tensor | None
    ) -> torch.Tensor:
        """The diagonal with the flux through Sommerfeld sides: that of a wave which leaves head-on."""
        for dim, axis in enumerate(self._axes):
            for node, end in zip((0, axis.size - 1), axis.ends, strict=True):
                for line in self._lines(dim, node) if end.kind == "sommerfeld" else ():
                    k = shifted(k_squared, self._centre).select(dim, line).sqrt()
                    along = shifted(terms.products[dim,].expand_as(k_squared), self._centre).select(dim, line)
                    flux = -1j / complex(axis.cell_lengths[node]) * self._scheme.phase_step(k * axis.spacing).sin()
                    if density is not None:
                        along = along / shifted(density, self._centre).select(dim, line)
                    diagonal = diagonal.to(torch.complex128)
                    diagonal.select(dim, line).add_(flux * along)
        return diagonal

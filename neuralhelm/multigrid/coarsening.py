"""Everything about the cycle that follows from the matrix alone. Nothing here is learned."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch

from neuralhelm.linalg.balancing import Balanced
from neuralhelm.linalg.banded import Banded, mix_both
from neuralhelm.multigrid.axis import CoarseAxis
from neuralhelm.multigrid.dispersion import dispersion_correction
from neuralhelm.multigrid.layout import SWEEPS, Layout
from neuralhelm.multigrid.symbol import SiteSymbols, contract, evaluate, site_symbols

# Work on sites goes in bands of about this many, which stay in a CPU's cache and bound the memory on a GPU.
_SITES_PER_BAND, _SITES_PER_BAND_ON_GPU = 2**14, 2**20


def bands(sites: torch.Tensor) -> Iterator[slice]:
    """Ranges of rows that cover an array whose last two axes are sites."""
    rows = max(8, (_SITES_PER_BAND if sites.is_cpu else _SITES_PER_BAND_ON_GPU) // sites.shape[-1])
    return (slice(top, top + rows) for top in range(0, sites.shape[-2], rows))


class Assembler:
    """Turns nine numbers a site, as (3, 3, y sites, x sites), into the planes of a coarse nine-point stencil."""

    def __init__(self, along_y: Banded, along_x: Banded) -> None:
        self._along_y, self._along_x = along_y, along_x

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        blocks = values.transpose(1, 2).reshape(1, 3 * values.shape[2], -1)
        return _as_planes(mix_both(self._along_y, self._along_x, blocks)[0])


def _as_planes(diagonals: torch.Tensor) -> torch.Tensor:
    """From three by three blocks of diagonals to planes in the order of `NINE_POINTS`."""
    return diagonals.unflatten(1, (3, -1)).unflatten(0, (3, -1)).transpose(1, 2).flatten(0, 1)


@dataclass(frozen=True, eq=False)
class Coarsening:
    """The fixed parts of the cycle for one balanced complex64 matrix."""

    balanced: Balanced
    layout: Layout

    @property
    def _axes(self) -> tuple[CoarseAxis, CoarseAxis]:
        return self.layout.axes

    @cached_property
    def symbols(self) -> SiteSymbols:
        return site_symbols(self.balanced.stencil, self._axes, self.balanced.free)

    @cached_property
    def galerkin(self) -> torch.Tensor:
        """The planes of the coarse operator before any correction."""
        return _as_planes(contract(self.balanced.stencil, self._axes[0].galerkin, self._axes[1].galerkin))

    @cached_property
    def dispersion(self) -> torch.Tensor:
        """The correction of phase speed and amplitude, for `assemble_elements`."""
        symbols, (wy, wx) = self.symbols, self.symbols.widths
        elements = symbols.presence.new_zeros(3, 3, *symbols.presence.shape)
        for rows in bands(elements):
            terms = {power: term[rows] for power, term in symbols.terms.items()}
            elements[:2, :2, rows] = symbols.presence[rows] * dispersion_correction(terms, wy[rows], wx)
        return elements

    @cached_property
    def is_conjugated(self) -> bool:
        """Whether the matrix absorbs with the sign of exp(+i omega t)."""
        return bool(self.galerkin.imag.sum(dtype=torch.float64) > 0)

    @cached_property
    def assemble_elements(self) -> Assembler:
        return Assembler(*(Banded(axis.elements) for axis in self._axes))

    @cached_property
    def assemble_filter(self) -> Assembler:
        return Assembler(*(Banded(axis.filter_taps) for axis in self._axes))

    @cached_property
    def interpolation(self) -> tuple[Banded, Banded]:
        along_y, along_x = (
            Banded(axis.interpolation(turn)) for axis, turn in zip(self._axes, self.layout.turns, strict=True)
        )
        return along_y, along_x

    @cached_property
    def jacobi(self) -> torch.Tensor:
        """The reciprocal of the diagonal, and zero at held nodes."""
        inverse = self.balanced.stencil.inverse_diagonal()
        return inverse if self.balanced.free is None else inverse * self.balanced.free

    @cached_property
    def sweep_weights(self) -> torch.Tensor:
        """Chebyshev weights for the sweeps before and after, as (2 * sweeps, y sites, x sites).

        Their reciprocals are values of the local symbol, from the longest missing mode to the shortest. In a PML the
        symbol fans out into the complex plane, where that polynomial would grow, so there its roots draw back from
        zero and move into the fan.
        """
        terms, (wy, wx), count = self.symbols.terms, self.symbols.widths, 2 * self.layout.sweeps
        places = (1 + torch.cos(torch.pi * (torch.arange(count, device=wy.device).to(wy) + 0.5) / count)) / 2
        places = torch.cat([places[0::2], places[1::2].flip(0)])[:, None, None]
        ay, ax, mass = terms[1, 0], terms[0, 1], -terms[0, 0]
        stretched = (ax * ay.conj()).angle().abs().clamp(max=1)
        # Wide and nine-point stencils bend away from the five-point symbol at short waves, by about this factor.
        corners = torch.stack([evaluate(terms, sy, sx) + mass for sy, sx in ((4, 4), (4, 0), (0, 4))])
        bend = corners.abs().amax(0) / torch.stack([ay + ax, ay, ax]).abs().amax(0)
        coarsened, other = bend * torch.where(wy >= wx, ay, ax), bend * torch.where(wy >= wx, ax, ay)

        def root(share: torch.Tensor | float) -> torch.Tensor:
            return share * coarsened + (share + (0.7 - share) * stretched) * other - mass

        lowest = 1.6 / SWEEPS[self.layout.sweeps]
        first = root(lowest + (0.38 - lowest) * stretched) + mass.real.clamp(min=0)
        diagonal = sum(term * (math.comb(2 * i, i) * math.comb(2 * j, j)) for (i, j), term in terms.items())
        # The coarse grid is exact in the corners of a PML.
        diagonal = diagonal * (1 - 0.6 * stretched * (wy * wx == 1))
        return (diagonal / (first + (root(1.0) - first) * places)).nan_to_num_(0, 0, 0)

"""One axis of the coarse grid, and the sparse operators along it.

Coarse *lines* are fine lines that are kept; *cells* lie between them. Local quantities are evaluated at *sites*: once
in a wide cell, and at each line beside a one-node cell, because deep in a PML every line carries its own wave.

A tridiagonal matrix on the lines is held as a column of three diagonals (lower, main, upper), one after the other.
"""

from functools import cached_property, lru_cache, partial
from typing import TypeVar

import numpy as np
import scipy.sparse as sp
import torch
from scipy.special import j0, spherical_jn

Values = TypeVar("Values", np.ndarray, torch.Tensor)

TAPS = 6
# Transfers damp short waves by this share of what half-lumping does to the mass, which keeps amplitudes right.
AMPLITUDE_FILTER = 0.6


def lumping(width: Values) -> Values:
    """The multiple of a cell's second difference that half-lumped linear elements take off its mass."""
    return (1 - 1 / width**2) / 12


def symbol_series(width: Values) -> tuple[Values, Values, Values, Values]:
    """2 - 2 cos(width * t) as a polynomial in s = 2 - 2 cos(t), from s to s^4, for widths up to 4."""
    square = width * width
    second = -square * (square - 1) / 12
    third = -second * (square - 4) / 30
    return square, second, third, -third * (square - 9) / 56


def _sparse(shape: tuple[int, int], *entries: tuple[np.ndarray, np.ndarray, np.ndarray | float]) -> sp.csr_array:
    """The sum of (rows, columns, values) triples, each broadcast."""
    triples = [[part.ravel() for part in np.broadcast_arrays(*entry)] for entry in entries]
    rows, columns, values = (np.concatenate(parts) for parts in zip(*triples, strict=True))
    return sp.csr_array((values.astype(float), (rows, columns)), shape=shape)


def _settled(matrix: sp.csr_array) -> sp.csr_array:
    """In the form that SciPy never reorders in place, so that threads can share it."""
    matrix.sum_duplicates()
    return matrix


@lru_cache(maxsize=8)
def axis_with(lines: tuple[int, ...], ratio: int) -> "CoarseAxis":
    """Axes recur, within a square grid and from one medium to the next, and their operators are slow to build."""
    return CoarseAxis(np.array(lines), ratio)


class CoarseAxis:
    """The kept `lines` of an axis with cells up to `ratio` wide."""

    def __init__(self, lines: np.ndarray, ratio: int) -> None:
        self.lines, self.ratio = lines, ratio
        self._galerkin: dict[int, sp.csr_array] = {}
        self.size = int(lines[-1]) + 1
        # The last cell is the seam back to line 0. Only periodic matrices have entries across it.
        self._widths = np.diff(lines, append=self.size)
        self._cell_of_node = np.repeat(np.arange(len(lines)), self._widths)
        is_narrow = np.r_[True, self._widths == 1]
        is_site = np.stack([is_narrow[:-1] | is_narrow[1:], ~is_narrow[1:]], 1)
        self._line_of_site, kinds = np.nonzero(is_site)
        self._is_cell = kinds == 1
        self.site_widths = np.where(self._is_cell, self._widths[self._line_of_site], 1)
        self.site_starts = lines[self._line_of_site]
        self.site_of_node = (
            np.searchsorted(self.site_starts + 0.5 * self._is_cell, np.arange(self.size) + 0.5, "right") - 1
        )
        self.site_of_node[self.site_starts[~self._is_cell]] = np.flatnonzero(~self._is_cell)

    @cached_property
    def moments(self) -> list[sp.csr_array]:
        """The mean, slope and curvature over each site, as (sites, nodes) matrices."""
        steps, widths = np.arange(self._widths.max() + 1), self.site_widths[:, None]
        last = np.where(self._is_cell[:, None], widths, 0)
        mean = np.where((steps == 0) | (steps == last), 0.5, 1.0) * (steps <= last)
        mean /= mean.sum(1, keepdims=True)
        place = (2 * steps / widths - 1) * self._is_cell[:, None]
        curvature = place**2 - (mean * place**2).sum(1, keepdims=True)
        nodes = np.minimum(self.site_starts[:, None] + steps, self.size - 1)
        sites = np.arange(len(nodes))[:, None]
        shapes = mean, 2 * mean * place, 3 * mean * curvature
        return [_sparse((len(nodes), self.size), (sites, nodes, weights)) for weights in shapes]

    def _on_cells(self, left: float, lower: float, upper: float, right: float) -> sp.csr_array:
        """The tridiagonal matrix that each cell's element [[left, upper], [lower, right]] makes."""
        count = len(self.lines)
        cells = np.arange(count)
        ends = (cells + 1) % count
        entries = (count + cells, left), (ends, lower), (2 * count + cells, upper), (count + ends, right)
        return _sparse((3 * count, count), *((rows, cells, value) for rows, value in entries))

    @cached_property
    def _galerkin_parts(self) -> tuple[sp.csr_array, sp.csr_array, sp.csr_array]:
        """What a unit of mass at a node, and of stiffness or skew at the face after it, add to the coarse matrix."""
        count, nodes, cells = len(self.lines), np.arange(self.size), self._cell_of_node
        widths = self._widths[cells]
        fraction = (nodes - self.lines[cells]) / widths
        ends = (cells + 1) % count
        hats = _sparse((3 * count, self.size), (count + cells, nodes, 1 - fraction), (count + ends, nodes, fraction))
        share = lumping(widths) / 2
        bending = _sparse(
            (count, self.size),
            (cells, nodes, share - fraction * (1 - fraction)),
            (cells, (nodes + 1) % self.size, share),
        )
        stiffness, per_face = self._on_cells(1, -1, -1, 1), _sparse((count, self.size), (cells, nodes, 1 / widths))
        skew = self._on_cells(0, -0.5, 0.5, 0) @ per_face
        return _settled(hats + stiffness @ bending), _settled(stiffness @ per_face.power(2)), _settled(skew)

    def galerkin(self, offset: int) -> sp.csr_array:
        """What the fine entry (i, i + offset) adds to the coarse matrix, for each i.

        This is linear Galerkin with half the mass lumped, which is fourth-order accurate and holds at any boundary. An
        entry beyond the nearest neighbour is spread over the faces that it crosses, so the result stays tridiagonal.
        """
        if offset not in self._galerkin:
            self._galerkin[offset] = _settled(self._spread(offset))
        return self._galerkin[offset]

    def _spread(self, offset: int) -> sp.csr_array:
        mass, stiffness, skew = self._galerkin_parts
        if offset == 0:
            return mass
        nodes = np.arange(self.size)
        crossed = (nodes + np.arange(min(offset, 0), max(offset, 0))[:, None]) % self.size
        on_faces = (np.sign(offset) * skew - abs(offset) / 2 * stiffness) @ _sparse(
            (self.size,) * 2, (crossed, nodes, 1)
        )
        return on_faces + (mass + mass[:, (nodes + offset) % self.size]) / 2

    @cached_property
    def _cell_shares(self) -> tuple[sp.csr_array, sp.csr_array]:
        """How much of each cell each site stands for, and the same for each line."""
        count, sites, lines = len(self.lines), np.arange(len(self.site_widths)), self._line_of_site
        is_narrow, is_line = self._widths == 1, ~self._is_cell
        before, after = is_line * is_narrow[lines - 1] / 2, is_line * is_narrow[lines] / 2
        inside = lines < count - 1
        cells = (lines, sites, self._is_cell + after * inside), ((lines - 1) % count, sites, before * (lines > 0))
        nodes = (lines, sites, before + after + self._is_cell / 2), (lines + self._is_cell, sites, self._is_cell / 2)
        return _sparse((count, len(sites)), *cells), _sparse((count, len(sites)), *nodes)

    @cached_property
    def elements(self) -> sp.csr_array:
        """From each site's lumped mass, stiffness and tilt (three blocks of columns) to a tridiagonal matrix."""
        cells, lines = self._cell_shares
        nothing = sp.csr_array(lines.shape)
        tilt = self._on_cells(-0.5, 0, 0, 0.5) @ (cells * self._is_cell)
        return sp.hstack(
            [sp.vstack([nothing, lines, nothing]), self._on_cells(1, -1, -1, 1) @ cells, tilt], format="csr"
        )

    @cached_property
    def filter_taps(self) -> sp.csr_array:
        """From three taps at each site (three blocks of columns) to a tridiagonal matrix that stays on the grid."""
        lines, index = self._cell_shares[1], np.arange(len(self.lines))[:, None]
        return sp.block_diag([lines * (index > 0), lines, lines * (index < len(index) - 1)], format="csr")

    def interpolation(self, band: float, ndim: int = 2) -> sp.csr_array:
        """From lines to nodes: an amplitude filter, then the best taps for waves that turn by `band` a node."""
        count = len(self.lines)
        nodes = np.setdiff1d(np.arange(self.size), self.lines)
        near = self._cell_of_node[nodes, None] + np.arange(TAPS) - (TAPS // 2 - 1)
        # Cells repeat, so few neighbourhoods are distinct.
        distances, kind = np.unique(self.lines[near] - nodes[:, None], axis=0, return_inverse=True)
        gram = self._correlation(band, distances[:, :, None] - distances[:, None, :], ndim) + 1e-12 * np.eye(TAPS)
        taps = np.linalg.solve(gram, self._correlation(band, distances, ndim)[..., None])[..., 0]
        bare = _sparse(
            (self.size, count), (self.lines, np.arange(count), 1), (nodes[:, None], near, taps[kind.ravel()])
        )

        cells = np.arange(count - 1)
        widths = self._widths[cells]
        flux, volumes = AMPLITUDE_FILTER * lumping(widths) * widths, (self._widths + np.roll(self._widths, 1)) / 2
        sides = ((cells, cells + 1), (cells + 1, cells))
        exchange = [
            (own, end, sign * flux / volumes[own]) for own, other in sides for end, sign in ((own, -1), (other, 1))
        ]
        return bare @ _sparse((count, count), (np.arange(count), np.arange(count), 1), *exchange)

    def _correlation(self, band: float, distance: np.ndarray, ndim: int) -> np.ndarray:
        """Of waves from all directions. Long waves are amplified most, but all that the lines carry count a little."""
        widest = max(band, 2.1 / self.ratio)
        mean_wave = j0 if ndim == 2 else partial(spherical_jn, 0)
        return mean_wave(band * abs(distance)) + 0.1 * (band / widest) ** 4 * mean_wave(widest * abs(distance))

"""The paper's operator, -Laplacian - k^2 (1 - i gamma) on five points with a sponge, and reading a matrix as one."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from neuralhelm.discretisation.boundaries import SPONGE_WAVELENGTHS
from neuralhelm.linalg.balancing import Balanced
from neuralhelm.linalg.stencil import Stencil, cross_offsets
from neuralhelm.mgcfnn.configuration import LEAST_SHARE_OF_POINTS
from neuralhelm.support.memory import empty


def laplacian(shape: tuple[int, ...], dtype: torch.dtype = torch.complex128) -> Stencil:
    """Minus the five-point or seven-point Laplacian at unit spacing, with zero beyond the grid."""
    offsets = cross_offsets(len(shape))
    stencil = Stencil(offsets, empty((len(offsets), *shape), dtype).fill_(-1))
    stencil.diagonal.fill_(len(offsets) - 1)
    for offset, plane in zip(offsets, stencil.coefficients, strict=True):
        for axis in np.flatnonzero(offset).tolist():
            plane.select(axis, -1 if offset[axis] > 0 else 0).zero_()
    return stencil


def paper_stencil(
    slowness: np.ndarray, points_per_wavelength: float, damping: float = 0.0, sponge: float = SPONGE_WAVELENGTHS
) -> Stencil:
    """The operator times h^2. Waves at slowness 1 have `points_per_wavelength`; the `sponge` is counted in those."""
    ny, nx = slowness.shape
    width = sponge * points_per_wavelength
    y, x = ((1 - np.minimum(np.arange(n), np.arange(n)[::-1]) / width).clip(0) ** 2 for n in (ny, nx))
    stencil = laplacian((ny, nx))
    diagonal = stencil.diagonal.numpy()
    diagonal -= (2 * np.pi / points_per_wavelength * slowness) ** 2 * (1 - 1j * (damping + np.maximum(y[:, None], x)))
    return stencil


@dataclass(frozen=True, eq=False)
class PaperMedium:
    """A balanced matrix seen as the paper's operator.

    `squares` is (k h)^2 (1 - i gamma) at each node. `is_conjugated` says that the matrix has the other sign of i, and
    `is_five_point` that all else about it is the textbook Laplacian: on five points, or seven in a volume.
    """

    squares: torch.Tensor
    is_conjugated: bool
    is_five_point: bool

    @classmethod
    def of(cls, balanced: Balanced) -> "PaperMedium":
        stencil = balanced.stencil
        plain = laplacian(stencil.grid_shape, stencil.coefficients.dtype).to(stencil.coefficients.device)
        squares = plain.coefficients.sum(0) - stencil.coefficients.sum(0)
        expected = dict(zip(plain.offsets, plain.coefficients, strict=True))
        found = dict(zip(stencil.offsets, stencil.coefficients, strict=True))
        zero = squares.new_zeros(())
        gaps = (
            found.get(offset, zero) - expected.get(offset, zero)
            for offset in {*expected, *found} - {(0,) * stencil.ndim}
        )
        is_five_point = balanced.free is None and all(gap.abs().max() < 1e-3 for gap in gaps)
        is_conjugated = bool(squares.imag.sum() > 0)
        if not is_five_point and min(squares.shape) > 4:
            # Walls of other kinds hide in the outer rows' sums.
            for axis, size in enumerate(squares.shape):
                squares = squares.index_select(axis, torch.arange(size, device=squares.device).clip(2, size - 3))
        return cls(squares.conj_physical() if is_conjugated else squares, is_conjugated, is_five_point)

    @property
    def points_per_wavelength(self) -> float:
        return 2 * math.pi / math.sqrt(max(float(self.squares.real.max()), 1e-12))

    def departures(self, trained_points: float) -> list[str]:
        """The ways in which this lies outside the problems of a network trained at `trained_points` per wavelength."""
        if not self.is_five_point:
            return ["it is not the five-point Laplacian on square cells with a sponge and a constant density"]
        found, real = [], self.squares.real
        if not LEAST_SHARE_OF_POINTS <= self.points_per_wavelength / trained_points <= 2:
            found.append(f"it has {self.points_per_wavelength:.3g} points per wavelength, against {trained_points:g}")
        if real.min() < 0.15**2 * real.max():
            found.append("its speeds differ by a factor of more than 6")
        gamma = -self.squares.imag / real
        for depth, least in ((0, 0.4), (min(round(self.points_per_wavelength / 2), min(gamma.shape) // 2), 0.2)):
            sides = gamma[depth], gamma[-1 - depth], gamma[:, depth], gamma[:, -1 - depth]
            if not all(side.median() > least for side in sides):
                found.append("it does not have a sponge on every side, a wavelength wide or more")
                break
        if gamma.max() > 2.1 or gamma.min() > 0.1:
            found.append("it absorbs too strongly")
        return found

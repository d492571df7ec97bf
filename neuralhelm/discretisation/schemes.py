"""The finite-difference schemes, as coefficients that depend on the local wavenumber.

With S minus the second difference along an axis, whose symbol is 4 sin^2(theta / 2), a scheme is a matrix
``A = az Sz + ax Sx + b Sz Sx - k^2`` and weights ``W = 1 + wz Sz + wx Sx + w Sz Sx``. The field of a source f is
``W A^-1 W f``: A sets the speed of the waves and W their amplitude. Weighting both sides alike keeps reciprocity.

On waves, W is nearly one number, its gain g. The accurate scheme moves that into the matrix, as ``A / g^2`` and
``W / g``, so that a source or a solution that misses W has nearly the right amplitude too.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

_TAYLOR_TERMS = 6


class Terms(NamedTuple):
    """The coefficients of Sz and Sx, of the identity and of Sz Sx, at each node.

    `scale` multiplies both the node's row and its column.
    """

    along: tuple[torch.Tensor, torch.Tensor]
    identity: torch.Tensor
    cross: torch.Tensor | None = None
    scale: torch.Tensor | None = None


@dataclass(frozen=True)
class Scheme(ABC):
    """A scheme on a grid of a given (dz, dx). Its methods take k^2, real or complex, of any shape."""

    spacing: tuple[float, float]

    @property
    @abstractmethod
    def min_points_per_wavelength(self) -> int: ...

    @abstractmethod
    def matrix(self, k_squared: torch.Tensor) -> Terms:
        """The terms of A."""

    @abstractmethod
    def weights(self, k_squared: torch.Tensor) -> Terms:
        """The terms of W."""

    @abstractmethod
    def phase_step(self, kh: torch.Tensor) -> torch.Tensor:
        """The phase that a wave along an axis gains from one node to the next."""

    def phase_error(self, points_per_wavelength: float) -> float:
        """Degrees gained or lost over one wavelength in the worst direction, with the points on the coarser axis."""
        k = 2 * np.pi / (points_per_wavelength * max(self.spacing))
        terms = self.matrix(torch.from_numpy(np.array(k**2)))
        az, ax, b = (0 if term is None else term.item() for term in (*terms.along, terms.cross))
        angles = np.radians(np.arange(91))
        steps = k * self.spacing[0] * np.cos(angles), k * self.spacing[1] * np.sin(angles)
        ratio = np.ones_like(angles)
        for _ in range(30):  # Newton's method on the symbol, with the slope of the exact one.
            sz, sx = (_symbol(ratio * step) for step in steps)
            ratio -= ((az * sz + ax * sx + b * sz * sx) / k**2 - 1) / 2
        return float(360 * abs(ratio - 1).max())


class FivePoint(Scheme):
    """The second-order scheme of the textbooks."""

    min_points_per_wavelength = 6

    def matrix(self, k_squared: torch.Tensor) -> Terms:
        along_z, along_x = (torch.full_like(k_squared, h**-2) for h in self.spacing)
        return Terms((along_z, along_x), -k_squared)

    def weights(self, k_squared: torch.Tensor) -> Terms:
        zeros = torch.zeros_like(k_squared)
        return Terms((zeros, zeros), zeros + 1)

    def phase_step(self, kh: torch.Tensor) -> torch.Tensor:
        return 2 * torch.asin(kh / 2)


class FourthOrder(Scheme):
    """The compact nine-point scheme of fourth order, with its weights shared between source and solution."""

    min_points_per_wavelength = 4

    def matrix(self, k_squared: torch.Tensor) -> Terms:
        along_z, along_x = (h**-2 + k_squared / 12 for h in self.spacing)
        return Terms((along_z, along_x), -k_squared, torch.full_like(k_squared, -sum(h**-2 for h in self.spacing) / 12))

    def weights(self, k_squared: torch.Tensor) -> Terms:
        along = torch.full_like(k_squared, -1 / 24)
        return Terms((along, along), torch.ones_like(k_squared), torch.zeros_like(k_squared))

    def phase_step(self, kh: torch.Tensor) -> torch.Tensor:
        return 2 * torch.asin(kh / 2 / (1 + kh**2 / 12).sqrt())


class Accurate(Scheme):
    """Nine points, with the phase speed and the amplitude matched along both axes and at 45 degrees."""

    min_points_per_wavelength = 4

    def matrix(self, k_squared: torch.Tensor) -> Terms:
        dz, dx = self.spacing
        along = {h: _evaluate(_axis_coefficient, k_squared, h, unit=h**-2) for h in {dz, dx}}
        cross = _evaluate(_cross_term, k_squared, dz, dx, unit=max(dz, dx) ** -2)
        return Terms((along[dz], along[dx]), -k_squared, cross, _evaluate(_inverse_gain, k_squared, dz, dx))

    def weights(self, k_squared: torch.Tensor) -> Terms:
        dz, dx = self.spacing
        scale = _evaluate(_inverse_gain, k_squared, dz, dx)
        along = {h: scale * _evaluate(_axis_weight, k_squared, h) for h in {dz, dx}}
        # That of a square cell of equal area. The exact weight grows without bound as a cell flattens.
        cross = _evaluate(_cross_weight, k_squared, math.sqrt(dz * dx))
        return Terms((along[dz], along[dx]), scale, scale * cross)

    def phase_step(self, kh: torch.Tensor) -> torch.Tensor:
        return kh


SCHEMES: dict[str, type[Accurate | FivePoint]] = {"accurate": Accurate, "five-point": FivePoint}


def _symbol(theta: np.ndarray) -> np.ndarray:
    return 4 * np.sin(theta / 2) ** 2


def _axis_coefficient(kh: np.ndarray) -> np.ndarray:
    """az dz^2 or ax dx^2, such that A annihilates a wave along that axis."""
    return kh**2 / _symbol(kh)


def _cross_coefficient(k_dz: np.ndarray, k_dx: np.ndarray) -> np.ndarray:
    """b / k^2, such that A annihilates a wave at 45 degrees."""
    sz, sx = _symbol(k_dz / np.sqrt(2)), _symbol(k_dx / np.sqrt(2))
    return (1 - sz / _symbol(k_dz) - sx / _symbol(k_dx)) / (sz * sx)


def _cross_term(k_dz: np.ndarray, k_dx: np.ndarray) -> np.ndarray:
    """b times the square of the larger spacing."""
    return np.where(abs(k_dz) > abs(k_dx), k_dz, k_dx) ** 2 * _cross_coefficient(k_dz, k_dx)


def _axis_weight(kh: np.ndarray) -> np.ndarray:
    """wz or wx. A wave's amplitude is inverse to the slope of A's symbol, so W^2 is that slope over the exact 2 k."""
    slope = kh * np.sin(kh) / _symbol(kh)
    return (np.sqrt(slope) - 1) / _symbol(kh)


def _cross_weight(kh: np.ndarray) -> np.ndarray:
    """w for dz = dx, from the same condition at 45 degrees."""
    step = kh / np.sqrt(2)
    s = _symbol(step)
    slope = 2 * step * np.sin(step) * (1 / _symbol(kh) + _cross_coefficient(kh, kh) * s)
    return (np.sqrt(slope) - 1 - 2 * _axis_weight(kh) * s) / s**2


def _inverse_gain(k_dz: np.ndarray, k_dx: np.ndarray) -> np.ndarray:
    """1 / g, where g is what W multiplies a wave by, averaged over the two axes and the two diagonals."""
    wz, wx, w = _axis_weight(k_dz), _axis_weight(k_dx), _cross_weight(np.sqrt(k_dz * k_dx))
    sz, sx = _symbol(k_dz / np.sqrt(2)), _symbol(k_dx / np.sqrt(2))
    return 1 / (1 + (wz * _symbol(k_dz) + wx * _symbol(k_dx)) / 4 + (wz * sz + wx * sx + w * sz * sx) / 2)


def _evaluate(
    function: Callable[..., np.ndarray], k_squared: torch.Tensor, *spacings: float, unit: float = 1
) -> torch.Tensor:
    """``unit * function(k h, ...)`` for each h of `spacings` and an even function, through its Taylor series.

    The closed forms are 0 / 0 on a fine grid and slow for a complex k. Their series is neither.
    """
    largest = max(spacings)
    series = unit * _series(function, *(h / largest for h in spacings))
    kh_squared, (value, *lower) = k_squared * largest**2, torch.from_numpy(series).to(k_squared.device)
    for coefficient in lower:
        value = torch.addcmul(coefficient, value, kh_squared)
    return value


@functools.lru_cache(maxsize=64)
def _series(function: Callable[..., np.ndarray], *shares: float) -> np.ndarray:
    """The coefficients in (k h)^2, highest first: the Fourier transform of the values on the unit circle."""
    circle = np.exp(1j * np.pi * np.arange(16) / 16)
    return np.fft.fft(function(*(share * circle for share in shares)), norm="forward").real[_TAYLOR_TERMS - 1 :: -1]

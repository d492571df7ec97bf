"""The finite-difference schemes, as coefficients that depend on the local wavenumber.

With S minus the second difference along an axis, whose symbol is 4 sin^2(theta / 2), a scheme is a matrix A and weights
W. Each has a term for every set of axes: in 2-D, ``A = az Sz + ax Sx + b Sz Sx - k^2`` and
``W = 1 + wz Sz + wx Sx + w Sz Sx``. The field of a source f is ``W A^-1 W f``: A sets the speed of the waves and W
their amplitude. Weighting both sides alike keeps reciprocity.

On waves, W is nearly one number, its gain g. The accurate scheme moves that into the matrix, as ``A / g^2`` and
``W / g``, so that a source or a solution that misses W has nearly the right amplitude too.
"""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from neuralhelm.linalg.stencil import Offset, compact_offsets, cross_offsets
from neuralhelm.support.inputs import require_choice

_TAYLOR_TERMS = 6
# In a cell that is this many times longer than its other two sides, the term of all three axes outgrows the rest. It
# is held there, as it corrects little and its rounding errors would drown them.
_LONGEST_CELL = 10
# Values of k h whose squares go once around the unit circle.
_CIRCLE = np.exp(1j * np.pi * np.arange(16) / 16)

Dims = tuple[int, ...]
Series = tuple[float, ...]


class Terms(NamedTuple):
    """At each node, the coefficient of the product of S over each set of axes. That of no axes is the identity's.

    One that is the same at every node may be a single number. `scale` multiplies both the node's row and its column.
    """

    products: dict[Dims, torch.Tensor]
    scale: torch.Tensor | None = None


@dataclass(frozen=True)
class Scheme(ABC):
    """A scheme on a grid with this spacing along each axis. Its methods take k^2, real or complex, of any shape."""

    spacing: tuple[float, ...]

    @property
    @abstractmethod
    def min_points_per_wavelength(self) -> int: ...

    @property
    def offsets(self) -> tuple[Offset, ...]:
        """The neighbours that A and W couple."""
        return compact_offsets(len(self.spacing))

    @abstractmethod
    def matrix(self, k_squared: torch.Tensor) -> Terms:
        """The terms of A."""

    @abstractmethod
    def weights(self, k_squared: torch.Tensor) -> Terms:
        """The terms of W."""

    @abstractmethod
    def phase_step(self, kh: torch.Tensor) -> torch.Tensor:
        """The phase that a wave along an axis gains from one node to the next."""

    def as_series(self, terms_at: Callable[[torch.Tensor], Terms]) -> tuple[dict[Dims, Series], Series]:
        """The terms of `matrix` or `weights`, and their scale, as polynomials in (k h)^2 for the largest spacing."""
        products, scale = terms_at(torch.from_numpy(_CIRCLE / max(self.spacing)).square())

        def series(values: torch.Tensor | None) -> Series:
            # A term is at most a product of two series. The powers that it lacks come out as rounding errors.
            found = _taylor(np.ones(len(_CIRCLE)) * (1 if values is None else values.numpy()), 2 * _TAYLOR_TERMS - 1)
            return tuple(np.where(abs(found) > 3e-16 * abs(found).max(), found, 0).tolist())

        return {dims: series(values) for dims, values in products.items()}, series(scale)

    def phase_error(self, points_per_wavelength: float) -> float:
        """Degrees gained or lost over one wavelength in the worst direction, with the points on the coarsest axis."""
        k = 2 * np.pi / (points_per_wavelength * max(self.spacing))
        products = self.matrix(torch.from_numpy(np.array(k**2))).products
        steps = k * np.array(self.spacing)[:, None] * _directions(len(self.spacing))
        ratio = np.ones(steps.shape[1])
        for _ in range(30):  # Newton's method on the symbol, with the slope of the exact one.
            s = _symbol(ratio * steps)
            ratio -= sum(term.item() * s[list(dims)].prod(0) for dims, term in products.items()) / (2 * k**2)
        return float(360 * abs(ratio - 1).max())


class SecondOrder(Scheme):
    """The scheme of the textbooks, on five points or seven."""

    min_points_per_wavelength = 6

    @property
    def offsets(self) -> tuple[Offset, ...]:
        return cross_offsets(len(self.spacing))

    def matrix(self, k_squared: torch.Tensor) -> Terms:
        along: dict[Dims, torch.Tensor] = {
            (dim,): k_squared.real.new_tensor(h**-2) for dim, h in enumerate(self.spacing)
        }
        return Terms({(): -k_squared, **along})

    def weights(self, k_squared: torch.Tensor) -> Terms:
        zero = k_squared.real.new_zeros(())
        return Terms({(): torch.ones_like(k_squared.real), **{(dim,): zero for dim in range(len(self.spacing))}})

    def phase_step(self, kh: torch.Tensor) -> torch.Tensor:
        return 2 * torch.asin(kh / 2)


class FourthOrder(Scheme):
    """The compact nine-point scheme of fourth order in 2-D, with its weights shared between source and solution."""

    min_points_per_wavelength = 4

    def matrix(self, k_squared: torch.Tensor) -> Terms:
        along_z, along_x = (h**-2 + k_squared / 12 for h in self.spacing)
        cross = torch.full_like(k_squared, -sum(h**-2 for h in self.spacing) / 12)
        return Terms({(): -k_squared, (0,): along_z, (1,): along_x, (0, 1): cross})

    def weights(self, k_squared: torch.Tensor) -> Terms:
        along = torch.full_like(k_squared, -1 / 24)
        return Terms({(): torch.ones_like(k_squared), (0,): along, (1,): along, (0, 1): torch.zeros_like(k_squared)})

    def phase_step(self, kh: torch.Tensor) -> torch.Tensor:
        return 2 * torch.asin(kh / 2 / (1 + kh**2 / 12).sqrt())


class Accurate(Scheme):
    """Nine points or 27, with the phase speed and the amplitude matched along every axis and diagonal."""

    min_points_per_wavelength = 4

    def matrix(self, k_squared: torch.Tensor) -> Terms:
        def term(sides: tuple[float, ...]) -> torch.Tensor:
            share = min(1, _LONGEST_CELL * sides[1] / sides[2]) ** 2 if len(sides) == 3 else 1
            return _evaluate(_term, k_squared, *sides, unit=share * sides[-1] ** -2)

        return Terms({(): -k_squared, **self._for_each_set(term)}, _evaluate(_inverse_gain, k_squared, *self.spacing))

    def weights(self, k_squared: torch.Tensor) -> Terms:
        scale = _evaluate(_inverse_gain, k_squared, *self.spacing)

        def term(sides: tuple[float, ...]) -> torch.Tensor:
            # A series in the longest side of a flat cell would be lost in rounding.
            return scale * _evaluate(_weight, k_squared, *[math.prod(sides) ** (1 / len(sides))] * len(sides))

        return Terms({(): scale, **self._for_each_set(term)})

    def phase_step(self, kh: torch.Tensor) -> torch.Tensor:
        return kh

    def _for_each_set(self, term: Callable[[tuple[float, ...]], torch.Tensor]) -> dict[Dims, torch.Tensor]:
        """`term` takes the spacings of a set in ascending order. Sets with the same spacings share its result."""
        sides = {dims: tuple(sorted(self.spacing[dim] for dim in dims)) for dims in _sets_of_axes(len(self.spacing))}
        terms = {each: term(each) for each in set(sides.values())}
        return {dims: terms[each] for dims, each in sides.items()}


SCHEMES: dict[str, type[Accurate | SecondOrder]] = {
    "accurate": Accurate,
    "five-point": SecondOrder,
    "seven-point": SecondOrder,
}


def read_scheme(name: str, spacing: tuple[float, ...]) -> Scheme:
    """The scheme that the user names, for a grid with one `spacing` for each axis."""
    ndim = len(spacing)
    own, other = ("five-point", "seven-point") if ndim == 2 else ("seven-point", "five-point")
    if isinstance(name, str) and name == other:
        raise ValueError(
            f"scheme {other!r} is for {5 - ndim}-D models, but speed is {ndim}-D. Its second-order scheme is {own!r}."
        )
    require_choice(name, "scheme", ("accurate", own))
    return SCHEMES[name](spacing)


def _sets_of_axes(ndim: int) -> list[Dims]:
    """All but the empty one, with the whole set last."""
    return [dims for count in range(1, ndim + 1) for dims in itertools.combinations(range(ndim), count)]


def _directions(ndim: int) -> np.ndarray:
    """Unit vectors with no negative component, a degree apart or less: (axis, direction)."""
    angles, directions = np.radians(np.arange(91))[:, None], np.ones((1, 1))
    for _ in range(ndim - 1):
        rows = np.cos(angles) * np.ones(directions.shape[1]), *(np.sin(angles) * each for each in directions)
        directions = np.reshape(rows, (len(rows), -1))
    return directions


def _symbol(theta: np.ndarray) -> np.ndarray:
    return 4 * np.sin(theta / 2) ** 2


def _on_diagonal(coefficient: Callable[..., np.ndarray], kh: tuple[np.ndarray, ...], sets: list[Dims]) -> np.ndarray:
    """The sum of the terms of these `sets`, for a wave at equal angles to all the axes of `kh`."""
    s = [_symbol(each / math.sqrt(len(kh))) for each in kh]
    terms = (coefficient(*(kh[dim] for dim in dims)) * math.prod(s[dim] for dim in dims) for dims in sets)
    return sum(terms, np.zeros_like(kh[0]))


def _completing(total: np.ndarray | float, coefficient: Callable[..., np.ndarray], *kh: np.ndarray) -> np.ndarray:
    """The coefficient of the product over all these axes that brings the terms to `total` on their diagonal."""
    *smaller, whole = _sets_of_axes(len(kh))
    return (total - _on_diagonal(coefficient, kh, smaller)) / _on_diagonal(lambda *_: np.ones(()), kh, [whole])


def _coefficient(*kh: np.ndarray) -> np.ndarray:
    """A's coefficient for these axes over k^2, such that A annihilates a wave along their diagonal."""
    return _completing(1, _coefficient, *kh)


def _term(*kh: np.ndarray) -> np.ndarray:
    """A's coefficient times the square of the last spacing, which is the largest."""
    return kh[-1] ** 2 * _coefficient(*kh)


def _weight(*kh: np.ndarray) -> np.ndarray:
    """W's coefficient for these axes, from the amplitude of a wave along their diagonal.

    That is inverse to the slope of A's symbol, so W^2 is that slope over the exact 2 k. The weight is that of a square
    or a cube of equal size, since the exact one grows without bound as a cell flattens.
    """
    cube = (_geometric_mean(kh),) * len(kh)
    step = cube[0] / math.sqrt(len(kh))
    counted = _on_diagonal(lambda *sides: len(sides) * _coefficient(*sides), cube, _sets_of_axes(len(kh)))
    return _completing(np.sqrt(counted * step * np.sin(step) / _symbol(step)) - 1, _weight, *cube)


def _geometric_mean(kh: tuple[np.ndarray, ...]) -> np.ndarray:
    """Of positive multiples of one complex number."""
    return kh[0] * math.prod(abs(each / kh[0]) for each in kh) ** (1 / len(kh))


def _inverse_gain(*kh: np.ndarray) -> np.ndarray:
    """1 / g, where g is what W multiplies a wave by, averaged over the directions to all of a node's neighbours."""
    gain = np.ones_like(kh[0])
    for dims in _sets_of_axes(len(kh)):
        share = 2 ** len(dims) / (3 ** len(kh) - 1)
        gain += share * _on_diagonal(_weight, tuple(kh[dim] for dim in dims), _sets_of_axes(len(dims)))
    return 1 / gain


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
    return _taylor(function(*(share * _CIRCLE for share in shares)), _TAYLOR_TERMS)


def _taylor(values: np.ndarray, count: int) -> np.ndarray:
    """The coefficients in (k h)^2, highest first: the Fourier transform of the values on `_CIRCLE`."""
    return np.fft.fft(values, norm="forward").real[count - 1 :: -1]

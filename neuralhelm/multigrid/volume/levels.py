"""The grids on which layered solves work: the matrix's own, or a coarse one."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch

from neuralhelm.linalg.contraction import Weights
from neuralhelm.linalg.modes import Modes
from neuralhelm.linalg.separable import PlaneModes
from neuralhelm.multigrid.axis import CoarseAxis, axis_with, lumping
from neuralhelm.multigrid.layout import STRAIGHT_JUMP, graded_lines, kept_lines, ratios_that_carry
from neuralhelm.multigrid.volume.medium import Medium
from neuralhelm.multigrid.volume.profiles import Profile
from neuralhelm.support.threads import side_by_side

# A PML's modes are nearly dependent, too nearly for single precision. Disturbing its masses this much parts them.
_JITTER = 0.005
# The share of the largest turn at which a layered solve's waves keep their speed on the coarse grid.
_MATCHED_TURN = 0.9


@dataclass(frozen=True, eq=False)
class LevelAxis(ABC):
    profile: Profile

    @property
    @abstractmethod
    def lines(self) -> np.ndarray:
        """The nodes of the matrix's own grid that this level has."""

    @abstractmethod
    def on_lines(self, diagonals: np.ndarray) -> np.ndarray:
        """Tridiagonal matrices, as (..., lower main and upper diagonal, node), as they are on this level."""

    @cached_property
    def reaches(self) -> np.ndarray:
        """The wider of each line's two cells."""
        widths = np.pad(np.diff(self.lines), 1, "edge")
        return np.maximum(widths[:-1], widths[1:])

    @property
    def core(self) -> range:
        """The lines between the absorbing layers, and at least one."""
        first, stop = np.searchsorted(self.lines, [self.profile.core.start, self.profile.core.stop]).tolist()
        return range(min(first, stop - 1), stop)

    @cached_property
    def mass(self) -> np.ndarray:
        return self.on_lines(np.outer([0, 1, 0], self.profile.masses))

    def modes(self) -> Modes:
        mass, is_mirrored = self.mass.copy(), self.profile.is_mirrored
        noise = np.random.default_rng(0).standard_normal(len(self.lines))
        noise = (noise + noise[::-1]) / math.sqrt(2) if is_mirrored else noise
        mass[1] *= 1 + _JITTER * noise * self.profile.is_stretched[self.lines]
        return Modes.of(_dense(self.on_lines(self.profile.stiffness)), _dense(mass), is_folded=is_mirrored)


def _dense(diagonals: np.ndarray) -> np.ndarray:
    """The first and the last entry reach around."""
    lower, main, upper = map(np.diag, diagonals)
    return np.roll(lower, -1, 1) + main + np.roll(upper, 1, 1)


class FineAxis(LevelAxis):
    @property
    def lines(self) -> np.ndarray:
        return np.arange(len(self.profile.masses))

    def on_lines(self, diagonals: np.ndarray) -> np.ndarray:
        return diagonals


@dataclass(frozen=True, eq=False)
class ScaledAxis(LevelAxis):
    """A coarse axis, on which a wave turns by up to `turn` from one fine node to the next.

    A balanced matrix's rows grow with the stretch of a PML, and would make up all of a residual. So each line's row and
    column are scaled until a norm on this level is like the norm of the user's equation.
    """

    coarse: CoarseAxis
    turn: float

    @classmethod
    def for_waves(cls, profile: Profile, turn: float, reach: int, widest: int) -> "ScaledAxis":
        """The coarsest that carries them. It keeps every line of a PML, and those around walls and flat jumps."""
        ratio = max(ratios_that_carry(turn, widest))
        is_jump = abs(np.diff(np.log(abs(profile.masses)))) > math.log(STRAIGHT_JUMP)
        keep = kept_lines(profile.is_stretched, is_jump, profile.solved, reach)
        lines = _mirrored_lines(keep, ratio) if profile.is_mirrored else graded_lines(keep, ratio)
        return cls(profile, axis_with(tuple(lines.tolist()), ratio), turn)

    @property
    def lines(self) -> np.ndarray:
        return self.coarse.lines

    @cached_property
    def interpolation(self) -> sp.csr_array:
        return sp.csr_array(self.coarse.interpolation(self.turn, ndim=3) * self._scales)

    def galerkin(self, step: int) -> Weights:
        return self._scaled(Weights.of(self.coarse.galerkin(step)))

    def elements(self, power: int) -> Weights:
        """From each site's lumped mass, or for power 1 its stiffness, to a tridiagonal matrix."""
        rows, columns, values = Weights.of(self.coarse.elements)
        powers, sites = np.divmod(columns, len(self.coarse.site_widths))
        return self._scaled(Weights(rows, sites, values * (powers == power)))

    def on_lines(self, diagonals: np.ndarray) -> np.ndarray:
        """By Galerkin's rule, with so much of the mass lumped that one short wave keeps its speed."""
        stack = diagonals.reshape(-1, *diagonals.shape[-2:])
        lower, main, upper = (self.coarse.galerkin(step) @ stack[:, 1 + step].T for step in (-1, 0, 1))
        result = (lower + main + upper).T.reshape(len(stack), 3, -1)
        widths, turn = np.diff(self.lines, append=self.coarse.size), _MATCHED_TURN * self.turn
        coarse, fine = 4 * np.sin(widths * turn / 2) ** 2, 4 * math.sin(turn / 2) ** 2
        more = np.where(widths > 1, 1 / coarse - 1 / (widths**2 * fine) - lumping(widths), 0)
        after = more * np.add.reduceat(stack.sum(1), self.lines, axis=1)
        before = np.roll(after, 1, axis=1)
        result += np.stack([before, -before - after, after], 1)
        return (result * self._entry_scales.reshape(3, -1)).reshape(*diagonals.shape[:-1], -1)

    @cached_property
    def _scales(self) -> np.ndarray:
        lumped, metric = self.coarse.galerkin(0), abs(self.profile.metric)
        cells, lengths = ((lumped @ each).reshape(3, -1).sum(0) for each in (np.ones(len(metric)), metric**-0.5))
        return np.sqrt(cells) / lengths

    @cached_property
    def _entry_scales(self) -> np.ndarray:
        return np.concatenate([self._scales * np.roll(self._scales, -step) for step in (-1, 0, 1)])

    def _scaled(self, matrix: Weights) -> Weights:
        return matrix._replace(values=matrix.values * self._entry_scales[matrix.rows])


def _mirrored_lines(keep: np.ndarray, ratio: int) -> np.ndarray:
    """Lines that are their own mirror image, so that the coarse modes split into even and odd ones too."""
    size = len(keep)
    half = graded_lines(keep | keep[::-1], ratio)
    half = half[2 * half <= size - 1]
    if size - 1 - 2 * half[-1] > ratio:
        half = np.r_[half, (size - 1) // 2]
    return np.union1d(half, size - 1 - half)


@dataclass(frozen=True, eq=False)
class Level:
    """A grid whose planes lie across the given `axis`, for fields on `device`."""

    axes: tuple[LevelAxis, ...]
    axis: int
    device: torch.device

    @property
    def ordered_axes(self) -> list[LevelAxis]:
        """The layered axis, and then the other two."""
        return [self.axes[dim] for dim in sorted(range(3), key=lambda dim: dim != self.axis)]

    @cached_property
    def modes(self) -> PlaneModes:
        along_y, along_x = side_by_side(lambda axis: axis.modes(), self.ordered_axes[1:])
        return PlaneModes(self.axis, along_y, along_x, self.device)

    def planes_first(self, medium: Medium) -> Medium:
        return medium.arranged(lambda values: np.moveaxis(values, self.axis, 0))


def complex_tensor(values: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.complex64)).to(device)

"""Choosing the coarse grid and the number of sweeps from the matrix."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import scipy.ndimage
import scipy.sparse as sp
import torch

from neuralhelm.linalg.balancing import Balanced
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.multigrid.axis import TAPS, CoarseAxis, axis_with
from neuralhelm.multigrid.symbol import averaged_terms

# The most that a wave may turn across a cell of each width: about three coarse points a wavelength. Ratio 2 goes a
# little further, to six fine points on the five-point scheme, because the next step down is the exact solver.
_MAX_TURN = {1: math.inf, 2: 2.22, 3: 2.1, 4: 2.1}
# Sweeps before and after the coarse solve, and the spread of the symbol over the missing modes that they can handle.
# A PML gets one more.
SWEEPS = {3: 9.0, 4: 17.0, 5: 27.0, 6: 27.0}
# The coarse grid's phase error adds up along a wave's path. Beyond this many wavelengths, or fewer in a duct or a
# waveguide, where the same few modes run the whole length, a wave may turn less across a cell.
_LONG_PATH, _LONG_GUIDE, _GUIDE_ASPECT, _MAX_TURN_IF_LONG = 250, 100, 8, 1.6
_BLOCK = 3
_SAMPLED_LINES = 33
# A stretch that turns one stiffness against another by this angle marks a PML.
PML_PHASE = 0.15
STRAIGHT_JUMP = 2.2
_MAX_JUMP = 3.5
# A medium that is random from node to node traps waves. These are the typical second differences of (k h)^2, and of
# the logarithm of the stiffness, from which a grid of this many nodes holds enough such modes to stall the cycle.
_ROUGH_MASS, _ROUGH_STIFFNESS, _ROUGH_NODES = 0.06, 0.12, 300 * 300


@dataclass(frozen=True)
class Layout:
    """The coarse grid, the sweeps, and what the choice was based on.

    `turns` are the most that a wave turns from node to node along each axis. `jump` is the largest ratio of
    neighbouring coefficients that the coarse lines do not follow.
    """

    axes: tuple[CoarseAxis, CoarseAxis]
    sweeps: int
    turns: tuple[float, float]
    jump: float
    is_rough: bool

    @property
    def points_per_wavelength(self) -> float:
        return 2 * math.pi / max(self.turns)

    @property
    def coarse_shape(self) -> tuple[int, int]:
        return len(self.axes[0].lines), len(self.axes[1].lines)

    @property
    def summary(self) -> str:
        ny, nx = self.coarse_shape
        return f"{waves_in_words(self.points_per_wavelength)}, a coarse grid of {ny} x {nx}"

    @property
    def objection(self) -> str | None:
        """Why an exact solver would do better, if it would."""
        ratio_y, ratio_x = (axis.ratio for axis in self.axes)
        if ratio_y * ratio_x < 3 and self.points_per_wavelength < 6:
            return f"the slowest wave has only {self.points_per_wavelength:.1f} points per wavelength"
        if self.jump > _MAX_JUMP:
            return f"coefficients jump by a factor of {self.jump:.3g}"
        if self.is_rough:
            return "the medium is random from node to node"
        if math.prod(self.coarse_shape) > 0.5 * self.axes[0].size * self.axes[1].size:
            return "layers, walls and jumps leave little of the grid to coarsen"
        return None


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def choose_layout(balanced: Balanced) -> Layout:
    stencil = balanced.stencil
    kept, has_pml = zip(*(_lines_to_keep(balanced, axis) for axis in (0, 1)), strict=True)
    averages = [_block_means(size) for size in stencil.grid_shape]
    blocks = averaged_terms(stencil, [[(0, mean), (1, mean)] for mean in averages])
    mass, stiffness = -blocks[0, 0], torch.stack([blocks[1, 0], blocks[0, 1]])
    coarsened = [mean @ keep == 0 for mean, keep in zip(averages, kept, strict=True)]
    held = np.zeros(mass.shape, bool)
    if balanced.free is not None:
        held = averages[0] @ ~balanced.free.numpy(force=True) @ averages[1].T > 0
        held = scipy.ndimage.binary_dilation(held)

    # The largest of the 3 x 3 means: a quantile misses slow patches, and single nodes mislead at density jumps.
    counted = np.zeros((2, *held.shape), bool)
    counted[0, coarsened[0], 1:-1] = counted[1, 1:-1, coarsened[1]] = True
    squares = (mass / stiffness).real.nan_to_num(0, 0) * torch.from_numpy(counted & ~held).to(mass.device)
    turns = [turn_of(square) for square in squares.amax((1, 2)).tolist()]

    plain, sizes = np.outer(*coarsened) & ~held, stiffness.abs()
    # Smooth transfers follow the edge of an obstacle only over short cells.
    widest = 2 if (held & np.outer(*coarsened)).any() else 4
    length, breadth = sorted(stencil.grid_shape, reverse=True)
    if length * max(turns) / (2 * math.pi) > (_LONG_GUIDE if length > _GUIDE_ASPECT * breadth else _LONG_PATH):
        widest = min(widest, max(2, int(_MAX_TURN_IF_LONG / max(turns))))
    ratios, sweeps = _choose_ratios(turns, widest, _sample(sizes, plain), list(has_pml))
    y, x = (
        axis_with(tuple(graded_lines(keep, ratio).tolist()), ratio) for keep, ratio in zip(kept, ratios, strict=True)
    )
    return Layout((y, x), sweeps, (turns[0], turns[1]), _largest_jump(sizes.sum(0), plain), _is_rough(stencil))


def turn_of(square: float) -> float:
    """How far a wave turns from node to node, for this (k h)^2."""
    return math.acos(1 - min(max(square, 1e-6), 4) / 2)


def waves_in_words(points_per_wavelength: float) -> str:
    return "no short waves" if points_per_wavelength > 2000 else f"{points_per_wavelength:.1f} points per wavelength"


def ratios_that_carry(turn: float, widest: int) -> list[int]:
    return [ratio for ratio, most in _MAX_TURN.items() if ratio <= widest and ratio * turn <= most]


def kept_lines(is_stretched: np.ndarray, is_jump: np.ndarray, inside: range, reach: int) -> np.ndarray:
    """Those of a PML, and those around jumps and around the walls at either end of `inside`. Jumps are on faces."""
    keep, edge = is_stretched.copy(), max(1, reach - 1)
    keep[1:] |= is_jump
    keep[:-1] |= is_jump
    keep[: inside.start + edge] = keep[max(0, inside.stop - edge) :] = True
    return scipy.ndimage.binary_dilation(keep, iterations=TAPS // 2 - 1)


def _block_means(size: int) -> sp.csr_array:
    blocks = np.arange(size) // _BLOCK
    return sp.csr_array((1 / np.bincount(blocks)[blocks], (blocks, np.arange(size))))


def _sample(values: torch.Tensor, where: np.ndarray) -> np.ndarray:
    step = max(1, math.isqrt(where.size) // 50)
    return values[:, ::step, ::step].numpy(force=True)[:, where[::step, ::step]]


def _lines_to_keep(balanced: Balanced, axis: int) -> tuple[np.ndarray, bool]:
    """Every line of a PML and those around walls and straight jumps; and whether there is a PML."""
    stencil = balanced.stencil
    size, breadth = stencil.grid_shape[axis], stencil.grid_shape[1 - axis]
    picks = torch.linspace(0, breadth - 1, _SAMPLED_LINES + 2, device=stencil.coefficients.device)[1:-1].round().long()
    planes = stencil.coefficients.index_select(2 - axis, picks).movedim(1 + axis, 2).numpy(force=True)
    squared_offsets = stencil.offset_array.T[[axis, 1 - axis]] ** 2
    along, across = np.einsum("ak,kij->aij", squared_offsets, planes)

    def on_most_lines(condition: np.ndarray, share: float = 0.5) -> np.ndarray:
        return condition.mean(0) > share

    # A stretch turns the phase of one stiffness against the other; a graded grid changes only their sizes.
    contrast = np.where(across != 0, along / across, np.nan)
    middle = np.isfinite(contrast).astype(float) / (1 + abs(np.arange(size) - size // 2))
    turned = abs(np.angle(contrast / contrast[np.arange(len(contrast)), middle.argmax(1), None])) > PML_PHASE
    is_stretched = on_most_lines(turned, 0.25)
    sizes = abs(across)
    steps = np.maximum(sizes[:, 1:] / sizes[:, :-1], sizes[:, :-1] / sizes[:, 1:]) > STRAIGHT_JUMP
    keep = kept_lines(is_stretched, on_most_lines(steps), range(size), stencil.reach[axis])
    return keep, bool(is_stretched[1:-1].any())


def _choose_ratios(
    turns: list[float], widest: int, stiffness: np.ndarray, has_pml: list[bool]
) -> tuple[tuple[int, ...], int]:
    """The coarsest grid that carries the waves and leaves the smoother a job it can do, and the sweeps for that job."""
    allowed = [ratios_that_carry(turn, widest) for turn in turns]
    spreads = {}
    for ratios in itertools.product(*allowed):
        if max(ratios) > 1 and stiffness.size:
            worst = np.ones(stiffness.shape[1])
            for axis in np.flatnonzero(np.array(ratios) > 1):
                # The symbol of the shortest mode, against that of the longest one that the coarse grid lacks.
                longest = 2 * (math.cos(turns[axis]) - math.cos(math.pi / ratios[axis])) * stiffness[axis]
                # A PML turns the other axis's stiffness into the complex plane, where it is harder to smooth.
                fan = np.sqrt(stiffness[1 - axis] / stiffness[axis]).clip(1) if has_pml[1 - axis] else 1
                worst = np.maximum(worst, np.where(longest > 0, fan * 4 * stiffness.sum(0) / longest, np.inf))
            spreads[ratios] = np.quantile(worst, 0.95, method="lower")
    limit = max(SWEEPS.values())
    if not min(spreads.values(), default=np.inf) <= 3 * limit:
        return (1, 1), min(SWEEPS)
    feasible = [ratios for ratios, spread in spreads.items() if spread <= max(limit, min(spreads.values()))]
    best = max(feasible, key=lambda ratios: (math.prod(ratios), -spreads[ratios]))
    sweeps = min(sweeps for sweeps, spread in SWEEPS.items() if min(spreads[best], limit) <= spread)
    return best, sweeps + any(has_pml)


def graded_lines(keep: np.ndarray, ratio: int) -> np.ndarray:
    """The kept lines, with the gaps between them cut into cells that widen by one node at a time up to `ratio`."""
    kept = np.flatnonzero(keep)
    lines = [kept]
    for gap in np.flatnonzero(np.diff(kept) > 1):
        left, rising, width = int(kept[gap + 1] - kept[gap]), [], min(2, ratio)
        while width < ratio and left >= 3 * width + 1:
            rising.append(width)
            left, width = left - 2 * width, width + 1
        falling = sorted([*rising, left % width], reverse=True)
        lines.append(kept[gap] + np.cumsum(rising + [width] * (left // width) + falling))
    return np.unique(np.concatenate(lines))


def _is_rough(stencil: Stencil) -> bool:
    """Over most of the grid and along both axes, since fine layers alone trap nothing."""
    if math.prod(stencil.grid_shape) < _ROUGH_NODES or min(stencil.grid_shape) < _SAMPLED_LINES:
        return False
    # Three by three nodes at each of some places, as (plane, place, y, place, x).
    y, x = (np.linspace(1, n - 4, _SAMPLED_LINES).astype(int)[:, None] + np.arange(3) for n in stencil.grid_shape)
    planes = stencil.coefficients[:, torch.from_numpy(y)[:, :, None, None], torch.from_numpy(x)].numpy(force=True)
    stiffness = abs(np.tensordot((stencil.offset_array**2).sum(1), planes, 1)) / 4
    return any(
        all(np.median(abs(np.diff(values, 2, axis))) > limit for axis in (1, 3))
        for values, limit in ((planes.sum(0) / stiffness, _ROUGH_MASS), (np.log(stiffness), _ROUGH_STIFFNESS))
    )


def _largest_jump(sizes: torch.Tensor, where: np.ndarray) -> float:
    """Between blocks that are two apart, since the block between them may straddle the jump."""
    logs = sizes.log().where(torch.from_numpy(where).to(sizes.device), torch.nan)
    steps = torch.cat([(logs[2:] - logs[:-2]).ravel(), (logs[:, 2:] - logs[:, :-2]).ravel(), logs.new_zeros(1)])
    return steps.abs().nan_to_num(0).max().exp().item()

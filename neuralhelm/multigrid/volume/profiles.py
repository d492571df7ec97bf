"""The geometry of each axis, read off a balanced stencil: its cells, its walls and its absorbing layers.

Every quantity is a median over some lines along the axis, of a ratio that most of a medium leaves alone. So a body in
the way does not show, but whatever all lines share does, such as a flat jump in density.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neuralhelm.linalg.balancing import Balanced
from neuralhelm.multigrid.layout import PML_PHASE

_LINES = np.linspace(0.06, 0.94, 9)
# A profile that varies by more is not that of a wave equation, and would leave the range of single precision.
_WIDEST_RANGE = 1e10
# A sponge starts where its loss reaches this share of its largest.
_SPONGE_EDGE = 0.02
# As a share of (k h)^2.
_WEAKEST_SPONGE = 0.15
# (k h)^2 below this may be rounding.
_NO_WAVES = 1e-4
# Two halves of an axis count as mirror images if they differ by less: in the speed of waves between the absorbing
# layers, and in anything else. Taking them as equal halves the work, and costs few steps.
_SAME_SPEED, _SIMILAR = 0.01, 0.35


@dataclass(frozen=True, eq=False)
class Profile:
    """Along an axis of n nodes, the operator is ``K + c diag(masses)``, where c depends on the other two axes.

    K is made of `faces`, which has the wall at either end and so is n + 1 long, of the couplings across the `seam` of
    a periodic axis, and of a sponge's `loss`. Faces are about one in the middle of the axis, and `unit` is their
    true share of the three axes' stiffness. `solved` are the nodes that are not held, on most lines.
    """

    masses: np.ndarray
    faces: np.ndarray
    seam: np.ndarray
    loss: np.ndarray
    unit: float
    solved: range

    @cached_property
    def stiffness(self) -> np.ndarray:
        """K as three diagonals: lower, main and upper."""
        inner, main = self.faces[1:-1], self.faces[:-1] + self.faces[1:] + 1j * self.loss * self.masses
        return np.stack([-np.r_[self.seam[0], inner], main, -np.r_[inner, self.seam[1]]])

    @cached_property
    def node_stiffness(self) -> np.ndarray:
        """The mean of each node's two faces. Beside a wall it is the inner one. It is never zero, since it divides."""
        faces = np.pad(self.faces[1:-1], 1, "edge")
        means = (faces[:-1] + faces[1:]) / 2
        return np.where(abs(means) * _WIDEST_RANGE > abs(self.masses), means, self.masses)

    @cached_property
    def metric(self) -> np.ndarray:
        """One over the square of each cell's complex length."""
        return self.node_stiffness / self.masses

    @cached_property
    def is_stretched(self) -> np.ndarray:
        return abs(np.angle(self.metric)) > PML_PHASE

    @cached_property
    def core(self) -> range:
        """The nodes between the absorbing layers, without those beside a wall."""
        is_plain = ~self.is_stretched & (abs(self.loss) <= _SPONGE_EDGE * abs(self.loss).max())
        inside = np.intersect1d(np.flatnonzero(is_plain), self.solved[1:-1])
        return range(inside[0], inside[-1] + 1) if len(inside) else range(len(is_plain) // 2, len(is_plain) // 2 + 1)

    @property
    def absorption(self) -> float:
        """Positive if the ends absorb under exp(-i omega t), and negative under the other sign."""
        return float(np.angle(self.masses.sum() / self.masses[self.core].sum()) - self.stiffness.sum().imag)

    @property
    def is_closed(self) -> bool:
        """Whether neither end absorbs."""
        return abs(self.absorption) < 1e-3

    @cached_property
    def is_mirrored(self) -> bool:
        def gap(values: np.ndarray, least: float = 0) -> np.ndarray:
            return abs(values - values[::-1]) / np.maximum(np.maximum(abs(values), abs(values[::-1])), least)

        margin = max(self.core.start, len(self.masses) - self.core.stop)
        between = gap(self.metric)[margin : len(self.masses) - margin]
        others = (
            gap(self.masses),
            gap(self.faces, 1e-3),
            gap(self.seam, 1e-3),
            gap(self.loss, 1e-4 + abs(self.loss).max()),
        )
        return between.sum() <= _SAME_SPEED * len(between) and all(each.max() < _SIMILAR for each in others)


def read_profile(balanced: Balanced, axis: int) -> Profile:
    stencil, size = balanced.stencil, balanced.stencil.grid_shape[axis]
    others = np.ix_(*[np.rint(_LINES * (n - 1)).astype(int) for i, n in enumerate(stencil.grid_shape) if i != axis])
    lines = np.stack(
        [plane.movedim(axis, 2).numpy()[others].reshape(-1, size) for plane in stencil.planes], dtype=complex
    )
    solved = range(size)
    if balanced.free is not None:
        is_free = balanced.free.movedim(axis, 2).numpy()[others].reshape(-1, size)
        lines[:, ~is_free] = np.nan
        if len(mostly_free := np.flatnonzero(is_free.mean(0) > 0.5)) > 2:
            solved = range(mostly_free[0], mostly_free[-1] + 1)
    with np.errstate(all="ignore"):
        masses, faces, seam, loss = _read_lines(lines[..., solved.start : solved.stop], np.array(stencil.offsets), axis)
    held = solved.start, size - solved.stop
    masses, faces, loss = (np.pad(each, held, "edge") for each in (masses, faces, loss))
    return Profile(masses, faces, seam, loss, _share_of_stiffness(balanced, axis), solved)


def _share_of_stiffness(balanced: Balanced, axis: int) -> float:
    """Around the middle of the grid, or a third if nothing is free there."""
    stencil = balanced.stencil
    middle = tuple(slice(max(1, size // 2 - 2), min(size - 1, size // 2 + 3)) for size in stencil.grid_shape)
    nodes = np.stack([plane.numpy()[middle].ravel() for plane in stencil.planes])
    along = abs(np.einsum("oa,on->an", np.square(stencil.offsets), nodes))
    with np.errstate(all="ignore"):
        return float(_median(along[axis] / along.sum(0), 1 / 3).real) or 1 / 3


def _read_lines(lines: np.ndarray, offsets: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    """`lines` are (offset, line, node)."""
    size, steps = lines.shape[2], offsets[:, axis]
    sideways = ((offsets**2).sum(1) - steps**2) / 2
    wrapped = [-lines[steps == step, :, end].sum(0) for end, step in ((0, -1), (-1, 1))]
    reached = np.arange(size) + steps[:, None]
    lines = np.where(((reached >= 0) & (reached < size))[:, None], lines, 0)
    ahead, behind = steps.clip(0) ** 2, steps.clip(None, 0) ** 2
    weights = np.stack([np.ones(len(steps)), -sideways, -ahead, -behind, ahead * sideways, behind * sideways])
    sums, across, forth, back, *mixed = np.einsum("wo,oln->wln", weights, lines)

    # A wall hides in the sums of the end node's row. Two equations tell it from that node's share of a cell.
    walls, seam = [], []
    for end, inner, face, cross, around in zip((0, -1), (1, -2), (forth, back), mixed, wrapped, strict=True):
        determinant = sums[:, inner] * cross[:, end] - across[:, inner] * face[:, end]
        walls.append(_median((sums[:, inner] * across[:, end] - across[:, inner] * sums[:, end]) / determinant, 1))
        seam.append(_median(around / face[:, end], 0))
        share = (sums[:, end] * cross[:, end] - across[:, end] * face[:, end]) / determinant
        across[:, end], sums[:, end] = share * across[:, inner], share * sums[:, inner]

    masses = np.r_[1, np.cumprod(_median(across[:, 1:] / across[:, :-1], 1))]
    masses /= masses[size // 2]
    if not (abs(np.log(abs(masses))) < np.log(_WIDEST_RANGE)).all():
        masses = np.ones_like(masses)
    # Wide stencils are cut short at a wall, so each face is read from the side that looks inward.
    ratios = np.r_[forth[:, : size // 2].T / across[:, : size // 2].T, (back / across)[:, size // 2 + 1 :].T].T
    unit = _median(ratios[:, size // 3 : size - size // 3].T, np.nan)[:, None]
    inner_faces = _median(ratios / unit, 1) * np.delete(masses, size // 2)
    ends = inner_faces[[0, -1]]
    loss = _sponge_in(np.nan_to_num(sums / across / unit, posinf=0, neginf=0))
    return masses, np.r_[walls[0] * ends[0], inner_faces, walls[1] * ends[1]], np.array(seam) * ends, loss


def _median(values: np.ndarray, default: float) -> np.ndarray:
    """Over the first axis, of the finite and of each part."""
    is_known = np.isfinite(values)
    parts = np.sort(np.where(is_known, np.stack([values.real, values.imag]), np.inf), axis=1)
    count = is_known.sum(0)
    real, imag = np.take_along_axis(parts, np.asarray(count // 2)[None, None], 1)[:, 0]
    return np.where(count > 0, real + 1j * imag, default)


def _sponge_in(potentials: np.ndarray) -> np.ndarray:
    """The part of the loss that rises towards the ends, if it is enough to count, from (line, node).

    A sponge's loss mostly goes with k^2. This is the loss of the slow lines, since a solve with too much only falls
    short, while one with too little overshoots.
    """
    squares = abs(potentials.real) + _NO_WAVES
    sizes = abs(potentials.imag) / squares
    falling, rising = np.minimum.accumulate(sizes, 1), np.minimum.accumulate(sizes[:, ::-1], 1)[:, ::-1]
    shares = np.quantile(np.maximum(falling, rising) - sizes.min(1, keepdims=True), 0.7, axis=0)
    if shares.max() < _WEAKEST_SPONGE:
        return np.zeros(len(shares))
    return np.sign(potentials.imag.sum()) * shares * np.quantile(squares, 0.95, axis=0)

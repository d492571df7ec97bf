"""The axes of the grid: what lies beyond each side of the model, and how differences are taken there."""

import cmath
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np
import torch

from neuralhelm.discretisation.layers import PMLS, sponge_width
from neuralhelm.support.inputs import Numbers, axes_in_words, per_axis, read_finite, require_choice

LAYERS = ("pml", "sponge")
KINDS = (*LAYERS, "sommerfeld", "free", "rigid", "periodic")
SPONGE_WAVELENGTHS = 2.5


def sides(ndim: int) -> tuple[tuple[str, str], ...]:
    """The names of the first and the last side of each axis, for (z, x) or (z, y, x)."""
    return (("top", "bottom"), *[("front", "back")] * (ndim == 3), ("left", "right"))


@dataclass(frozen=True)
class End:
    """One side of the model.

    The grid has `margin` more nodes than the model there: a layer's width, or -1 on a free surface, whose nodes are
    not unknowns. At the far end of a PML, lengths are multiplied by ``1 + stretch``.
    """

    side: str
    kind: str
    margin: int = 0
    stretch: complex = 0

    @property
    def on_last_node(self) -> bool:
        """Whether the domain stops on the grid's last node. Otherwise it wraps, or the field is zero one node on."""
        return self.kind in ("rigid", "sommerfeld")


@dataclass(frozen=True)
class Axis:
    """An axis on which the model has `model_size` nodes. If it is periodic, one period multiplies u by exp(i phase)."""

    model_size: int
    spacing: float
    ends: tuple[End, End]
    phase: float

    @property
    def size(self) -> int:
        return self.model_size + self.ends[0].margin + self.ends[1].margin

    @property
    def periodic(self) -> bool:
        return self.ends[0].kind == "periodic"

    @property
    def in_model(self) -> slice:
        """The nodes that the model and the grid share, as indices of the model."""
        return slice(max(-self.ends[0].margin, 0), self.model_size + min(self.ends[1].margin, 0))

    def model_and(self, more: int) -> range:
        """The nodes of the grid that lie in the model, with so many `more` into each absorbing layer."""
        first, last = (max(end.margin - more, 0) if end.kind in LAYERS else 0 for end in self.ends)
        return range(first, self.size - last)

    @property
    def wrap_factors(self) -> tuple[complex, complex]:
        """What multiplies a coupling that reaches past the first node, and past the last."""
        return (cmath.exp(-1j * self.phase), cmath.exp(1j * self.phase)) if self.periodic else (0, 0)

    @property
    def has_sponge(self) -> bool:
        return any(end.kind == "sponge" for end in self.ends)

    def model_nodes(self, nodes: np.ndarray) -> np.ndarray:
        """The model's nodes whose values these nodes of the grid take. They may lie beyond the grid."""
        nodes = nodes - self.ends[0].margin
        return nodes % self.model_size if self.periodic else nodes.clip(0, self.model_size - 1)

    def damping(self, nodes: np.ndarray) -> np.ndarray:
        """A sponge's absorption at these nodes of the grid, from 0 to 1."""
        return np.array([end.kind == "sponge" for end in self.ends]) @ self._profiles(nodes)

    @cached_property
    def cell_lengths(self) -> np.ndarray:
        """The complex length that each node stands for, in spacings: (size,)."""
        lengths = self._stretch(np.arange(self.size))
        for node, end in zip((0, -1), self.ends, strict=True):
            if end.on_last_node and self.size > 1:
                lengths[node] /= 2
        return lengths

    @cached_property
    def face_weights(self) -> np.ndarray:
        """What multiplies the difference across the face before each node, and after the last: (size + 1,)."""
        faces = 1 / self._stretch(np.arange(self.size + 1) - 0.5)
        for face, end in zip((0, -1), self.ends, strict=True):
            if end.on_last_node:
                faces[face] = 0
        return faces

    @cached_property
    def couplings(self) -> np.ndarray:
        """The weights of ``u[i] - u[i - 1]`` and of ``u[i] - u[i + 1]`` in minus the second difference: (2, size)."""
        return np.stack([self.face_weights[:-1], self.face_weights[1:]]) / self.cell_lengths

    def _profiles(self, nodes: np.ndarray) -> np.ndarray:
        """For each end, a parabola that rises from 0 at the model's edge to 1 at the wall behind the layer."""
        coordinates = nodes - self.ends[0].margin
        depths = np.stack([-coordinates, coordinates - (self.model_size - 1)]).clip(0)
        return (depths / np.array([[max(end.margin, 0) + 1] for end in self.ends])) ** 2

    def _stretch(self, nodes: np.ndarray) -> np.ndarray:
        return 1 + np.array([end.stretch for end in self.ends], complex) @ self._profiles(nodes)


Axes = tuple[Axis, ...]


def build_axes(
    speed: torch.Tensor,
    *,
    frequency: float,
    spacing: tuple[float, ...],
    boundary: str | Mapping[str, str],
    layer_width: int | None,
    bloch_phase: Numbers,
) -> Axes:
    """The axes around a model, from the user's options."""
    names, kinds = sides(speed.ndim), _read_kinds(boundary, speed.ndim)
    phases = _read_phases(bloch_phase, [kinds[first] == "periodic" for first, _ in names])
    if layer_width is not None and (
        isinstance(layer_width, bool) or not isinstance(layer_width, Integral) or layer_width < 1
    ):
        raise ValueError(f"layer_width must be a whole number of nodes, at least 1, or None; got {layer_width!r}.")

    def build(dim: int) -> Axis:
        # A layer depends on its own side alone, so that nothing inside the model changes it.
        extents = [(size - 1) * h for size, h in zip(speed.shape, spacing, strict=True)]
        length = math.hypot(*extents[:dim], *extents[dim + 1 :]) / spacing[dim]
        wavelengths = (speed.select(dim, edge).max().item() / frequency / spacing[dim] for edge in (0, -1))
        first, last = (
            _build_end(side, kinds[side], wavelength, length, layer_width, speed.ndim)
            for side, wavelength in zip(names[dim], wavelengths, strict=True)
        )
        axis = Axis(speed.shape[dim], spacing[dim], (first, last), phases[dim])
        if axis.in_model.start >= axis.in_model.stop:
            raise ValueError(
                f"speed must have a node off the free surfaces, where the field is zero; got shape "
                f"{tuple(speed.shape)} with {first.side} {first.kind!r} and {last.side} {last.kind!r}."
            )
        return axis

    return tuple(map(build, range(speed.ndim)))


def _build_end(side: str, kind: str, wavelength: float, length: float, layer_width: int | None, ndim: int) -> End:
    """`length` is the farthest that a wave can run along the side. It and the wavelength are counted in nodes."""
    if kind not in LAYERS:
        return End(side, kind, -1 if kind == "free" else 0)
    if kind == "sponge":
        return End(side, kind, sponge_width(SPONGE_WAVELENGTHS * wavelength, layer_width))
    pml = PMLS[ndim]
    width = pml.width(wavelength, length, layer_width)
    pml.require_gentle_stretch(side, wavelength, width)
    return End(side, kind, width, pml.stretch(wavelength, length, width))


def _read_kinds(boundary: str | Mapping[str, str], ndim: int) -> dict[str, str]:
    names = [side for pair in sides(ndim) for side in pair]
    if not isinstance(boundary, Mapping):
        require_choice(boundary, "boundary, unless it is a dict of sides,", KINDS)
        return dict.fromkeys(names, boundary)
    for side, kind in boundary.items():
        if side not in names and side in sides(3)[1]:
            raise ValueError(
                f"boundary names the side {side!r}, which only a 3-D model has, but speed is 2-D. Its sides are "
                f"{', '.join(map(repr, names))}."
            )
        require_choice(side, "Each key of boundary", names)
        require_choice(kind, f"boundary[{side!r}]", KINDS)
    kinds = {side: boundary.get(side, "pml") for side in names}
    for first, last in sides(ndim):
        if (kinds[first] == "periodic") != (kinds[last] == "periodic"):
            raise ValueError(
                f"boundary must be 'periodic' on both of two opposite sides or on neither; got {first} "
                f"{kinds[first]!r} and {last} {kinds[last]!r}."
            )
    return kinds


def _read_phases(bloch_phase: Numbers, periodic: list[bool]) -> tuple[float, ...]:
    phases = read_finite(bloch_phase, "bloch_phase")
    if phases.ndim == 0 and phases != 0:
        if sum(periodic) != 1:
            raise ValueError(
                f"bloch_phase as one number needs exactly one periodic axis, and more need a "
                f"{axes_in_words(len(periodic))}; got {phases} with {sum(periodic)} periodic axes."
            )
        phases = phases * periodic
    each = per_axis(phases, "bloch_phase", len(periodic))
    if any(phase and not wraps for phase, wraps in zip(each, periodic, strict=True)):
        raise ValueError(f"bloch_phase must be zero on an axis that is not periodic; got {each}.")
    return each

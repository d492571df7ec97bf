"""The two axes of the grid: what lies beyond each side of the model, and how differences are taken there."""

import cmath
import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import torch

from neuralhelm.support.inputs import Numbers, as_pair, read_finite, require_choice

SIDES = (("top", "bottom"), ("left", "right"))
LAYERS = ("pml", "sponge")
KINDS = (*LAYERS, "sommerfeld", "free", "rigid", "periodic")

PML_NODES = 24
# A wave that runs a distance r along a PML comes back from its far end weakened by exp(-2 decay thickness / r). These
# two keep that under the echo for 40 wavelengths; head-on waves alone would need a quarter of the decay. Along a longer
# edge the nodes, the decay and the thickness all grow alike, which leaves the stretch at the far end as it is.
PML_DECAY = 30.0
PML_WAVELENGTHS = 3.6
PML_ECHO = 0.005
SPONGE_WAVELENGTHS = 2.5

# A layer changes with the speed only in steps, so that gradients need not follow it. This keeps a sponge's steps off
# round numbers.
_SLACK = 0.03
# Beyond this many nodes in a wavelength, a PML's first cell is so long that it spoils the field by 0.5 %. The limit
# goes with the cube of the layer's width. A layer that the user keeps thin has given up some accuracy already.
_FINEST_GRID, _FINEST_GRID_IF_THIN = 1e4, 1e3
# No machine holds a layer this wide. Stopping here keeps the count finite for the check on memory.
_WIDEST = 10**15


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

    @property
    def wrap_factors(self) -> tuple[complex, complex]:
        """What multiplies a coupling that reaches past the first node, and past the last."""
        return (cmath.exp(-1j * self.phase), cmath.exp(1j * self.phase)) if self.periodic else (0, 0)

    def model_nodes(self) -> torch.Tensor:
        """The model's node whose values each node of the grid takes, with a ghost node at each end: (size + 2,)."""
        nodes = self._coordinates()
        return torch.from_numpy(nodes % self.model_size if self.periodic else nodes.clip(0, self.model_size - 1))

    def damping(self) -> torch.Tensor:
        """A sponge's absorption, from 0 to 1, with a ghost node at each end: (size + 2,)."""
        profiles = self._profiles(self._coordinates())
        return torch.from_numpy(np.array([end.kind == "sponge" for end in self.ends]) @ profiles)

    def cell_lengths(self) -> torch.Tensor:
        """The complex length that each node stands for, in spacings: (size,)."""
        lengths = self._stretch(self._coordinates()[1:-1])
        for node, end in zip((0, -1), self.ends, strict=True):
            if end.on_last_node and self.size > 1:
                lengths[node] /= 2
        return torch.from_numpy(lengths)

    def couplings(self) -> torch.Tensor:
        """The weights of ``u[i] - u[i - 1]`` and of ``u[i] - u[i + 1]`` in minus the second difference: (2, size)."""
        faces = 1 / self._stretch(self._coordinates()[:-1] + 0.5)
        for face, end in zip((0, -1), self.ends, strict=True):
            if end.on_last_node:
                faces[face] = 0
        return torch.from_numpy(np.stack([faces[:-1], faces[1:]])) / self.cell_lengths()

    def _coordinates(self) -> np.ndarray:
        return np.arange(-1, self.size + 1) - self.ends[0].margin

    def _profiles(self, coordinates: np.ndarray) -> np.ndarray:
        """For each end, a parabola that rises from 0 at the model's edge to 1 at the wall behind the layer."""
        depths = np.stack([-coordinates, coordinates - (self.model_size - 1)]).clip(0)
        return (depths / np.array([[max(end.margin, 0) + 1] for end in self.ends])) ** 2

    def _stretch(self, coordinates: np.ndarray) -> np.ndarray:
        return 1 + np.array([end.stretch for end in self.ends], complex) @ self._profiles(coordinates)


Axes = tuple[Axis, Axis]


def build_axes(
    speed: torch.Tensor,
    *,
    frequency: float,
    spacing: tuple[float, float],
    boundary: str | Mapping[str, str],
    layer_width: int | None,
    bloch_phase: Numbers,
) -> Axes:
    """The z and x axes around a model of shape (nz, nx), from the user's options."""
    kinds = _read_kinds(boundary)
    phases = _read_phases(bloch_phase, [kinds[first] == "periodic" for first, _ in SIDES])
    if layer_width is not None and (
        isinstance(layer_width, bool) or not isinstance(layer_width, Integral) or layer_width < 1
    ):
        raise ValueError(f"layer_width must be a whole number of nodes, at least 1, or None; got {layer_width!r}.")

    def build(dim: int) -> Axis:
        # A layer depends on its own edge alone, so that nothing inside the model changes it.
        length = (speed.shape[1 - dim] - 1) * spacing[1 - dim] / spacing[dim]
        wavelengths = (speed.select(dim, edge).max().item() / frequency / spacing[dim] for edge in (0, -1))
        first, last = (
            _build_end(side, kinds[side], wavelength, length, layer_width)
            for side, wavelength in zip(SIDES[dim], wavelengths, strict=True)
        )
        axis = Axis(speed.shape[dim], spacing[dim], (first, last), phases[dim])
        if axis.in_model.start >= axis.in_model.stop:
            raise ValueError(
                f"speed must have a node off the free surfaces, where the field is zero; got shape "
                f"{tuple(speed.shape)} with {first.side} {first.kind!r} and {last.side} {last.kind!r}."
            )
        return axis

    return build(0), build(1)


def _build_end(side: str, kind: str, wavelength: float, edge_length: float, layer_width: int | None) -> End:
    """Both lengths are counted in the spacing across the layer."""
    if kind not in LAYERS:
        return End(side, kind, -1 if kind == "free" else 0)
    if kind == "sponge":
        return End(side, kind, math.ceil(min(layer_width or max(1, SPONGE_WAVELENGTHS * wavelength - _SLACK), _WIDEST)))
    width = math.ceil(min(layer_width or _growth(wavelength, edge_length) * (PML_NODES + 1) - 1, _WIDEST))
    _require_gentle_stretch(side, wavelength, width)
    wavelength = _on_ladder(wavelength)
    # A layer that the user keeps thin cannot take more decay without reflecting it.
    cells = width + 1
    growth = min(_growth(wavelength, edge_length), max(1, cells / (PML_NODES + 1)))
    # On a fine grid the nodes span too little of a wavelength, and a real stretch makes up the thickness. It
    # also damps the modes within the layer that the two-grid cycle finds hardest.
    added_cells = complex(
        max(growth * PML_WAVELENGTHS * wavelength - cells, 0), growth * PML_DECAY * wavelength / (4 * math.pi)
    )
    return End(side, kind, width, 3 * added_cells / cells)


def _require_gentle_stretch(side: str, wavelength: float, width: int) -> None:
    limit = max(_FINEST_GRID * ((width + 1) / (PML_NODES + 1)) ** 3, _FINEST_GRID_IF_THIN)
    if limit * (1 + 1e-6) < wavelength < math.inf:
        needed = math.ceil(min((PML_NODES + 1) * (wavelength / _FINEST_GRID) ** (1 / 3), _WIDEST)) - 1
        raise ValueError(
            f"The grid is too fine: a wavelength spans {wavelength:.3g} nodes on the {side} side, and a PML of {width} "
            f"nodes is accurate up to {limit:.3g}. Check that speed, frequency and spacing share their units. If they "
            f"do, use a layer_width of at least {needed}."
        )


def _growth(wavelength: float, edge_length: float) -> float:
    thickness = max(PML_NODES + 1, PML_WAVELENGTHS * wavelength)
    return math.sqrt(max(1, -math.log(PML_ECHO) * edge_length / (2 * PML_DECAY * thickness)))


def _on_ladder(wavelength: float) -> float:
    """The nearest of steps 4 % apart, none of whose borders is a round number."""
    return math.exp(round(25 * math.log(wavelength)) / 25) if 0 < wavelength < math.inf else wavelength


def _read_kinds(boundary: str | Mapping[str, str]) -> dict[str, str]:
    sides = [side for pair in SIDES for side in pair]
    if not isinstance(boundary, Mapping):
        require_choice(boundary, "boundary, unless it is a dict of sides,", KINDS)
        return dict.fromkeys(sides, boundary)
    for side, kind in boundary.items():
        require_choice(side, "Each key of boundary", sides)
        require_choice(kind, f"boundary[{side!r}]", KINDS)
    kinds = {side: boundary.get(side, "pml") for side in sides}
    for first, last in SIDES:
        if (kinds[first] == "periodic") != (kinds[last] == "periodic"):
            raise ValueError(
                f"boundary must be 'periodic' on both of two opposite sides or on neither; got {first} "
                f"{kinds[first]!r} and {last} {kinds[last]!r}."
            )
    return kinds


def _read_phases(bloch_phase: Numbers, periodic: list[bool]) -> tuple[float, float]:
    phases = read_finite(bloch_phase, "bloch_phase")
    if phases.ndim == 0 and phases != 0:
        if sum(periodic) != 1:
            raise ValueError(
                f"bloch_phase as one number needs exactly one periodic axis, and two need a (z, x) pair; got "
                f"{phases} with {sum(periodic)} periodic axes."
            )
        phases = phases * periodic
    pair = as_pair(phases, "bloch_phase")
    if any(phase and not wraps for phase, wraps in zip(pair, periodic, strict=True)):
        raise ValueError(f"bloch_phase must be zero on an axis that is not periodic; got {pair}.")
    return pair

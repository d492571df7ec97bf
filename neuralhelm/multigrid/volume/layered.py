"""Layered solves on one level: one for the whole grid, and then one for each material. Planes come first here."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from neuralhelm.linalg.separable import Gate, PlaneModes, SeparableInverse
from neuralhelm.multigrid.volume.levels import Level, complex_tensor
from neuralhelm.multigrid.volume.materials import CLASSES, FAST, HELD, SHADES, SLOW, SURROUNDINGS, WHOLE, Materials
from neuralhelm.multigrid.volume.medium import spread_over
from neuralhelm.multigrid.volume.overview import Overview
from neuralhelm.multigrid.volume.plain import ROUNDING_DAMPING

_SAMPLES = 24
# From one line to the next, for the shortest wave.
_LEAST_TURN = 0.2
# A solve whose background is a little off damps its waves by at least this share of k^2.
LEAST_DAMPING = 0.05
# Where the stiffness leaves this range around a background's, the gate divides the rest out.
_SOFTER, _STIFFER = 0.5, 1.6
_SHADE, _AROUND, _ = np.indices(CLASSES).reshape(3, -1)
# For each part, the classes of its nodes and of their neighbours.
_IS_OPEN = np.stack([_AROUND >= 0, _AROUND > 0, np.isin(_AROUND, range(len(SURROUNDINGS) - 1))])


@dataclass(frozen=True)
class Tuning:
    """For each part: `shifts` of each plane's k^2, in units of its damping, and what to add to its two `gates`."""

    shifts: torch.Tensor
    gates: torch.Tensor


@dataclass(frozen=True, eq=False)
class Layering:
    """Everything about one level's solves that follows from the matrix alone.

    `background` has the terms of the whole planes, and `sign` is that of the imaginary part of a k^2 which absorbs.
    `planes` are those that hold each part that is there.
    """

    level: Level
    modes: PlaneModes
    materials: Materials
    classes: torch.Tensor
    planes: dict[int, slice]
    background: torch.Tensor
    sign: int

    @classmethod
    def of(cls, overview: Overview, level: Level) -> "Layering":
        reading, (z, y, x) = overview.reading, level.ordered_axes
        medium = level.planes_first(
            reading.medium(*zip(*((axis.lines, axis.reaches) for axis in level.axes), strict=True))
        )
        rows, columns = spread_over(y.core, _SAMPLES)[:, None], spread_over(x.core, _SAMPLES)
        materials = Materials.of(medium.arranged(lambda values: values[:, rows, columns]))
        beside_y, beside_x = (~np.isin(np.arange(len(axis.lines)), axis.core) for axis in (y, x))
        classes = materials.classify(medium, beside_y[:, None] | beside_x)

        # Surroundings are a class's middle digit.
        around = classes // 2 % len(SURROUNDINGS)
        has_part = np.ones(len(around), bool), around.any((1, 2)), around.min((1, 2)) < len(SURROUNDINGS) - 1
        found = enumerate(np.flatnonzero(has).tolist() for has in has_part)
        planes = {part: slice(each[0], each[-1] + 1) for part, each in found if each}
        # Further solves would magnify the first one's errors around obstacles. And the edge of a gate, cutting through
        # a long wave, leaves a residual far larger than that wave's own.
        if overview.has_obstacles or max(overview.turns) * z.reaches.max() < _LEAST_TURN:
            planes = {WHOLE: planes[WHOLE]}
        if reading.balanced.free is not None:
            free = reading.balanced.free.numpy()[np.ix_(*(axis.lines for axis in level.axes))]
            classes[~np.moveaxis(free, level.axis, 0)] = HELD
        background = complex_tensor(np.moveaxis(z.on_lines(overview.background), 2, 0)[1:], level.device)
        return cls(
            level, level.modes, materials, torch.from_numpy(classes).to(level.device), planes, background, overview.sign
        )

    def solves(self, tuning: Tuning) -> list[SeparableInverse]:
        """A material's gates are open on its nodes and on their neighbours. The way in divides by its stiffness."""
        # The network works with one sign of time.
        shifts, gates = (tuning.shifts, tuning.gates) if self.sign > 0 else (tuning.shifts.conj(), tuning.gates.conj())
        untuned, dampings, scales, is_open, mass = self._fixed
        shifts = untuned + dampings * shifts
        changes = mass * torch.stack([shifts, (shifts + shifts.roll(-1, 1)) / 2], 1)
        terms = self.background - torch.nn.functional.pad(changes[:, :, None, None], (0, 0, 0, 1, 0, 1))
        tables = torch.nn.functional.pad(scales * (is_open + gates), (0, 1))
        return [
            SeparableInverse(
                self.modes,
                terms[part],
                planes,
                *(Gate(table[planes], self.classes[planes]) for table in tables[part]),
            )
            for part, planes in self.planes.items()
        ]

    @cached_property
    def _fixed(self) -> list[torch.Tensor]:
        """The shifts and dampings (part, z), the gates' scales and openings (part, way, z, class), and z's mass."""
        materials = self.materials
        dampings = materials.spreads + LEAST_DAMPING * abs(materials.squares.real) * (np.arange(3) != WHOLE)[:, None]
        shifts = materials.squares - materials.squares[WHOLE] + 1j * self.sign * (dampings + ROUNDING_DAMPING)
        assumed = np.exp(materials.stiffness[..., None]) / materials.unit[:, None]
        own = assumed[FAST] * (assumed[SLOW] / assumed[FAST]) ** ((1 + SHADES[_SHADE].clip(-1, 1)) / 2)
        assumed[WHOLE] = 1
        ways_in = (own / assumed).clip(_SOFTER, _STIFFER) / own
        arrays = (
            shifts * materials.unit,
            dampings * materials.unit,
            np.stack([ways_in, np.ones_like(ways_in)], 1),
            _IS_OPEN[:, None, None],
            self.level.ordered_axes[0].mass[1:],
        )
        return [complex_tensor(each, self.level.device) for each in arrays]

"""One layered solve for the whole of the matrix's own grid: the cycle's smoother, or a preconditioner by itself.

Where the density varies within a plane, each row is first divided by its own stiffness. The rows then differ from the
plane's mean only at interfaces, however large the jump.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from neuralhelm.linalg.separable import Gate, SeparableInverse
from neuralhelm.multigrid.volume.background import mean_planes, sampled_nodes, symmetrised
from neuralhelm.multigrid.volume.levels import Level, complex_tensor
from neuralhelm.multigrid.volume.medium import Medium
from neuralhelm.multigrid.volume.overview import Overview

# The range of log(stiffness) within a plane from which rows are divided by it.
_UNEVEN = 0.25
# Gates have a class for each of so many stiffnesses, and the next for held nodes.
_STIFFNESSES = 255
# Without any loss, a pivot of a closed box may be zero.
ROUNDING_DAMPING = 1e-5


@dataclass(frozen=True, eq=False)
class PlainSolve:
    overview: Overview
    level: Level

    @property
    def is_uneven(self) -> bool:
        return bool(np.ptp(self._samples[1], axis=(1, 2)).max() > _UNEVEN)

    def inverse(self, damping: float = 0.0) -> SeparableInverse:
        """Each plane is damped by the spread of its k^2, and by the share `damping` of that k^2."""
        reading, (squares, logs) = self.overview.reading, self._samples
        units = np.exp(logs).mean((1, 2))
        if self.is_uneven:
            terms = mean_planes(reading, self.level.axis, np.exp(-logs))
            with np.errstate(all="ignore"):
                steps = abs(terms[0, 0, 2, :-1] / terms[0, 0, 0, 1:])
            units = units[0] * np.r_[1, np.cumprod(np.where((steps > 0) & (steps < np.inf), steps, 1))]
            terms = symmetrised(terms * units)
        else:
            terms = self.overview.background.copy()
        loss = squares.std((1, 2)) + damping * abs(squares.mean((1, 2))) + ROUNDING_DAMPING
        terms[0, 0, 1] -= 1j * self.overview.sign * loss * units * reading.profiles[self.level.axis].masses
        tensor = complex_tensor(np.moveaxis(terms, 2, 0)[1:], self.level.device)
        return SeparableInverse(self.level.modes, tensor, slice(0, len(units)), *self._gates(units))

    @cached_property
    def _samples(self) -> tuple[np.ndarray, np.ndarray]:
        return self._medium(sampled_nodes(self.overview.reading, self.level.axis)).contrasts()

    def _medium(self, nodes: list[np.ndarray]) -> Medium:
        return self.level.planes_first(self.overview.reading.medium(nodes, [1, 1, 1]))

    def _gates(self, units: np.ndarray) -> tuple[Gate | None, Gate | None]:
        free, device = self.overview.reading.balanced.free, self.level.device
        if free is None and not self.is_uneven:
            return None, None
        openings = np.ones((len(units), _STIFFNESSES + 1))
        openings[:, _STIFFNESSES] = 0
        scales, classes = openings, np.zeros([len(axis.lines) for axis in self.level.ordered_axes], np.uint8)
        if self.is_uneven:
            _, logs = self._medium([axis.lines for axis in self.level.axes]).contrasts()
            lowest, step = logs.min(), np.ptp(logs) / (_STIFFNESSES - 1)
            classes[:] = (logs - (lowest - step / 2)) / step
            scales = openings * units[:, None] * np.exp(-lowest - step * np.arange(_STIFFNESSES + 1))
        if free is not None:
            classes[~np.moveaxis(free.numpy(), self.level.axis, 0)] = _STIFFNESSES
        way_in, way_out = (
            Gate(complex_tensor(table, device), torch.from_numpy(classes).to(device)) for table in (scales, openings)
        )
        return way_in, None if free is None else way_out

"""The inverse of a 3-D matrix that is separable along two axes: four dense products and a tridiagonal solve.

Here z is the remaining axis, wherever it lies in the grid, and y and x are the other two in order.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from neuralhelm.linalg.cpu import separable as kernels
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.dispatch import as_array, is_tracked, use_cpu_kernel, with_adjoint
from neuralhelm.linalg.modes import Modes
from neuralhelm.support.memory import empty
from neuralhelm.support.precision import single_precision

_NO_GATE = np.empty((0, 0), np.complex64), np.empty((0, 0, 0), np.uint8)


@dataclass(frozen=True, eq=False)
class Gate:
    """A complex factor at each node, which depends on its plane and its class: (z, class), and (z, y, x) in uint8."""

    table: torch.Tensor
    classes: torch.Tensor

    @cached_property
    def factors(self) -> torch.Tensor:
        return self.table.gather(1, self.classes.flatten(1).long()).view(self.classes.shape)


@dataclass(frozen=True, eq=False)
class PlaneModes:
    """The modes of the planes across `axis`, for fields on `device`. Modes are held as (k, z, y, x)."""

    axis: int
    along_y: Modes
    along_x: Modes
    device: torch.device

    @cached_property
    def transposed(self) -> "PlaneModes":
        return replace(self, along_y=self.along_y.transposed, along_x=self.along_x.transposed)

    @cached_property
    def powers(self) -> tuple[torch.Tensor, ...]:
        """One and the eigenvalue, as (2, mode), along y and along x."""
        return tuple(self._tensor(np.stack([np.ones_like(each.values), each.values])) for each in self._both)

    def analyse(self, fields: torch.Tensor, planes: slice, gate: Gate | None = None) -> torch.Tensor:
        """The modes of some planes of the fields, times a gate on those planes."""
        nodes = self.planes_of(fields.resolve_conj().contiguous(), planes)
        if not use_cpu_kernel(fields, gate.table if gate else None):
            return self._products(nodes * gate.factors if gate else nodes, to_modes=True)
        return self._in_kernel(nodes, empty(nodes.shape, nodes.dtype), gate, to_modes=True)

    def synthesise(
        self, modes: torch.Tensor, planes: slice, gate: Gate | None, base: torch.Tensor | None
    ) -> torch.Tensor:
        """`base`, which this may overwrite, plus the gated fields of the modes. Without it, they fill every plane."""
        if use_cpu_kernel(modes, gate.table if gate else None, base):
            shape = modes.movedim(1, 1 + self.axis).shape
            out = empty(shape, modes.dtype) if base is None else base.contiguous()
            self._in_kernel(modes, self.planes_of(out, planes), gate, to_modes=False, adds=base is not None)
            return out
        nodes = self._products(modes, to_modes=False)
        nodes = (nodes * gate.factors if gate else nodes).movedim(1, 1 + self.axis)
        if base is None:
            return nodes.contiguous()
        out = base.clone() if is_tracked(base, nodes) else base
        out.narrow(1 + self.axis, planes.start, modes.shape[1]).add_(nodes)
        return out

    def planes_of(self, fields: torch.Tensor, planes: slice) -> torch.Tensor:
        return fields.movedim(1 + self.axis, 1)[:, planes]

    @property
    def _both(self) -> tuple[Modes, Modes]:
        return self.along_y, self.along_x

    @cached_property
    def _dense(self) -> dict[bool, list[torch.Tensor]]:
        return {way: [self._tensor(each.dense(way)) for each in self._both] for way in (True, False)}

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self.device)

    def _products(self, planes: torch.Tensor, *, to_modes: bool) -> torch.Tensor:
        if is_tracked(planes):

            def adjoint(gradient: torch.Tensor) -> torch.Tensor:
                return self.transposed._products(gradient.conj_physical(), to_modes=not to_modes).conj_physical()

            return with_adjoint(partial(self._products, to_modes=to_modes), adjoint, planes)
        if use_cpu_kernel(planes):
            return self._in_kernel(planes.contiguous(), empty(planes.shape, planes.dtype), None, to_modes=to_modes)
        left, right = self._dense[to_modes]
        with single_precision(planes.device):
            return left @ (planes @ right.T)

    def _in_kernel(
        self, source: torch.Tensor, target: torch.Tensor, gate: Gate | None, *, to_modes: bool, adds: bool = False
    ) -> torch.Tensor:
        count, planes, ny, nx = source.shape
        in_parallel(
            kernels.transform_planes,
            count * planes,
            self.along_y.as_left[to_modes],
            self.along_x.as_right[to_modes],
            (self.along_y.is_folded, self.along_x.is_folded),
            (as_array(gate.table), as_array(gate.classes)) if gate else _NO_GATE,
            planes,
            to_modes,
            adds,
            _strided(source),
            _strided(target),
            work=source.numel() * (ny + nx) // 16,
        )
        return target


def _strided(view: torch.Tensor) -> kernels.Strided:
    field, plane, row, column = view.stride()
    span = 1 + sum((size - 1) * step for size, step in zip(view.shape, view.stride(), strict=True))
    return view.detach().as_strided((span,), (1,)).numpy(), (field, plane, row, column)


@dataclass(frozen=True, eq=False)
class SeparableInverse:
    """The inverse of the sum over a and b of ``T[a, b] (x) (K_y if a else M_y) (x) (K_x if b else M_x)``.

    `terms` holds the symmetric tridiagonals T, as (diagonal and the one above, a, b, z). Fields pass through a gate on
    the way in and another on the way out. Both are for the `planes`, and are shut on all others.
    """

    modes: PlaneModes
    terms: torch.Tensor
    planes: slice
    gate_in: Gate | None = None
    gate_out: Gate | None = None

    def __call__(self, fields: torch.Tensor, *, base: torch.Tensor | None = None) -> torch.Tensor:
        """For complex64 fields (k, *grid_shape). The result is added to `base`, which this may overwrite."""
        modes = self.modes.analyse(fields, self.planes, self.gate_in)
        if is_tracked(modes, self.terms):
            modes = _Tridiagonals.apply(self, self.terms, modes)
        else:
            modes = self._solve(modes, self.planes)
        if base is None and modes.shape[1] < self.terms.shape[-1]:
            base = torch.zeros_like(fields)
        return self.modes.synthesise(modes, self.planes, self.gate_out, base)

    def transposed(self) -> "SeparableInverse":
        return replace(self, modes=self.modes.transposed, gate_in=self.gate_out, gate_out=self.gate_in)

    def _solve(self, modes: torch.Tensor, planes: slice) -> torch.Tensor:
        """It may overwrite `modes`."""
        if use_cpu_kernel(modes):
            arrays = as_array(self.terms), self.modes.along_y.values, self.modes.along_x.values, planes.start
            rows = len(modes) * modes.shape[2]
            in_parallel(kernels.solve_tridiagonals, rows, *arrays, modes.numpy(), work=4 * modes.numel())
            return modes
        ratios, inverse_pivots = self._factors
        whole = self._on_every_plane(modes, planes).transpose(0, 1)
        each = whole.unbind()
        for z in range(planes.start + 1, len(each)):
            each[z].addcmul_(ratios[z - 1], each[z - 1], value=-1)
        whole.mul_(inverse_pivots[:, None])
        for z in reversed(range(planes.start, len(each) - 1)):
            each[z].addcmul_(ratios[z], each[z + 1], value=-1)
        return whole.transpose(0, 1)[:, planes]

    def _on_every_plane(self, modes: torch.Tensor, planes: slice) -> torch.Tensor:
        return torch.nn.functional.pad(modes, (0, 0, 0, 0, planes.start, self.terms.shape[-1] - planes.stop))

    @cached_property
    def _factors(self) -> tuple[tuple[torch.Tensor, ...], torch.Tensor]:
        with single_precision(self.terms.device):
            pivots, couplings = torch.einsum("dabz,ay,bx->dzyx", self.terms.detach(), *self.modes.powers)
        for z in range(1, len(pivots)):
            pivots[z] -= couplings[z - 1].square() / pivots[z - 1]
        return (couplings / pivots).unbind(), pivots.reciprocal()


class _Tridiagonals(torch.autograd.Function):
    """For training. The matrices are symmetric, so the adjoint is the same solve between two conjugations."""

    @staticmethod
    def forward(context: Any, inverse: SeparableInverse, terms: torch.Tensor, modes: torch.Tensor) -> torch.Tensor:
        context.inverse, context.solution = inverse, _solved_on_every_plane(inverse, modes)
        return context.solution[:, inverse.planes].clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor, torch.Tensor]:
        inverse, solution = context.inverse, context.solution
        adjoint = _solved_on_every_plane(inverse, gradient.conj_physical())
        products = solution.new_zeros(2, *solution.shape)
        torch.mul(adjoint, solution, out=products[0])
        products[1, :, :-1].addcmul_(adjoint[:, 1:], solution[:, :-1]).addcmul_(adjoint[:, :-1], solution[:, 1:])
        along_y, along_x = inverse.modes.powers
        terms = (along_y @ (products @ along_x.T)).sum(1).permute(0, 2, 3, 1)
        return None, -terms.conj_physical(), adjoint[:, inverse.planes].conj_physical()


def _solved_on_every_plane(inverse: SeparableInverse, modes: torch.Tensor) -> torch.Tensor:
    return inverse._solve(
        inverse._on_every_plane(modes, inverse.planes).contiguous(), slice(0, inverse.terms.shape[-1])
    )

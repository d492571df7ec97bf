"""Factoring from the smallest boxes up, and solving up and down again."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch

from neuralhelm.linalg.dispatch import use_cpu_kernel
from neuralhelm.linalg.dissection.batched import BatchedForm
from neuralhelm.linalg.dissection.cost import FactorCost
from neuralhelm.linalg.dissection.entries import Entries
from neuralhelm.linalg.dissection.fused import FusedForm
from neuralhelm.linalg.dissection.outline import Outline, outline_for
from neuralhelm.linalg.dissection.pivots import PivotLimits
from neuralhelm.linalg.dissection.plan import plan_for
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.support.memory import CPU, empty, require_memory


class Step(Protocol):
    """Some of the boxes. Each method takes what the step before returned, or None if there was none."""

    def eliminate(self, entries: Entries, updates: Any, limits: PivotLimits) -> Any:
        """Assemble the fronts, factor their cuts, and return the Schur complements on their rings."""

    def forward(self, x: torch.Tensor, rings: Any, transposed: bool) -> Any:
        """Reduce `x`, as the form interleaved it, on the cuts, and return what that adds to the rings."""

    def backward(self, x: torch.Tensor, rings: Any, transposed: bool) -> Any:
        """From the solution on the rings, solve for `x` on the cuts, and return it on the children's rings."""


class Dissection:
    """The factors of a stencil's matrix, on the stencil's device.

    Pivots are chosen within each separator, and raised if they are still tiny. So a singular matrix raises no error,
    and a box near resonance costs digits: check the residual, and refine where it matters.

    Parameters
    ----------
    stencil : Stencil
        Of any dimension, in complex128, with rows of comparable size.
    symmetric : bool
        A promise that the matrix equals its transpose, which on a CPU halves the work and the storage.
    dtype : torch.dtype
        The precision in which the factors are stored and applied. They are always computed in complex128.
    row_factors : torch.Tensor of shape grid_shape, optional
        The matrix to factor, and to solve with, is then the stencil's with each row multiplied by its factor. That
        spares the caller a scaled copy while memory is tightest.

    Examples
    --------
    >>> factors = Dissection(Stencil.from_diagonal(torch.full((1, 2), 4, dtype=torch.complex128)), symmetric=True)
    >>> factors.solve(torch.ones(1, 1, 2, dtype=torch.complex64))
    tensor([[[0.2500+0.j, 0.2500+0.j]]])
    """

    @torch.no_grad()
    def __init__(
        self,
        stencil: Stencil,
        *,
        symmetric: bool,
        dtype: torch.dtype = torch.complex128,
        row_factors: torch.Tensor | None = None,
    ) -> None:
        if row_factors is not None and row_factors.shape != stencil.grid_shape:
            raise ValueError(f"row_factors must have the shape {stencil.grid_shape}, not {(*row_factors.shape,)}.")
        self._form, self._grid_shape = _form_for_stencil(stencil, symmetric, dtype), stencil.grid_shape
        require_memory(self._form.cost().peak_bytes, "Factoring this matrix", stencil.coefficients.device)
        self._steps: list[Step] = [*self._form.steps(plan_for(self._form.outline, stencil.offsets))]
        planes = stencil.coefficients.resolve_conj().contiguous().flatten(1)
        entries = Entries(planes, None if row_factors is None else row_factors.to(planes).flatten())
        limits = PivotLimits.of(stencil, row_factors, dtype)
        updates = None
        for step in reversed(self._steps):
            updates = step.eliminate(entries, updates, limits)

    @torch.no_grad()
    def solve(self, b: torch.Tensor, *, transposed: bool = False) -> torch.Tensor:
        """Solve ``A x = b``, or ``A^T x = b``, for each field of `b`, of shape (k, *grid_shape)."""
        if b.shape[1:] != self._grid_shape or not b.is_complex():
            raise ValueError(
                f"b must hold complex fields of shape {self._grid_shape}, not {b.dtype} of shape {(*b.shape,)}."
            )
        form, x = self._form, empty(b.shape, b.dtype, b.device)
        for first in range(0, len(b), form.fields_per_pass):
            part = slice(first, min(first + form.fields_per_pass, len(b)))
            fields, rings = form.interleave(b[part]), None
            for step in reversed(self._steps):
                rings = step.forward(fields, rings, transposed)
            for step in self._steps:
                rings = step.backward(fields, rings, transposed)
            form.separate(fields, x[part])
        return x


def factor_cost(
    grid_shape: Sequence[int],
    reach: Sequence[int],
    periodic: Sequence[bool],
    *,
    symmetric: bool,
    dtype: torch.dtype,
    on_cpu: bool,
) -> FactorCost:
    """What a `Dissection` of a stencil with these properties would cost. It builds nothing of the grid's size.

    Examples
    --------
    >>> cost = factor_cost((1000,) * 3, (1,) * 3, (False,) * 3, symmetric=True, dtype=torch.complex128, on_cpu=True)
    >>> cost.peak_bytes > 1e14
    True
    """
    fused = on_cpu and use_cpu_kernel(torch.empty(0, device=CPU))
    return _form_for(outline_for(grid_shape, reach, periodic), symmetric, dtype, CPU, fused).cost()


def bytes_to_factor(stencil: Stencil, *, symmetric: bool, dtype: torch.dtype) -> int:
    """The most memory that a `Dissection` of this stencil takes while it is made."""
    return _form_for_stencil(stencil, symmetric, dtype).cost().peak_bytes


def _form_for_stencil(stencil: Stencil, symmetric: bool, dtype: torch.dtype) -> BatchedForm | FusedForm:
    outline, planes = outline_for(stencil.grid_shape, stencil.reach, stencil.periodic), stencil.coefficients
    return _form_for(outline, symmetric, dtype, planes.device, use_cpu_kernel(planes))


def _form_for(
    outline: Outline, symmetric: bool, dtype: torch.dtype, device: torch.device, fused: bool
) -> BatchedForm | FusedForm:
    """The two forms lay their factors out differently, so one choice serves all three primitives."""
    if dtype not in (torch.complex64, torch.complex128):
        raise ValueError(f"dtype must be torch.complex64 or torch.complex128, not {dtype}.")
    return FusedForm(outline, dtype, symmetric) if fused else BatchedForm(outline, dtype, device)

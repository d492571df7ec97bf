"""Undoing the arbitrary choices in a user's matrix: the scale of each row, and nodes held by rows of the identity."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar, overload

import numpy as np
import torch

from neuralhelm.linalg.cpu import balancing as kernels
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.errors import SingularMatrixError
from neuralhelm.linalg.mirrored import MirroredStencil
from neuralhelm.linalg.scaled_symmetric import ScaledSymmetric
from neuralhelm.linalg.stencil import Shape, Stencil, as_rows, axis_offsets
from neuralhelm.linalg.uniform import UniformDiagonal
from neuralhelm.support.devices import moved
from neuralhelm.support.memory import CPU, empty, require_memory

_SYMMETRIC_BELOW = {torch.complex64: 1e-5, torch.complex128: 1e-11}
DECOUPLED_BELOW = {torch.complex64: 1e-4, torch.complex128: 1e-15}
_WORTH_SHARING = 2**17
HELD_DIAGONAL = 1.0

Stored = TypeVar("Stored", bound=Stencil | MirroredStencil, covariant=True)


@dataclass(frozen=True, eq=False)
class Scaling:
    """How the inverse of a matrix A follows from that of its balanced form S: ``after S^-1 before + held``."""

    before: Stencil | UniformDiagonal
    after: Stencil | None = None
    held: Stencil | None = None

    @cached_property
    def _transposed(self) -> tuple[Stencil | None, Stencil | UniformDiagonal]:
        return self.after, self.before.transposed()

    def invert(self, solve: Callable[..., torch.Tensor], fields: torch.Tensor, transposed: bool) -> torch.Tensor:
        """Apply the inverse of A, or of its transpose, given ``solve(fields, transposed=...)`` for S."""
        before, after = self._transposed if transposed else (self.before, self.after)
        result = solve(before.apply(fields) if before else fields, transposed=transposed)
        if after:
            result = after.apply(result)
        return self.held.apply(fields, base=result) if self.held else result


@dataclass(frozen=True, eq=False)
class Balanced(Generic[Stored]):
    """A stencil whose rows are scaled towards complex symmetry, with couplings near -1 at the centre of the grid.

    Held nodes, whose rows have only a diagonal, are cut off from their neighbours. `free` marks the others, and is
    None if there are no held nodes.
    """

    stencil: Stored
    scaling: Scaling
    free: torch.Tensor | None
    asymmetry: float

    @property
    def symmetric(self) -> bool:
        return self.asymmetry < _SYMMETRIC_BELOW[self.stencil.diagonal.dtype]


@overload
def balance(
    matrix: Stencil, dtype: torch.dtype, device: torch.device, *, approximately: bool = False
) -> Balanced[Stencil]: ...
@overload
def balance(
    matrix: ScaledSymmetric, dtype: torch.dtype, device: torch.device, *, approximately: bool = False
) -> Balanced[Stencil | MirroredStencil]: ...
def balance(
    matrix: Stencil | ScaledSymmetric, dtype: torch.dtype, device: torch.device, *, approximately: bool = False
) -> Balanced[Any]:
    """Balance a complex128 matrix on the CPU, giving a result in `dtype` on `device`.

    If no scaling makes the matrix symmetric, its rows get equal sizes, which is what pivoting wants; or, with
    `approximately`, the scaling that makes its leading terms symmetric, which is what coarsening wants.

    A `ScaledSymmetric` matrix is balanced already. In complex64 on the CPU, its stencil is not copied.
    """
    if isinstance(matrix, Stencil) or matrix.scales_columns:
        return _balance_stencil(matrix.expanded(), dtype, device, approximately)
    scaling = Scaling(matrix.inverse_scale(dtype).to(device))
    stencil = matrix.rounded if dtype == torch.complex64 else matrix.rounded.plus(matrix.remainder)
    return Balanced(stencil.to(device), scaling, None, 0.0)


@np.errstate(over="ignore")
def _balance_stencil(
    matrix: Stencil, dtype: torch.dtype, device: torch.device, approximately: bool
) -> Balanced[Stencil]:
    planes, shape = as_rows(matrix.coefficients), matrix.grid_shape
    for place in {CPU, device}:
        require_memory(planes[0].size * (len(planes) * dtype.itemsize + 64), "Scaling this matrix", place)
    centre, free = matrix.centre, np.empty(planes.shape[1:], bool)
    in_parallel(kernels.mark_free, len(free), planes, centre, DECOUPLED_BELOW[dtype], free, work=planes.size)
    if not (all_free := free.all()) and len(zero_rows := np.flatnonzero(~free & (planes[centre] == 0))):
        raise SingularMatrixError.of_zero_row(zero_rows[0])

    scaled = empty(matrix.coefficients.shape, dtype)
    for factors, tolerance in _candidate_factors(matrix, free, _SYMMETRIC_BELOW[dtype], approximately):
        arrays = *matrix.neighbours, matrix.opposite, planes, factors, not all_free, as_rows(scaled)
        asymmetry = max(in_parallel(kernels.scale_rows, len(free), *arrays, work=planes.size))
        if asymmetry <= tolerance:
            break
    factors, free = factors.reshape(shape), free.reshape(shape)

    def on_device(diagonal: np.ndarray) -> Stencil:
        if device != CPU:
            return Stencil.from_diagonal(moved(torch.from_numpy(diagonal), device).to(dtype))
        values = empty(shape, dtype)
        values.numpy()[:] = diagonal
        return Stencil.from_diagonal(values)

    if all_free:
        return Balanced(Stencil(matrix.offsets, scaled).to(device), Scaling(on_device(factors)), None, asymmetry)
    scaled.numpy()[centre][~free] = HELD_DIAGONAL
    held = np.zeros(shape, complex)
    held[~free] = 1 / matrix.diagonal.numpy()[~free]
    before = _moving_held_values(matrix, factors, held, dtype)
    scaling = Scaling(before.to(device) if before else on_device(factors), on_device(free), on_device(held))
    return Balanced(Stencil(matrix.offsets, scaled).to(device), scaling, torch.from_numpy(free).to(device), asymmetry)


def _candidate_factors(
    matrix: Stencil, free: np.ndarray, symmetric_below: float, approximately: bool
) -> Iterator[tuple[np.ndarray, float]]:
    """Row factors to try in turn, each with the asymmetry at which it will do."""
    planes, nothing = (
        dict(zip(matrix.offsets, as_rows(matrix.coefficients), strict=True)),
        np.zeros(free.shape, complex),
    )
    ways = axis_offsets(matrix.ndim)
    yield propagated([planes.get(way, nothing) for way in ways], free, matrix.grid_shape), symmetric_below
    if approximately:
        # Summed across the link, the terms of the other axes cancel, however they were averaged.
        beside = ([plane for offset, plane in planes.items() if np.dot(offset, way) == 1] for way in ways)
        yield propagated([sum(group, nothing) for group in beside], free, matrix.grid_shape), 1.0
    sizes = sum(np.abs(plane) for plane in planes.values())
    yield np.where(free, 8 / sizes, 0).astype(complex), np.inf


def propagated(links: list[np.ndarray], free: np.ndarray, shape: Shape) -> np.ndarray:
    """Factors that make the links of a spanning tree the same both ways. `links` go back and forth along each axis."""
    (*across, left, right), middle = links, shape[-1] // 2
    rows, beside = np.arange(len(free)).reshape(shape[:-1]), np.full((*shape[:-1], len(across)), -1)
    for axis in range(rows.ndim):
        earlier, later = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
        beside[later][..., 2 * axis], beside[earlier][..., 2 * axis + 1] = rows[earlier], rows[later]
    middle_row, beside = int(rows[tuple(size // 2 for size in rows.shape)]), beside.reshape(len(free), -1)

    def along_any_tree(columns: slice) -> np.ndarray:
        *between, back, forth, is_free = (np.ascontiguousarray(each[:, columns]) for each in (*links, free))
        factors = np.zeros(is_free.shape, complex)
        kernels.propagate_factors(back, forth, tuple(between), beside, middle_row, is_free, factors)
        return factors

    # Without obstacles the tree is a comb, whose rows threads can share.
    has_spine = (link[ends >= 0, middle].all() for link, ends in zip(across, beside.T, strict=True))
    if free.size > _WORTH_SHARING and free.all() and all(has_spine):
        factors, spine = empty(free.shape, torch.complex128).numpy(), along_any_tree(slice(middle, middle + 1)).ravel()
        if all(in_parallel(kernels.propagate_along_rows, len(free), left, right, free, spine, factors, work=free.size)):
            return factors
    return along_any_tree(slice(None))


def _moving_held_values(matrix: Stencil, factors: np.ndarray, held: np.ndarray, dtype: torch.dtype) -> Stencil | None:
    """The map that scales a right-hand side and subtracts the pull of held nodes, or None if they pull on nothing."""
    pulls, shape, places = {}, matrix.grid_shape, np.nonzero(held)
    for offset, plane in zip(matrix.offsets, matrix.coefficients.numpy(), strict=True):
        nodes = tuple((place - step) % size for place, step, size in zip(places, offset, shape, strict=True))
        if (pull := -factors[nodes] * plane[nodes] * held[places]).any():
            pulls[offset] = nodes, pull
    if not pulls:
        return None
    result = empty((1 + len(pulls), *shape), dtype)
    planes = result.numpy()
    planes[0], planes[1:] = factors, 0
    for plane, (nodes, pull) in zip(planes[1:], pulls.values(), strict=True):
        plane[nodes] = pull
    return Stencil(((0,) * len(shape), *pulls), result)

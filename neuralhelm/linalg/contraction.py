"""Sums of 3-D arrays, each multiplied by a real sparse matrix along every axis. This is set-up work, on the host."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from neuralhelm.linalg.cpu import banded as kernels
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.stencil import Offset, Shape
from neuralhelm.support.memory import empty


class Weights(NamedTuple):
    """A real sparse matrix as a list of entries. Making SciPy's takes longer than a small grid's contraction."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: sp.csr_array) -> "Weights":
        return cls(
            np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr)), matrix.indices.astype(np.intp), matrix.data
        )

    def times(self, vector: np.ndarray) -> np.ndarray:
        """For complex vectors. The last row must have an entry."""
        products = self.values * vector[self.columns]
        return np.bincount(self.rows, products.real) + 1j * np.bincount(self.rows, products.imag)

    def stacked(self, factors: Sequence[float]) -> "Weights":
        """A multiple of the matrix for each factor, one below the other."""
        firsts = (self.rows.max() + 1) * np.arange(len(factors))[:, None]
        return Weights(
            (firsts + self.rows).ravel(), np.tile(self.columns, len(factors)), np.outer(factors, self.values).ravel()
        )


class Stack(NamedTuple):
    """Arrays of one `shape`, each of which lies whole in the flat `values`, from the start that its key has."""

    values: np.ndarray
    starts: Mapping[Offset, int]
    shape: Shape

    @classmethod
    def empty(cls, keys: Sequence[Offset], shape: Shape) -> "Stack":
        size = math.prod(shape)
        return cls(
            empty((len(keys) * size,), torch.complex64).numpy(), {key: i * size for i, key in enumerate(keys)}, shape
        )

    @property
    def arrays(self) -> np.ndarray:
        """All of them, as (key, *shape), if the stack came from `empty`."""
        return self.values.reshape(-1, *self.shape)


def contract(source: Stack, along: Sequence[Callable[[int], Weights]], target: Stack, *, adds: bool = False) -> None:
    """Write or add the sum over `source` of ``(along[0](dz) (x) along[1](dy) (x) along[2](dx)) @ array``.

    Those matrices are (channel * place, node). The keys of `target` are the channels that it wants along each axis.
    """
    (_, ny, nx), (planes, rows, columns) = source.shape, target.shape
    steps = zip(*source.starts, strict=True)
    z, y, x = ({step: matrix(step) for step in sorted(set(each))} for matrix, each in zip(along, steps, strict=True))
    lowest, highest = np.min(list(target.starts), 0), np.max(list(target.starts), 0)
    targets = np.full((highest[0] + 1 - lowest[0], *highest[1:] + 1), -1)
    for (cz, cy, cx), start in target.starts.items():
        targets[cz - lowest[0], cy, cx] = start

    # Arrays that differ only in dz are summed first, as a group. Groups that share dx are then summed along y.
    groups, parts, along_z = sorted({key[1:] for key in source.starts}), list(x), []
    for (dz, *group), start in source.starts.items():
        channel, place = np.divmod(z[dz].rows, planes)
        row = (place * len(targets) + channel - lowest[0]) * len(groups) + groups.index(tuple(group))
        is_wanted = (lowest[0] <= channel) & (channel <= highest[0])
        along_z.append(Weights(row, start + z[dz].columns * ny * nx, z[dz].values * is_wanted))
    along_y = [
        Weights(y[dy].rows * len(parts) + parts.index(dx), (y[dy].columns + group * ny) * nx, y[dy].values)
        for group, (dy, dx) in enumerate(groups)
    ]
    along_x = [x[dx]._replace(columns=x[dx].columns + part * nx) for part, dx in enumerate(parts)]
    in_parallel(
        kernels.contract,
        planes,
        _compressed(along_z, planes * len(targets) * len(groups)),
        _compressed(along_y, targets.shape[1] * rows * len(parts)),
        len(parts),
        _compressed(along_x, targets.shape[2] * columns),
        source.values,
        (len(groups), ny, nx),
        targets,
        (rows, columns),
        adds,
        target.values,
        work=len(source.starts) * planes * ny * nx,
    )


def _compressed(terms: list[Weights], height: int) -> kernels.CompressedRows:
    rows, columns, values = map(np.concatenate, zip(*terms, strict=True))
    order = np.flatnonzero(values)
    order = order[np.argsort(rows[order], kind="stable")]
    return np.searchsorted(rows[order], np.arange(height + 1)), columns[order], values[order].astype(np.float32)

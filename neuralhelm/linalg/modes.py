"""The modes of one axis: the basis in which its stiffness is diagonal and its mass the identity."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
import torch

from neuralhelm.linalg.cpu.separable import ROWS, Blocks
from neuralhelm.linalg.cpu.simd import LANES

# Entries this far below a matrix's largest add nothing in single precision, and their products may be subnormal.
_NEGLIGIBLE = 1e-12


def folding(size: int) -> np.ndarray:
    """The symmetric matrix that puts sums of mirrored entries in the first half, and differences in the second."""
    place = np.arange(size) - (size - 1) / 2
    return np.eye(size)[::-1] - np.diag(np.sign(place))


@dataclass(frozen=True, eq=False)
class Modes:
    """``inv(a K + b M) = F backward diag(1 / (a values + b)) forward F``, in complex64.

    F is `folding` if the axis `is_folded`, and else the identity. Even and odd modes then do not mix, so half of each
    matrix is zero, and the kernels skip it.
    """

    values: np.ndarray
    forward: np.ndarray
    backward: np.ndarray
    is_folded: bool

    @classmethod
    def of(cls, stiffness: np.ndarray, mass: np.ndarray, *, is_folded: bool) -> "Modes":
        """With `is_folded`, these are the modes of the mean of the matrices and their mirror images."""
        size = len(mass)
        blocks, pair = [slice(None)], torch.from_numpy(np.stack([stiffness, mass]).astype(complex))
        if is_folded:
            fold = torch.from_numpy(folding(size)).to(pair)
            blocks, pair = [slice((size + 1) // 2), slice((size + 1) // 2, None)], fold @ pair @ fold
        values, forward, backward = [], [], []
        for block in blocks:
            K, M = pair[:, block, block]
            value, vectors = torch.linalg.eig(torch.linalg.solve(M, K))
            values.append(value.numpy())
            forward.append(torch.linalg.inv(M @ vectors).numpy())
            backward.append(vectors.numpy())
        return cls(np.concatenate(values).astype(np.complex64), _joined(forward), _joined(backward), is_folded)

    @cached_property
    def transposed(self) -> "Modes":
        return Modes(self.values, self.backward.T, self.forward.T, self.is_folded)

    def dense(self, to_modes: bool) -> np.ndarray:
        """The whole map from nodes to modes, or back."""
        fold = (
            folding(len(self.values)).astype(np.float32)
            if self.is_folded
            else np.eye(len(self.values), dtype=np.float32)
        )
        return self.forward @ fold if to_modes else fold @ self.backward

    @cached_property
    def as_left(self) -> dict[bool, Blocks]:
        """For the kernels, by `to_modes`: groups of rows, as (group, row, inner index)."""
        return {True: _in_blocks(self.forward, ROWS), False: _in_blocks(self.backward, ROWS)}

    @cached_property
    def as_right(self) -> dict[bool, Blocks]:
        """The transposes in panels of columns, as (panel, inner index, column)."""
        blocks = {True: _in_blocks(self.forward, LANES), False: _in_blocks(self.backward, LANES)}
        return {way: (values.transpose(0, 2, 1).copy(), spans) for way, (values, spans) in blocks.items()}


def _joined(blocks: list[np.ndarray]) -> np.ndarray:
    matrix = scipy.linalg.block_diag(*blocks)
    return np.where(abs(matrix) > _NEGLIGIBLE * abs(matrix).max(), matrix, 0).astype(np.complex64)


def _in_blocks(matrix: np.ndarray, rows: int) -> Blocks:
    size = len(matrix)
    blocks = np.ascontiguousarray(np.pad(matrix, ((0, -size % rows), (0, 0)))).reshape(-1, rows, size)
    is_used = np.count_nonzero(blocks, 1) > 0
    return blocks, np.stack([is_used.argmax(1), size - is_used[:, ::-1].argmax(1)], 1)

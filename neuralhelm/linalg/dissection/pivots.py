"""When a pivot is too small to divide by."""

from typing import NamedTuple

import torch

from neuralhelm.linalg.stencil import Stencil

_SAMPLES_PER_AXIS = 8


class PivotLimits(NamedTuple):
    """A pivot is raised to ``relative * min(coupling, scale) + absolute``, with `coupling` the largest of its row.

    Raising a pivot to t changes the matrix by t, and dividing by t amplifies rounding by 1 / t, so the two balance at
    the square root of the stored precision. A small pivot in a small row amplifies nothing, and is left alone.
    """

    scale: float
    relative: float
    absolute: float

    @classmethod
    def of(cls, stencil: Stencil, row_factors: torch.Tensor | None, dtype: torch.dtype) -> "PivotLimits":
        samples = tuple(slice(None, None, size // _SAMPLES_PER_AXIS + 1) for size in stencil.grid_shape)
        sizes = stencil.coefficients.detach()[(slice(None), *samples)].abs()
        scale = float((sizes if row_factors is None else sizes * row_factors[samples].abs()).max()) or 1.0
        return cls(scale, torch.finfo(dtype).eps ** 0.5, torch.finfo(torch.float64).eps * scale)

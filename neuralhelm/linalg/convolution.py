"""Complex-linear maps between fields with channels, (k, channels, ny, nx), in complex64."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from neuralhelm.linalg.cpu import convolution as kernels
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.dispatch import as_array, is_tracked, use_cpu_kernel
from neuralhelm.support.memory import empty


@dataclass(frozen=True, eq=False)
class Convolution:
    """Correlation with `weights`, (outputs, channels, size, size), after `padding` zeros on every side.

    With a `gate`, (channels, ny, nx), and a `skip`, (outputs, channels), it is ``weights * (gate x) + skip x``, and
    the padding must keep the grid's shape.
    """

    weights: torch.Tensor
    padding: int = 0
    gate: torch.Tensor | None = None
    skip: torch.Tensor | None = None

    def __call__(self, fields: torch.Tensor) -> torch.Tensor:
        if not use_cpu_kernel(fields, self.weights, self.gate):
            result = _correlate(
                fields if self.gate is None else self.gate * fields, self._real_weights[0], self.padding
            )
            return result if self.skip is None else result + _correlate(fields, self._real_weights[1], 0)
        outputs, _, size, _ = self.weights.shape
        out = empty((len(fields), outputs, *(n + 2 * self.padding - size + 1 for n in fields.shape[2:])), fields.dtype)
        values = as_array(fields)
        gate = (False, values[0]) if self.gate is None else (True, as_array(self.gate))
        arguments = *self._taps, size, self.padding, *gate, values, out.numpy()
        in_parallel(kernels.convolve_rows, out.shape[2], *arguments, work=out.numel() * len(self._taps[0]) // 16)
        return out

    @cached_property
    @torch.inference_mode(False)
    def _real_weights(self) -> list[torch.Tensor]:
        return [_as_real(self.weights)] + ([] if self.skip is None else [_as_real(self.skip[..., None, None])])

    @cached_property
    def _taps(self) -> tuple[np.ndarray, np.ndarray]:
        outputs, channels, size, _ = self.weights.shape
        table = np.zeros((outputs + outputs % 2, channels, size + 1, size), np.complex64)
        table[:outputs, :, :size] = as_array(self.weights)
        if self.skip is not None:
            table[:outputs, :, size, self.padding] = as_array(self.skip)
        used = table.any(0)
        pairs = table[:, used].reshape(len(table) // 2, 2, -1).transpose(0, 2, 1)
        return np.ascontiguousarray(np.argwhere(used)), pairs.copy().view(np.float32)


def _as_real(weights: torch.Tensor) -> torch.Tensor:
    real, imaginary = weights.real, weights.imag
    blocks = torch.stack([torch.stack([real, -imaginary], 2), torch.stack([imaginary, real], 2)], 1)
    return blocks.flatten(2, 3).flatten(0, 1)


def _correlate(fields: torch.Tensor, real_weights: torch.Tensor, padding: int) -> torch.Tensor:
    """One real convolution on interleaved channels, where torch's complex one would take three."""
    parts = torch.view_as_real(fields.permute(0, 2, 3, 1).contiguous()).flatten(3).permute(0, 3, 1, 2)
    return complex_channels(F.conv2d(parts, real_weights, padding=padding))


def complex_channels(parts: torch.Tensor) -> torch.Tensor:
    """From real channels (k, 2 c, ny, nx), taken in pairs, to complex ones (k, c, ny, nx)."""
    return torch.view_as_complex(parts.permute(0, 2, 3, 1).contiguous().unflatten(3, (-1, 2))).permute(0, 3, 1, 2)


def mix_channels(matrices: torch.Tensor, fields: torch.Tensor, *, transposed: bool = False) -> torch.Tensor:
    """Multiply the channels at each node by that node's matrix; `matrices` is (channels, channels, ny, nx)."""
    if is_tracked(matrices, fields):
        return _MixChannels.apply(matrices, fields, transposed)
    if not use_cpu_kernel(fields):
        columns = matrices if transposed else matrices.transpose(0, 1)
        out = columns[0] * fields[:, :1]
        for channel in range(1, len(columns)):
            out.addcmul_(columns[channel], fields[:, channel, None])
        return out
    out = empty(fields.shape, fields.dtype)
    arrays = (as_array(tensor).reshape(*tensor.shape[:2], -1) for tensor in (matrices, fields, out))
    in_parallel(kernels.mix_channels, fields[0, 0].numel(), transposed, *arrays, work=len(fields) * matrices.numel())
    return out


class _MixChannels(torch.autograd.Function):
    """The matrices are by far the largest arrays in a network; this reads them once each way and copies nothing."""

    @staticmethod
    def forward(context: Any, matrices: torch.Tensor, fields: torch.Tensor, transposed: bool) -> torch.Tensor:
        context.save_for_backward(matrices, fields)
        context.transposed = transposed
        return mix_channels(matrices, fields, transposed=transposed)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, torch.Tensor, None]:
        matrices, fields = context.saved_tensors
        of_fields = mix_channels(matrices, gradient.conj_physical(), transposed=not context.transposed).conj_physical()
        if not context.needs_input_grad[0]:
            return None, of_fields, None
        rows, columns = (fields.conj_physical(), gradient) if context.transposed else (gradient, fields.conj_physical())
        products = rows[:, :, None] * columns[:, None]
        return products[0] if len(products) == 1 else products.sum(0), of_fields, None

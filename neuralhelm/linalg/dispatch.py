"""The choice between a primitive's plain torch form and its tuned one."""

import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

Map = Callable[[torch.Tensor], torch.Tensor]

_plain = ContextVar("plain", default=False)


@contextlib.contextmanager
def plain_forms() -> Iterator[None]:
    """Run the torch forms on the CPU too. They are what CUDA runs, so this is how a CPU tests that path."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def is_tracked(*tensors: torch.Tensor | None) -> bool:
    """Whether autograd must follow any of these."""
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def refuse_second_derivatives() -> None:
    """For a backward pass that autograd cannot follow. ``once_differentiable`` would let a wrong sum through."""
    if torch.is_grad_enabled():
        raise NotImplementedError("There are no second derivatives in the model; leave create_graph off.")


def use_cpu_kernel(first: torch.Tensor, *others: torch.Tensor | None) -> bool:
    """Whether a primitive on these tensors should run in numba."""
    return first.is_cpu and not _plain.get() and not is_tracked(first, *others)


def use_triton(first: torch.Tensor, *others: torch.Tensor | None) -> bool:
    """Whether a primitive that does not run in numba should run in Triton.

    The kernels have run only in Triton's interpreter, so they are off unless the variable NEURALHELM_TRITON is 1.
    """
    can_run = first.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"
    return can_run and os.environ.get("NEURALHELM_TRITON") == "1" and not is_tracked(first, *others)


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """A C-contiguous array for a kernel to read; it shares the tensor's memory where it can."""
    return tensor.contiguous().numpy(force=True)


class _LinearMap(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, apply: Map, adjoint: Map, fields: torch.Tensor) -> torch.Tensor:
        context.adjoint = adjoint
        return apply(fields)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, None, torch.Tensor]:
        return None, None, context.adjoint(gradient)


def with_adjoint(apply: Map, adjoint: Map, fields: torch.Tensor) -> torch.Tensor:
    """``apply(fields)`` for a fixed linear map, with `adjoint` as its backward pass, so both run on tuned kernels."""
    return _LinearMap.apply(apply, adjoint, fields)

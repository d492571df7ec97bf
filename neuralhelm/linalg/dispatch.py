"""The choice between a primitive's plain torch form and its tuned one."""

import contextlib
import functools
import logging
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

    The variable NEURALHELM_TRITON=0 switches the kernels off, and 1 lets a CPU run them in Triton's interpreter.
    """
    choice = os.environ.get("NEURALHELM_TRITON")
    if choice == "0" or is_tracked(first, *others):
        return False
    return _triton_works(first.device) if first.is_cuda else choice == os.environ.get("TRITON_INTERPRET") == "1"


@functools.cache
def _triton_works(device: torch.device) -> bool:
    """It needs its package, a C compiler with Python's headers, a folder to write to and a recent card."""
    logger = logging.getLogger("neuralhelm")
    try:
        from neuralhelm.linalg.cuda.numbers import try_out

        try_out(device)
    except Exception as error:
        logger.warning("Triton does not work here, so the GPU runs plain torch, which is slower: %r", error)
        return False
    return True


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

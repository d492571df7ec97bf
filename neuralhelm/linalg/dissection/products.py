"""Dense products by torch's BLAS, as tasks that take one thread each.

Between two products a task runs a kernel. If BLAS had its own threads, they would spin through that time on the cores
that the kernels need. Tasks also give the same result on any number of threads.
"""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from neuralhelm.linalg.cpu.runtime import in_parallel

Task = TypeVar("Task")
Result = TypeVar("Result")


def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, *, sign: int = 1, add: bool = False) -> None:
    """Set `out` to ``sign * left @ right``, or add that to it. Each matrix may be a part of a larger one."""
    torch.from_numpy(out).addmm_(torch.from_numpy(left), torch.from_numpy(right), beta=int(add), alpha=sign)


def share(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """``function(task)`` for each task. Every thread takes the next one as soon as it is free."""
    waiting, results = enumerate(tasks), {}

    def work(start: int, stop: int) -> None:
        with serial_products():
            for number, task in waiting:
                results[number] = function(task)

    in_parallel(work, len(tasks), work=2**62)
    return [results[number] for number in range(len(tasks))]


@contextlib.contextmanager
def serial_products() -> Iterator[None]:
    """Keep the calling thread's products on that thread. Other threads are not affected."""
    torch.get_num_threads()  # A thread's first call sets its limit, which would undo ours.
    with contextlib.ExitStack() as stack:
        for library in _openmp():
            stack.callback(library.set_num_threads, library.get_num_threads())
            library.set_num_threads(1)
        # Once an application has set torch's threads, MKL ignores OpenMP's limit.
        if limit_mkl := _mkl_limit():
            stack.callback(limit_mkl, limit_mkl(1))
        yield


@functools.cache
def _openmp() -> list[Any]:
    return ThreadpoolController().select(user_api="openmp").lib_controllers


@functools.cache
def _mkl_limit() -> Callable[[int], int] | None:
    """MKL's setter for one thread, which returns the limit before, if torch's library holds and exports it."""
    return getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", None)

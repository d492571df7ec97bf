"""Independent tasks on the threads that torch would otherwise share within each."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """``function(item)`` for each item, on one thread each, so that no result depends on the number of threads."""
    threads = torch.get_num_threads()
    if threads == 1:
        return [function(item) for item in items]
    openmp = _openmp()

    def alone(item: Item) -> Result:
        torch.get_num_threads()  # A thread's first call sets its limit, which would undo ours.
        # OpenMP's limit belongs to the thread. torch.set_num_threads is global, and breaks MKL's batched solves.
        with openmp.limit(limits=1):
            return function(item)

    pool = ThreadPoolExecutor(threads, thread_name_prefix="neuralhelm-task")
    try:
        return list(pool.map(alone, items))
    finally:
        pool.shutdown(cancel_futures=True)


@functools.cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")

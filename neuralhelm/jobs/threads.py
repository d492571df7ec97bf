"""Independent tasks on the threads that torch would otherwise share within each."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """``function(item)`` for each item, on one thread each, so that no result depends on the number of threads."""
    threads = torch.get_num_threads()
    if threads == 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(threads, thread_name_prefix="neuralhelm-task", initializer=_keep_to_one_thread)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
        # torch's setting belongs to a thread, but the latest one is also the default for threads yet to start.
        torch.set_num_threads(threads)


def _keep_to_one_thread() -> None:
    torch.get_num_threads()  # A thread's first call takes the default, which would undo the next line.
    torch.set_num_threads(1)

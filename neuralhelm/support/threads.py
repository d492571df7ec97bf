"""Independent tasks on the threads that torch would otherwise share within each."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_OMP_PAUSE_SOFT = 1


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """``function(item)`` for each item, on one thread each, so that no result depends on the number of threads."""
    threads = torch.get_num_threads()
    if threads == 1:
        return [function(item) for item in items]
    _openmp()  # Found once, before the threads ask.

    def alone(item: Item) -> Result:
        with on_one_thread():
            return function(item)

    pool = ThreadPoolExecutor(threads, thread_name_prefix="neuralhelm-task")
    try:
        return list(pool.map(alone, items))
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def on_one_thread() -> Iterator[None]:
    """Keep torch's work in this block to the calling thread."""
    torch.get_num_threads()  # A thread's first call sets its limit, which would undo ours.
    # OpenMP's limit belongs to the thread. torch.set_num_threads is global, and breaks MKL's batched solves.
    with _openmp().limit(limits=1):
        yield


@functools.cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _release_openmp_threads() -> None:
    """A forked child would wait for ever on the GNU library's threads, which it lacks. Both now start new ones."""
    for library in _openmp().select(prefix="libgomp").lib_controllers:
        # Some wheels bring a copy that is too old for this.
        if release := getattr(library.dynlib, "omp_pause_resource_all", None):
            release(_OMP_PAUSE_SOFT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_release_openmp_threads)

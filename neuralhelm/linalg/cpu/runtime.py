"""How kernels are compiled and spread over cores.

Kernels are serial and release the GIL, and a plain thread pool runs them side by side. numba's own pools would
change torch's thread count, kill forked children, or abort when two Python threads call at once.
"""

import functools
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

import numba
import numba.core.event
import torch

from neuralhelm.support.digests import source_digest

Result = TypeVar("Result")

# Waking a thread takes about as long as this many complex multiplications.
_WORK_PER_THREAD = 100_000
_SOURCES = source_digest(Path(__file__).parent)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, and keep the machine code on disk where a folder is writable."""
    # numba watches only the function's own file, and not those of what it calls. It files the code under this name.
    function.__qualname__ += f"_{_SOURCES}"
    # These flags allow fused and reordered arithmetic but keep NaN and infinity, which callers check for.
    compile_ = functools.partial(numba.njit, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
    try:
        return compile_(cache=True)(function)
    except RuntimeError:
        return compile_()(function)


class _CompileNotice(numba.core.event.Listener):
    """Says once why a first call is slow. numba raises no such event for code that it finds on disk."""

    said = False

    def on_start(self, event: Any) -> None:
        # This hears of every numba function in the process, and one made by exec has None for its module.
        if not self.said and str(event.data["dispatcher"].py_func.__module__).startswith(__package__):
            self.said = True
            logging.getLogger("neuralhelm").warning(
                "neuralhelm is compiling CPU kernels, which takes some seconds. They are kept for later runs if its "
                "folder, your cache folder or NUMBA_CACHE_DIR can be written to."
            )

    def on_end(self, event: Any) -> None:
        """There is nothing to add."""


numba.core.event.register("numba:compile", _CompileNotice())


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="neuralhelm")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(function: Callable[..., Result], count: int, *arguments: Any, work: int) -> list[Result]:
    """Call ``function(start, stop, *arguments)`` on parts of ``range(count)``, one part for each of torch's threads.

    `work` is roughly the number of multiplications in all; small jobs stay on the calling thread.
    """
    parts = max(1, min(torch.get_num_threads(), count, work // _WORK_PER_THREAD))
    edges = [count * part // parts for part in range(parts + 1)]
    others = [_pool().submit(function, edges[part], edges[part + 1], *arguments) for part in range(1, parts)]
    try:
        first = function(0, edges[1], *arguments)
    finally:
        wait(others)
    return [first, *(other.result() for other in others)]

"""Choosing the device for a job, and moving large arrays to and from it."""

import contextlib
import functools
import itertools
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import filelock
import psutil
import torch

from neuralhelm.support.memory import CPU, empty

Result = TypeVar("Result")

OUT_OF_MEMORY = MemoryError, torch.OutOfMemoryError

_MOST_WORKERS_ON_A_GPU = 256
_STAGE_BYTES = 2**25


def require_device(device: Any) -> None:
    """Refuse what names no device of this machine, without waking a GPU."""
    if device == "auto":
        return
    try:
        named = torch.device(device)
    except (RuntimeError, TypeError):
        named = None
    if named is None or named.type not in ("cpu", "cuda"):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or such as "cuda:1"; got {device!r}.')
    if named.type == "cuda" and (named.index or 0) >= torch.cuda.device_count():
        raise ValueError(f'device is {device!r}, but torch sees {torch.cuda.device_count()} CUDA devices. Use "auto".')


def resolve_device(device: Any) -> torch.device:
    """The device that `device` names on this machine. "auto" is a GPU if one works, and otherwise the CPU."""
    require_device(device)
    if device != "auto" and torch.device(device).type == "cpu":
        return CPU
    try:
        return _find_gpu(None if device == "auto" else torch.device(device).index)
    except RuntimeError as error:
        if device == "auto":
            return CPU
        raise RuntimeError(f'torch cannot run on device={device!r}. Use "auto" or "cpu". It says: {error}') from error


def where_it_fits(device: Any, job: Callable[[torch.device], Result], *, first: torch.device | None = None) -> Result:
    """``job(device)``, or ``job(first)``. Under "auto", a job that is too large for the GPU starts again on the CPU."""
    chosen = first or resolve_device(device)
    try:
        return job(chosen)
    except OUT_OF_MEMORY:
        if chosen == CPU or device != "auto":
            raise
    # Only out here has the exception let go of the failed job's tensors.
    torch.cuda.empty_cache()
    return job(CPU)


def is_worker() -> bool:
    """Whether joblib, Dask or multiprocessing started this process."""
    return multiprocessing.parent_process() is not None


def _find_gpu(index: int | None) -> torch.device:
    """The CPU if there is none. torch also lists a card that is too old, full, or lost to a fork, so this tries it."""
    if not torch.cuda.is_available():
        return CPU
    if index is None:
        claim = _claim(os.getpid())
        index = claim[0] if claim else torch.cuda.current_device()
    gpu = torch.device("cuda", index)
    torch.ones(1, device=gpu).cos().item()
    return gpu


@functools.cache
def _claim(process: int) -> tuple[int, filelock.BaseFileLock] | None:
    """For a worker that has not picked one of several GPUs: the one with the fewest workers, and its place there."""
    if not is_worker() or torch.cuda.is_initialized() or torch.cuda.device_count() < 2:
        return None
    user = psutil.Process(process).username().replace("\\", "-")
    cards = [torch.cuda.get_device_properties(index).uuid for index in range(torch.cuda.device_count())]
    for place, (index, card) in itertools.product(range(_MOST_WORKERS_ON_A_GPU), enumerate(cards)):
        lock = filelock.FileLock(Path(tempfile.gettempdir(), f"neuralhelm-{user}-{card}-{place}"), thread_local=False)
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(blocking=False)
            return index, lock
    return None


def moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """``tensor.to(device)``. Large tensors go through pinned memory, as the driver's own copy uses one thread."""
    if {tensor.device.type, device.type} != {"cpu", "cuda"} or tensor.nbytes < _STAGE_BYTES or tensor.requires_grad:
        return tensor.to(device)
    out, step = empty(tensor.shape, tensor.dtype, device), _STAGE_BYTES // tensor.itemsize
    stream = torch.cuda.current_stream(tensor.device if tensor.is_cuda else device)
    # A copy that does not wait would conjugate its target before the values arrive.
    sources, targets = tensor.resolve_conj().resolve_neg().reshape(-1).split(step), out.view(-1).split(step)
    buffers = [torch.empty(step, dtype=tensor.dtype, device=CPU, pin_memory=True) for _ in range(2)]
    stages = [buffers[piece % 2][: len(source)] for piece, source in enumerate(sources)]
    fills, drains = [*zip(stages, sources, strict=True), None], [None, *zip(targets, stages, strict=True)]
    # One buffer is filled while the other is drained. The GPU's copy is started first, as it leaves the host free.
    for copies in zip(fills, drains, strict=True) if tensor.is_cuda else zip(drains, fills, strict=True):
        for target, source in filter(None, copies):
            target.copy_(source, non_blocking=True)
        stream.synchronize()
    return out

"""Allocation, and refusing jobs that would not fit."""

import contextlib
import math
import weakref
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

import numpy as np
import psutil
import torch

from neuralhelm.support.cgroups import room_in_cgroups

CPU = torch.device("cpu")

# Asking the system costs more than a small job does.
_ALWAYS_FITS = 32 * 2**20


def available_bytes(device: torch.device = CPU) -> int:
    """What can still be allocated on `device`, within the limits of a container, a batch job and ``ulimit -v``."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    process = psutil.Process()
    used, room = process.memory_info(), [psutil.virtual_memory().available, *room_in_cgroups()]
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        room.append(limit - used.vms)
    return max(0, min(room))


def has_memory(needed: float, device: torch.device = CPU) -> bool:
    return needed <= _ALWAYS_FITS or needed <= available_bytes(device)


def require_memory(needed: float, job: str, device: torch.device = CPU) -> None:
    """Raise `MemoryError` if `job`, a phrase such as "Factoring this matrix", needs more bytes than are free."""
    if not has_memory(needed, device):
        free = available_bytes(device)
        raise MemoryError(
            f"{job} needs about {needed / 1e9:.3g} GB of {device.type.upper()} memory, but {free / 1e9:.3g} GB are "
            "free. Use a smaller grid or a machine with more memory."
        )


class _Spares:
    """Buffers that are no longer in use, by size."""

    def __init__(self) -> None:
        self.by_size: dict[int, list[np.ndarray]] = {}

    def take(self, size: int) -> np.ndarray:
        if free := self.by_size.get(size):
            return free.pop()
        # The work has moved on to another size, so holding many of the others would only raise the peak.
        for others in list(self.by_size.values()):
            del others[:-2]
        return np.empty(size, np.uint8)


_spares: ContextVar[_Spares | None] = ContextVar("spares", default=None)


@contextlib.contextmanager
def recycling() -> Iterator[None]:
    """Within this block `empty` reuses what has been freed, since a fresh page takes longer to clear than to fill."""
    token = _spares.set(_spares.get() or _Spares())
    try:
        yield
    finally:
        _spares.reset(token)


def _give_back(owner: "weakref.ref[_Spares]", raw: np.ndarray) -> None:
    if spares := owner():
        spares.by_size.setdefault(len(raw), []).append(raw)


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device = CPU) -> torch.Tensor:
    """Like `torch.empty`. Large CPU arrays come from NumPy, whose huge pages are several times quicker to touch."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < 2**20:
        return torch.empty(tuple(shape), dtype=dtype, device=device)
    spares = _spares.get()
    raw = spares.take(size + 64) if spares else np.empty(size + 64, np.uint8)
    aligned = raw[-raw.ctypes.data % 64 :][:size]
    if spares:
        weakref.finalize(aligned, _give_back, weakref.ref(spares), raw)
    return torch.from_numpy(aligned).view(dtype).view(tuple(shape))

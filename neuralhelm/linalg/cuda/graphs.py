"""Replaying an inverse's hundreds of launches as one CUDA graph."""

import threading
from typing import Any

import torch

from neuralhelm.linalg.dispatch import is_tracked
from neuralhelm.linalg.krylov import Inverse

Recording = tuple[torch.cuda.CUDAGraph, torch.Tensor, torch.Tensor]

# On more numbers than this, the GPU takes longer over the kernels than the host does to launch them.
_MOST_NUMBERS = 2**23

# torch records all graphs on one stream.
_recording_lock = threading.Lock()


class Replayed:
    """An inverse that never waits for the host. Only the graph for the latest shape of fields is kept."""

    def __init__(self, inverse: Inverse) -> None:
        self._inverse, self._lock = inverse, threading.Lock()
        self._recordings: dict[tuple[torch.Size, bool], Recording | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Replayed, (self._inverse,)

    @property
    def dtype(self) -> torch.dtype:
        return self._inverse.dtype

    @torch.inference_mode(False)
    def apply(self, fields: torch.Tensor, transposed: bool = False) -> torch.Tensor:
        if is_tracked(fields) or fields.numel() > _MOST_NUMBERS:
            return self._inverse.apply(fields, transposed)
        with self._lock, torch.cuda.device_of(fields):
            if (key := (fields.shape, transposed)) not in self._recordings:
                self._recordings = {old: each for old, each in self._recordings.items() if old[0] == fields.shape}
                # A first run compiles the kernels and uploads their tables, neither of which can be recorded.
                first, self._recordings[key] = self._inverse.apply(fields, transposed), None
                return first
            recording = self._recordings[key] or self._record(fields.clone(), transposed)
            graph, given, result = self._recordings[key] = recording
            given.copy_(fields)
            graph.replay()
            return result.clone()

    def _record(self, given: torch.Tensor, transposed: bool) -> Recording:
        graph = torch.cuda.CUDAGraph()
        with _recording_lock, torch.cuda.graph(graph, capture_error_mode="thread_local"):
            result = self._inverse.apply(given, transposed)
        return graph, given, result

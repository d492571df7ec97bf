"""Keeping single-precision work in true single precision, whatever the application has set."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

_BACKENDS: Any = torch.backends
_LOWERED = "tf32", "bf16"


class _Switches:
    """torch's settings are global, so the first thread in sets them and the last one out puts them back."""

    def __init__(self, *settings: Any) -> None:
        self._settings, self._lock, self._users = settings, threading.Lock(), 0
        self._lowered: list[tuple[Any, str]] = []

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            for setting in self._settings:
                if setting.fp32_precision in _LOWERED:
                    self._lowered.append((setting, setting.fp32_precision))
                    setting.fp32_precision = "ieee"

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            while self._lowered and not self._users:
                setting, before = self._lowered.pop()
                # A value that came from a wider setting must go on following that.
                setting.fp32_precision = "none"
                if setting.fp32_precision != before:
                    setting.fp32_precision = before


_ON_CPU = _Switches(_BACKENDS.mkldnn.conv, _BACKENDS.mkldnn.matmul)
_ON_GPU = _Switches(_BACKENDS.cudnn.conv, _BACKENDS.cuda.matmul)


@contextlib.contextmanager
def single_precision(device: torch.device) -> Iterator[None]:
    """Switch off autocast, and the TF32 or bfloat16 that may stand in for float32 in products and convolutions.

    Those keep ten bits or fewer, which would spoil a cycle's linearity and a simulation's accuracy.
    """
    with torch.autocast(device.type, enabled=False), _ON_CPU if device.type == "cpu" else _ON_GPU:
        yield

"""A folder of results, which one run at a time fills and a later run resumes."""

import contextlib
import itertools
import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from neuralhelm.support.digests import PACKAGE, source_digest
from neuralhelm.support.files import PathLike, replacing
from neuralhelm.support.progress import say

FORMAT_VERSION = 1

RECORD = "progress.json"
_LOCK, _PARTIAL = ".lock", ".partial"
_THIS_CODE = source_digest(PACKAGE)


class Output(NamedTuple):
    """An array to fill. All outputs of a job have the same leading axes."""

    shape: tuple[int, ...]
    dtype: type

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Folder:
    """``NAME.npy`` for each output, under another name until it is complete, and a record of the rows that are done."""

    settings: dict[str, Any]
    done: int
    _code: str | None

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path)
        self._outputs: Mapping[str, Output] = {}
        self._read_record()

    @property
    def is_from_other_code(self) -> bool:
        return self.done > 0 and self._code != _THIS_CODE

    @property
    def is_complete(self) -> bool:
        return self.done > 0 and not any(self._path.glob(f"*.npy{_PARTIAL}"))

    @contextlib.contextmanager
    def locked(self, *, verbose: bool) -> Iterator[None]:
        """Wait for any other run that is writing here. A complete folder needs no lock, so it may be read-only."""
        if self.is_complete:
            self._read_record()
            yield
            return
        self._path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._path / _LOCK)
        try:
            held = lock.acquire(blocking=False)
        except filelock.Timeout:
            if verbose:
                say(f"Waiting for another run that is writing to {self._name('')}.")
            held = lock.acquire()
        with held:
            self._read_record()
            yield

    def claim(self, settings: Mapping[str, Any], outputs: Mapping[str, Output]) -> None:
        """Refuse a folder that holds anything which this job would overwrite."""
        wanted = json.loads(json.dumps(settings))
        if self.settings and self.settings != wanted:
            different = sorted(key for key in wanted | self.settings if wanted.get(key) != self.settings.get(key))
            raise ValueError(
                f"{self._name('')} holds data made with another {' and '.join(different)}. Name another folder, or "
                "delete this one."
            )
        if not self.settings and (taken := [name for name in outputs if self._file(name).exists()]):
            raise FileExistsError(f"{self._name(f'{taken[0]}.npy')} exists and is not this job's. Name another folder.")
        self.settings, self._outputs = wanted, outputs

    def require_room(self, needed: int) -> None:
        existing = next(place for place in (self._path, *self._path.absolute().parents) if place.exists())
        if not self.done and needed > (free := shutil.disk_usage(existing).free):
            raise OSError(f"The data need {needed / 1e9:.3g} GB, but {self._name('')} has {free / 1e9:.3g} GB free.")

    def partial_arrays(self) -> list[np.memmap]:
        """The unfinished outputs, to read."""
        return [self._map(name, _PARTIAL) for name in self._outputs]

    def append(self, parts: Sequence[np.ndarray]) -> None:
        """Add the next rows of each output, and record them once they are on the disk."""
        for (name, output), part in zip(self._outputs.items(), parts, strict=True):
            if not self.done:
                np.lib.format.open_memmap(self._file(name, _PARTIAL), "w+", output.dtype, output.shape)
            start, rows = self._map(name, _PARTIAL).offset, part.astype(output.dtype).tobytes()
            # Not through a memory map, which answers a full disk by killing the process.
            with self._file(name, _PARTIAL).open("r+b") as file:
                file.seek(start + self.done * len(rows) // len(part))
                file.write(rows)
                file.flush()
                os.fsync(file.fileno())
        done = self.done + len(parts[0])
        with replacing(self._path / RECORD) as record:
            entries = {"neuralhelm_format": FORMAT_VERSION, "done": done, "code": _THIS_CODE, "settings": self.settings}
            record.write(json.dumps(entries).encode())
        self.done, self._code = done, _THIS_CODE

    def complete_arrays(self) -> list[np.memmap]:
        """The outputs, once all their rows are done, under their own names."""
        for name in self._outputs:
            if self._file(name, _PARTIAL).exists():
                self._file(name, _PARTIAL).replace(self._file(name))
        return [self._map(name) for name in self._outputs]

    def set_aside(self) -> str:
        """Move what is done to a new folder within this one, from which it could resume, and return its quoted name."""
        aside = next(name for count in itertools.count(1) if not (self._path / (name := f"earlier-{count}")).exists())
        (self._path / aside).mkdir()
        # The record goes last, since without it a later run would overwrite the rest.
        for file in (*(self._file(name, _PARTIAL) for name in self._outputs), self._path / RECORD):
            file.replace(self._path / aside / file.name)
        self.done = 0
        return self._name(aside)

    def _read_record(self) -> None:
        self.settings, self.done, self._code = {}, 0, None
        if not (self._path / RECORD).exists():
            return
        try:
            record = json.loads((self._path / RECORD).read_bytes())
            version = record["neuralhelm_format"]
            if version == FORMAT_VERSION:
                self.settings, self.done, self._code = dict(record["settings"]), int(record["done"]), record.get("code")
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{self._name(RECORD)} is damaged, or is not neuralhelm's.") from error
        if version != FORMAT_VERSION:
            raise ValueError(f"{self._name(RECORD)} has format {version}; upgrade neuralhelm to read it.")

    def _map(self, name: str, suffix: str = "") -> np.memmap:
        file = self._file(name, suffix)
        damaged = ValueError(f"{self._name(file.name)} is missing or damaged. Delete the folder to start again.")
        try:
            array = np.lib.format.open_memmap(file, "r")
        except (ValueError, FileNotFoundError) as error:
            raise damaged from error
        if (array.shape, array.dtype) != self._outputs[name]:
            raise damaged
        return array

    def _file(self, name: str, suffix: str = "") -> Path:
        return self._path / f"{name}.npy{suffix}"

    def _name(self, file: str) -> str:
        return repr(os.fspath(self._path / file))


@contextlib.contextmanager
def locked_folder(path: PathLike | None, *, verbose: bool) -> Iterator[Folder | None]:
    """The folder at `path`, if one is named, which no other run writes to during the block."""
    folder = None if path is None else Folder(path)
    with folder.locked(verbose=verbose) if folder else contextlib.nullcontext():
        yield folder

"""Filling arrays chunk by chunk through joblib, in memory or in a folder from which a later run resumes."""

import json
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
from tqdm.auto import tqdm

from neuralhelm.jobs.files import PathLike, replacing
from neuralhelm.linalg.memory import require_memory

FORMAT_VERSION = 1

RECORD = "progress.json"


class Output(NamedTuple):
    """An array to fill. All outputs of a job have the same leading axes."""

    shape: tuple[int, ...]
    dtype: type

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Folder:
    """``NAME.npy`` for each output, under another name until it is complete, and a record of the rows that are done."""

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path)
        self.settings: dict[str, Any] = {}
        self.done = 0
        if (self._path / RECORD).exists():
            try:
                record = json.loads((self._path / RECORD).read_bytes())
                version = record["neuralhelm_format"]
                if version == FORMAT_VERSION:
                    self.settings, self.done = dict(record["settings"]), int(record["done"])
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f"{self._name(RECORD)} is damaged, or is not neuralhelm's.") from error
            if version != FORMAT_VERSION:
                raise ValueError(f"{self._name(RECORD)} has format {version}; upgrade neuralhelm to read it.")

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
        self._path.mkdir(parents=True, exist_ok=True)
        self.settings = wanted

    def require_room(self, needed: int) -> None:
        existing = next(place for place in (self._path, *self._path.absolute().parents) if place.exists())
        if not self.done and needed > (free := shutil.disk_usage(existing).free):
            raise OSError(f"The data need {needed / 1e9:.3g} GB, but {self._name('')} has {free / 1e9:.3g} GB free.")

    def open(self, name: str, output: Output, *, complete: bool) -> np.memmap:
        partial, final = self._file(name, ".partial"), self._file(name)
        if complete and partial.exists():
            partial.replace(final)
        file = final if complete else partial
        if not self.done:
            return np.lib.format.open_memmap(file, "w+", output.dtype, output.shape)
        damaged = ValueError(f"{self._name(file.name)} is missing or damaged. Delete the folder to start again.")
        try:
            # Read-only first, since a writable map would pad a short file with zeros.
            array = np.lib.format.open_memmap(file, "r")
        except (ValueError, FileNotFoundError) as error:
            raise damaged from error
        if (array.shape, array.dtype) != output:
            raise damaged
        return array if complete else np.lib.format.open_memmap(file, "r+")

    def record(self, done: int) -> None:
        with replacing(self._path / RECORD) as file:
            record = {"neuralhelm_format": FORMAT_VERSION, "done": done, "settings": self.settings}
            file.write(json.dumps(record).encode())
        self.done = done

    def _file(self, name: str, suffix: str = "") -> Path:
        return self._path / f"{name}.npy{suffix}"

    def _name(self, file: str) -> str:
        return repr(os.fspath(self._path / file))


def require_room(outputs: Mapping[str, Output], folder: Folder | None) -> None:
    needed = sum(output.nbytes for output in outputs.values())
    if folder:
        folder.require_room(needed)
    else:
        require_memory(needed, "Holding the result, without a path,")


def fill_in_chunks(
    compute: Callable[[range], Sequence[np.ndarray]],
    outputs: Mapping[str, Output],
    *,
    chunk_size: int,
    leading_axes: int = 1,
    n_jobs: int | None,
    folder: Folder | None,
    progress: Mapping[str, Any],
) -> list[np.ndarray]:
    """The outputs, whose rows come from ``compute(rows)``. From a claimed `folder` they are read-only memory maps.

    Rows count through the `leading_axes`, and a chunk lies along the last of them. `progress` is for the progress bar.
    """
    lengths = next(iter(outputs.values())).shape[:leading_axes]
    total, period, first = math.prod(lengths), lengths[-1], folder.done if folder else 0
    arrays: list[Any] = []
    require_room(outputs, folder)
    if folder is None:
        arrays = [np.empty(*output) for output in outputs.values()]
    elif first < total:
        arrays = [folder.open(name, output, complete=False) for name, output in outputs.items()]
    chunks = [
        range(start, min(start + chunk_size, end))
        for end in range(period, total + 1, period)
        for start in range(max(first, end - period), end, chunk_size)
    ]
    with tqdm(total=total, initial=first, delay=1, **progress) as bar:
        for rows, parts in zip(chunks, _in_order(compute, chunks, n_jobs), strict=True):
            for index, part in enumerate(parts):
                arrays[index].reshape(total, *part.shape[1:])[rows.start : rows.stop] = part
                if folder:
                    arrays[index].flush()
            if folder:
                folder.record(rows.stop)
            bar.update(len(rows))
    if folder is None:
        return arrays
    arrays.clear()  # Windows renames no file that is mapped.
    return [folder.open(name, output, complete=True) for name, output in outputs.items()]


def _in_order(compute: Callable[[range], Any], chunks: list[range], n_jobs: int | None) -> Iterator[Any]:
    task = joblib.delayed(compute)
    if joblib.parallel.get_active_backend()[0].supports_return_generator:
        yield from joblib.Parallel(n_jobs, return_as="generator")(map(task, chunks))
        return
    # Such a back end, as Ray's is, returns only whole lists, so it gets a few chunks for each worker at a time.
    with joblib.Parallel(n_jobs) as parallel:
        step = 4 * joblib.effective_n_jobs(n_jobs)
        for first in range(0, len(chunks), step):
            yield from parallel(map(task, chunks[first : first + step]))

"""Filling arrays chunk by chunk through joblib, in memory or in a folder from which a later run resumes."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import joblib
import numpy as np

from neuralhelm.support.folders import Folder, Output
from neuralhelm.support.memory import require_memory
from neuralhelm.support.progress import progress_bar

Compute = Callable[[range], Sequence[np.ndarray]]

_ROWS_COMPARED = 4


def require_room(outputs: Mapping[str, Output], folder: Folder | None) -> None:
    needed = sum(output.nbytes for output in outputs.values())
    if folder:
        folder.require_room(needed)
    else:
        require_memory(needed, "Holding the result, without a path,")


def fill_in_chunks(
    compute: Compute,
    outputs: Mapping[str, Output],
    *,
    chunk_size: int,
    leading_axes: int = 1,
    n_jobs: int | None,
    folder: Folder | None,
    accuracy: float,
    unit: str,
    verbose: bool,
) -> Sequence[np.ndarray]:
    """The outputs, whose rows come from ``compute(rows)``. From a locked and claimed `folder` they are read-only maps.

    Rows count through the `leading_axes`, and a chunk lies along the last of them. Those that another version left in
    the folder are kept if this one gives the same within `accuracy`, a relative error. `unit` names a row.
    """
    lengths = next(iter(outputs.values())).shape[:leading_axes]
    total, period = math.prod(lengths), lengths[-1]
    if folder and folder.done < total:
        _keep_only_what_matches(folder, compute, lengths, accuracy, n_jobs)
    require_room(outputs, folder)
    first = folder.done if folder else 0
    arrays: list[np.ndarray] = [] if folder else [np.empty(*output) for output in outputs.values()]
    chunks = [
        range(start, min(start + chunk_size, end))
        for end in range(period, total + 1, period)
        for start in range(max(first, end - period), end, chunk_size)
    ]
    with progress_bar(total=total, initial=first, desc="Simulating", unit=unit, verbose=verbose) as bar:
        for rows, parts in zip(chunks, _in_order(compute, chunks, n_jobs), strict=True):
            if folder:
                folder.append(parts)
            else:
                for array, part in zip(arrays, parts, strict=True):
                    _rows_of(array, lengths, rows)[:] = part
            bar.update(len(rows))
    return folder.complete_arrays() if folder else arrays


def _rows_of(array: np.ndarray, lengths: tuple[int, ...], rows: range) -> np.ndarray:
    return array.reshape(-1, *array.shape[len(lengths) :])[rows.start : rows.stop]


def _keep_only_what_matches(
    folder: Folder, compute: Compute, lengths: tuple[int, ...], accuracy: float, n_jobs: int | None
) -> None:
    """If other code made the finished rows, make some again: the last few of each run along the last leading axis."""
    if not folder.is_from_other_code:
        return
    runs = [range(start, min(start + lengths[-1], folder.done)) for start in range(0, folder.done, lengths[-1])]
    samples = [run[-_ROWS_COMPARED:] for run in runs]
    # Copies, as Windows renames no file that is mapped.
    saved = [[_rows_of(array, lengths, rows).copy() for array in folder.partial_arrays()] for rows in samples]
    differences = [
        _difference(old, new)
        for olds, news in zip(saved, _in_order(compute, samples, n_jobs), strict=True)
        for old, new in zip(olds, news, strict=True)
    ]
    if max(differences) > accuracy:
        warnings.warn(
            f"Another version of neuralhelm began this folder, and its data differ from this one's by "
            f"{max(differences):.1g} of their size. They are now in {folder.set_aside()}, and this run starts again.",
            stacklevel=2,
        )


def _difference(old: np.ndarray, new: np.ndarray) -> float:
    """Relative to the larger. NaN marks what is not measured."""
    old, new = np.nan_to_num(old), np.nan_to_num(new)
    return float(abs(old - new).max() / (max(abs(old).max(), abs(new).max()) or 1))


def _in_order(compute: Compute, chunks: list[range], n_jobs: int | None) -> Iterator[Any]:
    task = joblib.delayed(compute)
    if joblib.parallel.get_active_backend()[0].supports_return_generator:
        yield from joblib.Parallel(n_jobs, return_as="generator")(map(task, chunks))
        return
    # Such a back end, as Ray's is, returns only whole lists, so it gets a few chunks for each worker at a time.
    with joblib.Parallel(n_jobs) as parallel:
        step = 4 * joblib.effective_n_jobs(n_jobs)
        for first in range(0, len(chunks), step):
            yield from parallel(map(task, chunks[first : first + step]))

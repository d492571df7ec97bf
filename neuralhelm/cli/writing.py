"""Results on disk: replaced atomically, and never in place of an input."""

import argparse
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy.io
from matplotlib.figure import Figure

from neuralhelm.cli.inputs import Input
from neuralhelm.jobs.files import replacing, require_writable

_WRITERS: dict[str, Callable[[BinaryIO, dict[str, Any]], None]] = {
    ".npy": lambda file, named: np.save(file, *named.values()),
    ".npz": lambda file, named: np.savez(file, **named),
    ".mat": lambda file, named: scipy.io.savemat(file, named, oned_as="column"),
}
_LARGEST_MAT = 2**31
ARRAY_SUFFIXES, PICTURE_SUFFIXES = tuple(_WRITERS), (".png", ".pdf", ".svg")


def require_output(path: Path, suffixes: tuple[str, ...] | None, options: argparse.Namespace, *inputs: Path) -> None:
    """Refuse, before any work, a file that cannot be written, or is among the `inputs` or those in `options`."""
    require_writable(path, "The output")
    if suffixes and path.suffix.lower() not in suffixes:
        raise ValueError(f"{str(path)!r} must end in one of {', '.join(suffixes)}.")
    for given in (*inputs, *(each.path for each in vars(options).values() if isinstance(each, Input))):
        if path.exists() and given.exists() and path.samefile(given):
            raise ValueError(f"The output {str(path)!r} would overwrite an input.")


def add_outputs(parser: argparse.ArgumentParser, what: str, *, picture: bool) -> None:
    parser.add_argument("output", type=Path, help=f"the {what} to write: {', '.join(ARRAY_SUFFIXES)}")
    if picture:
        parser.add_argument("--picture", type=Path, help="(default: OUTPUT as .png)")


def require_outputs(options: argparse.Namespace) -> None:
    require_output(options.output, ARRAY_SUFFIXES, options)
    if "picture" in options:
        options.picture = options.picture or options.output.with_suffix(".png")
        require_output(options.picture, PICTURE_SUFFIXES, options)


def write(options: argparse.Namespace, name: str, array: np.ndarray, figure: Callable[[], Figure] | None = None) -> str:
    """Return what was written, in words. The picture is drawn only once the array is safe."""
    if options.output.suffix.lower() == ".mat" and array.nbytes > _LARGEST_MAT:
        with replacing(spare := Path(f"{options.output}.{uuid.uuid4().hex[:8]}.npy")) as file:
            np.save(file, array)
        raise ValueError(f"The result is too large for a .mat file, so it is in {str(spare)!r}.")
    with replacing(options.output) as file:
        _WRITERS[options.output.suffix.lower()](file, {name: array})
    if figure is None:
        return f"Wrote {options.output}, of shape {array.shape}."
    with replacing(options.picture) as file:
        figure().savefig(file, format=options.picture.suffix[1:].lower(), dpi=120)
    return f"Wrote {options.output}, of shape {array.shape}, and {options.picture}."

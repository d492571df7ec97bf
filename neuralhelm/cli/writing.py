"""Results on disk: replaced atomically, and never in place of an input."""

import argparse
import hashlib
import io
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import PIL.Image
import PIL.PngImagePlugin
import scipy.io
from matplotlib.figure import Figure

from neuralhelm.cli.inputs import Input
from neuralhelm.io.files import MOST_MAT_BYTES
from neuralhelm.support.files import replacing, require_writable

_WRITERS: dict[str, Callable[[BinaryIO, dict[str, Any]], None]] = {
    ".npy": lambda file, named: np.save(file, *named.values()),
    ".npz": lambda file, named: np.savez(file, **named),
    ".mat": lambda file, named: scipy.io.savemat(file, named, oned_as="column"),
}
_SIGNATURE, _DOTS_PER_INCH = "neuralhelm", 120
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
        parser.add_argument("--picture", type=Path, help="(default: OUTPUT as .png, unless another file has that name)")


def require_outputs(options: argparse.Namespace) -> None:
    require_output(options.output, ARRAY_SUFFIXES, options)
    if vars(options).get("picture"):
        require_output(options.picture, PICTURE_SUFFIXES, options)


def write(options: argparse.Namespace, name: str, array: np.ndarray, figure: Callable[[], Figure] | None = None) -> str:
    """Return what was written, in words. The picture is drawn only once the array is safe."""
    if options.output.suffix.lower() == ".mat" and array.nbytes >= MOST_MAT_BYTES:
        with replacing(spare := Path(f"{options.output}.{uuid.uuid4().hex[:8]}.npy")) as file:
            np.save(file, array)
        raise ValueError(f"The result is too large for a .mat file, so it is in {str(spare)!r}.")
    with replacing(options.output) as file:
        _WRITERS[options.output.suffix.lower()](file, {name: array})
    written = f"Wrote {options.output}, of shape {array.shape}"
    if figure is None:
        return f"{written}."
    picture = options.picture or options.output.with_suffix(".png")
    if options.picture is None and os.path.lexists(picture) and not _is_own_picture(picture):
        return f"{written}. No picture was drawn, as {picture} is another file; name one with --picture."
    with replacing(picture) as file:
        _draw(figure(), file, picture.suffix[1:].lower())
    return f"{written}, and {picture}."


def _draw(figure: Figure, file: BinaryIO, format: str) -> None:
    """A PNG is signed with a digest of its pixels, so that a later run knows it, unless someone has edited it."""
    if format != "png":
        return figure.savefig(file, format=format, dpi=_DOTS_PER_INCH)
    figure.savefig(drawn := io.BytesIO(), format=format, dpi=_DOTS_PER_INCH)
    with PIL.Image.open(drawn) as picture:
        notes = PIL.PngImagePlugin.PngInfo()
        notes.add_text(_SIGNATURE, _digest(picture))
        picture.save(file, format, pnginfo=notes, dpi=(_DOTS_PER_INCH, _DOTS_PER_INCH))


def _is_own_picture(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with PIL.PngImagePlugin.PngImageFile(path) as picture:
            return _SIGNATURE in picture.info and picture.info[_SIGNATURE] == _digest(picture)
    except (OSError, SyntaxError, ValueError):
        return False


def _digest(picture: PIL.Image.Image) -> str:
    return hashlib.sha256(picture.tobytes()).hexdigest()

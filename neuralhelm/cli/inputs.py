"""The files named on the command line, and the options that say how `neuralhelm.io` is to read them."""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from neuralhelm import io
from neuralhelm.io.arrays import ReadingOptions
from neuralhelm.io.files import ENDINGS, flag, format_by_ending, option
from neuralhelm.io.grids import LABELS
from neuralhelm.io.names import property_named


class Input(NamedTuple):
    """``FORMAT:FILE:NAME``, of which only the file is needed."""

    path: Path
    name: str | None = None
    stated_format: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Input":
        format, colon, rest = text.partition(":")
        if colon and format.lower() in ENDINGS and not Path(text).exists():
            return cls.parse(rest)._replace(stated_format=format.lower())
        file, _, name = text.rpartition(":")
        return cls(Path(file), name) if not Path(text).exists() and Path(file).is_file() else cls(Path(text))

    @property
    def format(self) -> str | None:
        return self.stated_format or format_by_ending(self.path)

    def __str__(self) -> str:
        return repr(str(self.path))


def add_table_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("text tables, where a file leaves a doubt").add_argument
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--labels", type=str.lower, choices=LABELS, help="whether the first row or column of a grid holds labels")


def add_raw_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("raw binary").add_argument
    add(
        "--shape",
        type=int,
        nargs="+",
        metavar="N",
        help="NZ NX, or NZ NY NX; for SEG-Y, take the traces in their stored order",
    )
    add("--dtype", help="such as float32, or '>f4' if it is big-endian")
    add("--order", help="the axes from slowest to fastest: xz or yxz for one trace after another; or NumPy's F or C")


def add_position_options(parser: argparse.ArgumentParser, *roles: str) -> None:
    add = parser.add_argument_group("positions, where a file leaves a doubt").add_argument
    add("--columns", metavar="NAMES", help="what each column holds, such as x,z or id,x,y,z")
    for role in roles:
        add(f"--{role}-columns", metavar="NAMES", help=f"the same, for the {role}s alone")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a first line such as 0,1 is a header")


def model_in(source: Input, role: str, options: argparse.Namespace) -> io.StoredModel:
    """`role` is "speed", "density" or "quality", and each has its own option for missing nodes."""
    fill = "fill" if role == "speed" else f"fill_{role}"
    settings = {"transpose": options.transpose, "ignore_file_spacing": options.ignore_file_spacing}
    try:
        model = io.read_model(source.path, fill=getattr(options, fill), **settings, **_settings(source, options))
    except ValueError as error:
        raise ValueError(str(error).replace(option("fill"), flag(fill))) from error
    if source.name is None and (named := property_named(model.name or "")) not in (None, role):
        raise ValueError(
            f"The only grid in {source} is {model.name}, which sounds like a {named}. To take it as the {role}, name "
            f"it as {source.path}:{model.name}."
        )
    return model


def array_in(source: Input, ndim: tuple[int, ...], options: argparse.Namespace) -> np.ndarray:
    return io.read_array(source.path, ndim=ndim, **_settings(source, options))


def stack_in(source: Input, options: argparse.Namespace) -> np.ndarray:
    """For a command that is 2-D. Only SEG-Y shows whether three axes are a volume."""
    if (array := array_in(source, (2, 3), options)).ndim == 3:
        if source.format == "segy":
            raise ValueError(
                f"{source} is a volume of shape {array.shape}, but this command is 2-D. Save slices of it."
            )
        print(
            f"neuralhelm: This command is 2-D, so {source} is taken as a stack of {len(array)} grids.", file=sys.stderr
        )
    return array


def matrix_in(source: Input, options: argparse.Namespace) -> sp.csr_array:
    return io.read_matrix(
        source.path, name=source.name, format=source.format, decimal=options.decimal, labels=options.labels
    )


def positions_in(
    source: Input, options: argparse.Namespace, *, columns: str | None = None, ndim: int | None = None
) -> np.ndarray:
    return io.read_positions(
        source.path,
        columns=columns or options.columns,
        ndim=ndim,
        name=source.name,
        format=source.format,
        decimal=options.decimal,
        header=options.header,
    )


def _settings(source: Input, options: argparse.Namespace) -> dict[str, Any]:
    """The options serve all of a command's files, so each file gets those that its format can use."""
    given, names = vars(options), ["decimal", "labels"]
    layout = ReadingOptions(given.get("shape"), given.get("dtype"))
    if (format := layout.format_for(source.path, source.stated_format)) == "raw":
        names += ["shape", "dtype", "order"]
    elif format == "segy":
        names += ["shape"]
    return {"name": source.name, "format": source.stated_format, **{name: given.get(name) for name in names}}

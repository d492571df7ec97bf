"""Options that several commands share."""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np

from neuralhelm.cli.inputs import Input, add_raw_options, add_table_options, model_in
from neuralhelm.datasets import load_fresnel
from neuralhelm.discretisation.boundaries import KINDS, sides
from neuralhelm.discretisation.schemes import SCHEMES
from neuralhelm.scattering.acquisition import Acquisition
from neuralhelm.solvers.choice import ARCHITECTURES

MODEL_HELP = (
    "speeds as (z, x) or (z, y, x): .npy, .npz, .mat, .h5, .nc, .sgy, raw binary or a text table. FILE:NAME picks one "
    "of several arrays, and FORMAT:FILE names the format"
)
ALL_SIDES = [side for pair in sides(3) for side in pair]
# A file's spacing may come from rounded coordinates.
_SAME_SPACING = 0.005


def add_command(
    commands: Any, name: str, summary: str, run: Callable[[argparse.Namespace], str]
) -> argparse.ArgumentParser:
    """`run` returns what to print."""
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run)
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda (default: auto)")
    parser.add_argument("--quiet", action="store_true", help="show no progress bar")
    return parser


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the model").add_argument
    add(
        "--spacing",
        type=float,
        nargs="+",
        metavar="H",
        help="between nodes: one number, DZ DX, or DZ DY DX (default: the file's)",
    )
    add("--ignore-file-spacing", action="store_true", help="overrule the coordinates in the files")
    add("--fill", type=float, metavar="SPEED", help="for nodes that the file of speeds lacks, or marks as missing")
    for role in ("density", "quality"):
        add(f"--fill-{role}", type=float, metavar="VALUE", help=f"the same, for the file of {role}")
    add("--transpose", action="store_true", help="the files of speed, density and quality hold (x, z) or (x, y, z)")
    add("--density", type=_number_or_input, help="a number or a file")
    add("--quality", type=_number_or_input, help="Q: a number or a file")
    add("--boundary", type=str.lower, choices=KINDS, help="(default: pml)")
    for side in ALL_SIDES:
        add(f"--{side}", type=str.lower, choices=KINDS, metavar="KIND", help="this side's boundary")
    add("--layer-width", type=int, metavar="NODES", help="of each PML or sponge (default: as accuracy needs)")
    add("--scheme", type=str.lower, choices=SCHEMES, help="(default: accurate)")
    add_table_options(parser)
    add_raw_options(parser)
    parser.add_argument("--architecture", type=str.lower, choices=ARCHITECTURES, default="auto", help="(default: auto)")
    parser.add_argument("--rtol", type=float, default=1e-7, help="(default: 1e-7)")


def model_of(source: Input, options: argparse.Namespace) -> dict[str, Any]:
    """Arguments for a problem or a survey."""
    given = {"speed": source, "density": options.density, "quality": options.quality}
    files = {name: each for name, each in given.items() if isinstance(each, Input)}
    models = {name: model_in(each, name, options) for name, each in files.items()}
    shape = models["speed"].values.shape
    boundary = {
        side: getattr(options, side) or options.boundary or "pml" for pair in sides(len(shape)) for side in pair
    }
    if absent := [side for side in ALL_SIDES if getattr(options, side) and side not in boundary]:
        raise ValueError(f"--{absent[0]} is a side of a volume, but {source} has shape {shape}.")
    for name, model in models.items():
        if model.values.ndim != len(shape):
            raise ValueError(f"The {name} in {files[name]} has shape {model.values.shape}, but the speed has {shape}.")
    spacings = {str(files[name]): model.spacing for name, model in models.items()}
    return {
        **given,
        **{name: model.values for name, model in models.items()},
        "spacing": _spacing(options.spacing, spacings, len(shape)),
        "boundary": boundary,
        "layer_width": options.layer_width,
        "scheme": options.scheme or "accurate",
    }


def axis_letters(ndim: int) -> str:
    return "zx" if ndim == 2 else "zyx"


def _spacing(
    given: list[float] | None, in_files: dict[str, tuple[float, ...] | None], ndim: int
) -> float | list[float]:
    """The option and every file that gives a spacing must agree on it."""
    names = [f"d{letter}" for letter in axis_letters(ndim)]
    if given is not None and len(given) not in (1, ndim):
        raise ValueError(
            f"For a {ndim}-D model, --spacing takes one number, or {' '.join(names).upper()}; got {len(given)}."
        )
    stated = {"--spacing": given, **in_files}
    claims = {name: np.broadcast_to(claim, ndim).tolist() for name, claim in stated.items() if claim}
    if not claims:
        raise ValueError(f"{next(iter(in_files))} does not give its spacing along every axis, so it needs --spacing.")
    (first, spacing), *others = claims.items()
    for name, other in others:
        if not np.allclose(other, spacing, rtol=_SAME_SPACING, atol=0):
            one, another = (", ".join(f"{step:g}" for step in steps) for steps in (spacing, other))
            raise ValueError(
                f"{first} gives a spacing ({', '.join(names)}) of {one}, but {name} gives {another}. To overrule the "
                "files, give both --spacing and --ignore-file-spacing."
            )
    # A survey's folder tells one number from several equal ones.
    return given[0] if given and len(given) == 1 else spacing


def add_acquisition(parser: argparse.ArgumentParser, default: str) -> None:
    summary = f"a .json of Acquisition's options, or an Institut Fresnel file (default: {default})"
    parser.add_argument("--acquisition", type=Input.parse, metavar="FILE", help=summary)
    parser.add_argument("--keep-spikes", action="store_true", help="of an Institut Fresnel file")


def fresnel_in(source: Input, options: argparse.Namespace, **settings: Any) -> tuple[np.ndarray, Acquisition]:
    return load_fresnel(source.path, keep_spikes=options.keep_spikes, decimal=vars(options).get("decimal"), **settings)


def acquisition_of(options: argparse.Namespace) -> Acquisition | None:
    if (source := options.acquisition) is None:
        return None
    if source.format == "text":
        return fresnel_in(source, options)[1]
    try:
        return Acquisition.from_json(source.path.read_bytes())
    except (ValueError, TypeError) as error:
        raise ValueError(f"{source} must be a JSON object of Acquisition's options: {error}") from error


def _number_or_input(text: str) -> float | Input:
    try:
        return float(text)
    except ValueError:
        return Input.parse(text)

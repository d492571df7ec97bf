"""Options that several commands share."""

import argparse
from collections.abc import Callable
from typing import Any

from neuralhelm.cli.reading import TEXT_SUFFIXES, Input, read_model
from neuralhelm.datasets import load_fresnel
from neuralhelm.forward.boundaries import KINDS, SIDES
from neuralhelm.forward.estimator import ARCHITECTURES
from neuralhelm.forward.schemes import SCHEMES
from neuralhelm.inverse.acquisition import Acquisition

MODEL_HELP = "speeds as (z, x): .npy, .npz, .mat, .h5, .sgy or a text table; FILE:NAME picks one of several arrays"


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
    add("--spacing", type=float, nargs="+", metavar="H", help="between nodes: one number, or DZ DX")
    add("--transpose", action="store_true", help="the files of speed, density and quality hold (x, z)")
    add("--density", type=_number_or_input, help="a number or a file")
    add("--quality", type=_number_or_input, help="Q: a number or a file")
    add("--boundary", type=str.lower, choices=KINDS, help="(default: pml)")
    for side in (side for pair in SIDES for side in pair):
        add(f"--{side}", type=str.lower, choices=KINDS, metavar="KIND", help="this side's boundary")
    add("--scheme", type=str.lower, choices=SCHEMES, help="(default: accurate)")
    parser.add_argument("--architecture", type=str.lower, choices=ARCHITECTURES, default="auto", help="(default: auto)")
    parser.add_argument("--rtol", type=float, default=1e-7, help="(default: 1e-7)")


def model_of(source: Input, options: argparse.Namespace) -> dict[str, Any]:
    """Arguments for a problem or a survey."""
    if options.spacing is None:
        raise ValueError("A model needs --spacing.")

    def grid(value: Input | float | None) -> Any:
        return (read_model(value).T if options.transpose else read_model(value)) if isinstance(value, Input) else value

    return {
        "speed": grid(source),
        "spacing": options.spacing if len(options.spacing) > 1 else options.spacing[0],
        "density": grid(options.density),
        "quality": grid(options.quality),
        "boundary": {side: getattr(options, side) or options.boundary or "pml" for pair in SIDES for side in pair},
        "scheme": options.scheme or "accurate",
    }


def add_acquisition(parser: argparse.ArgumentParser, default: str) -> None:
    summary = f"a .json of Acquisition's options, or an Institut Fresnel file (default: {default})"
    parser.add_argument("--acquisition", type=Input.parse, metavar="FILE", help=summary)


def acquisition_of(options: argparse.Namespace) -> Acquisition | None:
    if (source := options.acquisition) is None:
        return None
    if source.suffix in TEXT_SUFFIXES:
        return load_fresnel(source.path)[1]
    try:
        return Acquisition.from_json(source.path.read_bytes())
    except (ValueError, TypeError) as error:
        raise ValueError(f"{source} must be a JSON object of Acquisition's options: {error}") from error


def _number_or_input(text: str) -> float | Input:
    try:
        return float(text)
    except ValueError:
        return Input.parse(text)

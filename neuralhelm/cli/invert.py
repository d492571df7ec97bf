"""``neuralhelm invert``."""

import argparse
import json
from typing import Any

import numpy as np

from neuralhelm import Acquisition, WideBandInverter, filtered_back_projection, full_waveform_inversion, plot
from neuralhelm.cli.inputs import Input, add_raw_options, array_in
from neuralhelm.cli.options import acquisition_of, add_acquisition, add_command, fresnel_in
from neuralhelm.cli.sizes import print_image_size
from neuralhelm.cli.writing import add_outputs, require_outputs, write
from neuralhelm.scattering.samples import read_data
from neuralhelm.scattering.simulation import can_simulate


def add_to(commands: Any) -> None:
    parser = add_command(commands, "invert", "turn scattering data into an image", run)
    add = parser.add_argument
    add("data", type=Input.parse, help="(frequency, source, receiver), a stack of such, or an Institut Fresnel file")
    add_outputs(parser, "contrast", picture=True)
    add("--inverter", type=Input.parse, metavar="FILE", help="from train inverter")
    add(
        "--method",
        type=str.lower,
        choices=("network", "waveform", "linear"),
        help="(default: network with --inverter, else waveform; waveform with --inverter starts from its image)",
    )
    add_acquisition(parser, "the Fresnel file's, or the inverter's")
    add("--decimal", choices=(".", ","), metavar="MARK", help="of a Fresnel file: . or ,")
    add("--axis-offset", type=float, metavar="METRES", help="of a Fresnel file's turntable, away from the source")
    add_raw_options(parser)


def run(options: argparse.Namespace) -> str:
    require_outputs(options)
    inverter = WideBandInverter.load(options.inverter.path, device=options.device) if options.inverter else None
    method = options.method or ("network" if inverter else "waveform")
    data, acquisition = _read(options, inverter)
    if acquisition:
        print_image_size(acquisition)
    if inverter and method == "network":
        images = inverter.predict(data)
    elif method == "network":
        raise ValueError("--method network needs --inverter.")
    elif acquisition is None:
        raise ValueError(f"--method {method} needs --acquisition. For WideBNet's ring, give a .json that holds {{}}.")
    elif method == "linear":
        images = filtered_back_projection(data, acquisition)
    else:
        images = _by_waveforms(data, acquisition, inverter, options)
    first = images.reshape(-1, *images.shape[-2:])[0]
    written = write(options, "contrast", images, lambda: plot.contrast(first, acquisition=acquisition))
    return written + (_checked(inverter, data) if inverter and method == "network" else "")


def _read(options: argparse.Namespace, inverter: WideBandInverter | None) -> tuple[np.ndarray, Acquisition | None]:
    known = [acquisition_of(options), inverter.acquisition if inverter else None]
    if options.data.format == "text":
        size = next((each.image_shape[0] for each in known if each), None)
        data, own = fresnel_in(options.data, options, grid_size=size, axis_offset=options.axis_offset)
        known.append(own)
    elif options.axis_offset is not None:
        raise ValueError(f"--axis-offset is for an Institut Fresnel file, but {options.data} is not text.")
    else:
        data = array_in(options.data, (2, 3, 4), options)
    given = [each for each in known if each]
    if different := sorted({name for each in given for name in _differences(each, given[0])}):
        raise ValueError(
            f"The data, the inverter and --acquisition must agree, but they differ in {', '.join(different)}."
        )
    if not len(read_data(data, "The data", None, "")[0]):
        raise ValueError(f"{options.data} holds no sample.")
    return data, given[0] if given else None


def _differences(first: Acquisition, second: Acquisition) -> list[str]:
    """Apart from the mask, since the data themselves show what is missing."""
    one, other = (json.loads(each.to_json()) for each in (first, second))
    return [name for name in one | other if name != "mask" and one.get(name) != other.get(name)]


def _by_waveforms(
    data: np.ndarray, acquisition: Acquisition, inverter: WideBandInverter | None, options: argparse.Namespace
) -> np.ndarray:
    if data.ndim == 4:
        return np.stack([_by_waveforms(sample, acquisition, inverter, options) for sample in data])
    initial = inverter.predict(data) if inverter else None
    return full_waveform_inversion(data, acquisition, initial=initial, device=options.device, verbose=not options.quiet)


def _checked(inverter: WideBandInverter, data: np.ndarray) -> str:
    if inverter.acquisition is None or not can_simulate(inverter.acquisition):
        return ""
    check = inverter.check(data)
    text = f" The largest misfit to the data is {np.max(check.misfit):.2f}"
    if check.usual and check.usual_without_noise:
        noisy, clean = (f"{low:.2f} to {high:.2f}" for low, high in (check.usual, check.usual_without_noise))
        text += f"; in validation it was {noisy} with the noise of training, and {clean} without"
    return f"{text}."

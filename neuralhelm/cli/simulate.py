"""``neuralhelm simulate``."""

import argparse
from pathlib import Path
from typing import Any

from neuralhelm import Acquisition, datasets, simulate_scattering, simulate_survey
from neuralhelm.cli.inputs import (
    Input,
    add_position_options,
    add_raw_options,
    add_table_options,
    positions_in,
    stack_in,
)
from neuralhelm.cli.options import MODEL_HELP, acquisition_of, add_acquisition, add_command, add_model_options, model_of
from neuralhelm.cli.sizes import print_image_size, print_model_size
from neuralhelm.cli.writing import add_outputs, require_outputs, write
from neuralhelm.datasets.families import FAMILIES
from neuralhelm.scattering.simulation import SIMULATOR_SCHEMES


def add_to(commands: Any) -> None:
    survey = add_command(commands, "survey", "many sources, receivers and frequencies on one model", run_survey)
    add = survey.add_argument
    add("model", type=Input.parse, help=MODEL_HELP)
    add_outputs(survey, "data (frequency, source, receiver)", picture=False)
    for name in ("sources", "receivers"):
        add(
            f"--{name}",
            type=Input.parse,
            required=True,
            metavar="FILE",
            help="z, x or z, y, x on each row, or any columns under a header that names them",
        )
    add("--frequencies", type=float, nargs="+", required=True, metavar="F")
    add("--resume", type=Path, metavar="FOLDER", help="keep progress here, and go on from it")
    add_position_options(survey, "source", "receiver")
    add_model_options(survey)

    scattering = add_command(commands, "scattering", "the scattered field of your own contrasts", run_scattering)
    scattering.add_argument("contrast", type=Input.parse, help="a 2-D image (y, x), or a stack of them")
    add_outputs(scattering, "data", picture=False)
    add_table_options(scattering)
    add_raw_options(scattering)

    dataset = add_command(commands, "dataset", "random media and their data, for train inverter", run_dataset)
    add = dataset.add_argument
    add("family", help=", ".join(FAMILIES))
    add("folder", type=Path, help="where X.npy and y.npy go; the same command resumes")
    add("--samples", type=int, default=2000, help="(default: 2000)")
    add("--blur", type=float, default=0.75, help="of the images, in pixels (default: 0.75)")
    add("--seed", type=int, help="(default: a new one, which the folder keeps)")
    for parser in (scattering, dataset):
        add_acquisition(parser, "WideBNet's ring")
        parser.add_argument(
            "--scheme", type=str.lower, choices=SIMULATOR_SCHEMES, default="accurate", help="(default: accurate)"
        )
    for parser in (survey, dataset):
        parser.add_argument("--jobs", type=int, help="worker processes; -1 is one for each core")


def run_survey(options: argparse.Namespace) -> str:
    require_outputs(options)
    model = model_of(options.model, options)
    print_model_size(model["speed"], model["spacing"], options.frequencies)
    data = simulate_survey(
        **model,
        sources=positions_in(options.sources, options, columns=options.source_columns, ndim=model["speed"].ndim),
        receivers=positions_in(options.receivers, options, columns=options.receiver_columns, ndim=model["speed"].ndim),
        frequencies=options.frequencies,
        architecture=options.architecture,
        rtol=options.rtol,
        n_jobs=options.jobs,
        path=options.resume,
        device=options.device,
        verbose=not options.quiet,
    )
    return write(options, "data", data)


def run_scattering(options: argparse.Namespace) -> str:
    require_outputs(options)
    contrast, acquisition = stack_in(options.contrast, options), acquisition_of(options) or Acquisition()
    print_image_size(acquisition)
    data = simulate_scattering(
        contrast, acquisition, scheme=options.scheme, device=options.device, verbose=not options.quiet
    )
    return write(options, "data", data)


def run_dataset(options: argparse.Namespace) -> str:
    print_image_size((acquisition := acquisition_of(options)) or Acquisition())
    X, _ = datasets.make_scattering(
        options.family,
        options.samples,
        acquisition=acquisition,
        scheme=options.scheme,
        blur=options.blur,
        random_state=options.seed,
        n_jobs=options.jobs,
        path=options.folder,
        device=options.device,
        verbose=not options.quiet,
    )
    return f"{options.folder} holds {len(X)} samples."

"""``neuralhelm simulate``."""

import argparse
from pathlib import Path
from typing import Any

from neuralhelm import Acquisition, datasets, simulate_scattering, simulate_survey
from neuralhelm.cli.options import MODEL_HELP, acquisition_of, add_acquisition, add_command, add_model_options, model_of
from neuralhelm.cli.reading import Input, read_array, read_positions
from neuralhelm.cli.writing import add_outputs, require_outputs, write
from neuralhelm.datasets.families import FAMILIES
from neuralhelm.inverse.simulation import SCHEMES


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
            help="z, x on each row, or x, z under such a header",
        )
    add("--frequencies", type=float, nargs="+", required=True, metavar="F")
    add("--resume", type=Path, metavar="FOLDER", help="keep progress here, and go on from it")
    add_model_options(survey)

    scattering = add_command(commands, "scattering", "the scattered field of your own contrasts", run_scattering)
    scattering.add_argument("contrast", type=Input.parse, help="an image (y, x), or a stack of them")
    add_outputs(scattering, "data", picture=False)

    dataset = add_command(commands, "dataset", "random media and their data, for train inverter", run_dataset)
    add = dataset.add_argument
    add("family", help=", ".join(FAMILIES))
    add("folder", type=Path, help="where X.npy and y.npy go; the same command resumes")
    add("--samples", type=int, default=2000, help="(default: 2000)")
    add("--blur", type=float, default=0.75, help="of the images, in pixels (default: 0.75)")
    add("--seed", type=int, help="(default: a new one, which the folder keeps)")
    for parser in (scattering, dataset):
        add_acquisition(parser, "WideBNet's ring")
        parser.add_argument("--scheme", type=str.lower, choices=SCHEMES, default="accurate", help="(default: accurate)")
    for parser in (survey, dataset):
        parser.add_argument("--jobs", type=int, help="worker processes; -1 is one for each core")


def run_survey(options: argparse.Namespace) -> str:
    require_outputs(options)
    data = simulate_survey(
        **model_of(options.model, options),
        sources=read_positions(options.sources),
        receivers=read_positions(options.receivers),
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
    contrast, acquisition = read_array(options.contrast, axes=(2, 3)), acquisition_of(options) or Acquisition()
    data = simulate_scattering(
        contrast, acquisition, scheme=options.scheme, device=options.device, verbose=not options.quiet
    )
    return write(options, "data", data)


def run_dataset(options: argparse.Namespace) -> str:
    X, _ = datasets.make_scattering(
        options.family,
        options.samples,
        acquisition=acquisition_of(options),
        scheme=options.scheme,
        blur=options.blur,
        random_state=options.seed,
        n_jobs=options.jobs,
        path=options.folder,
        device=options.device,
        verbose=not options.quiet,
    )
    return f"{options.folder} holds {len(X)} samples."

"""``neuralhelm train inverter``."""

import argparse
from pathlib import Path
from typing import Any

from neuralhelm import Acquisition, WideBandInverter
from neuralhelm.cli.inputs import Input, array_in
from neuralhelm.cli.options import acquisition_of, add_acquisition, add_command
from neuralhelm.cli.writing import require_output
from neuralhelm.imaging.networks.design import INVERTER_ARCHITECTURES
from neuralhelm.imaging.noise import NOISE_MODELS
from neuralhelm.support.folders import RECORD, Folder


def add_to(commands: Any) -> None:
    parser = add_command(commands, "inverter", "train an inverter", run)
    add = parser.add_argument
    add("data", type=Input.parse, help="a folder from simulate dataset or, with --images, a file of data")
    add("output", type=Path, help="the file to write, such as inverter.safetensors")
    add("--images", type=Input.parse, metavar="FILE", help="the contrasts, (sample, y, x)")
    add_acquisition(parser, "the folder's")
    add(
        "--architecture",
        type=str.lower,
        choices=("auto", *INVERTER_ARCHITECTURES),
        default="auto",
        help="(default: auto)",
    )
    add("--minutes", type=float, help="time limit")
    add("--epochs", type=int, help="(default: 30, or no limit with --minutes)")
    add("--noise", type=float, default=1.0, help="the level drawn in training (default: 1)")
    add("--noise-model", type=str.lower, choices=NOISE_MODELS, default=NOISE_MODELS[0], help="(default: %(default)s)")
    add("--model-error", type=float, default=0.5, help="radians at the highest frequency (default: 0.5)")
    add("--seed", type=int, default=0, help="(default: 0)")


def run(options: argparse.Namespace) -> str:
    acquisition, folder = acquisition_of(options), options.data.path
    if folder.is_dir():
        options.data, options.images = Input(folder / "X.npy"), options.images or Input(folder / "y.npy")
        if acquisition is None and (text := Folder(folder).settings.get("acquisition")):
            acquisition = Acquisition.from_json(text)
    elif options.images is None:
        raise ValueError(f"{options.data} is not a folder, so --images must give the contrasts.")
    require_output(options.output, None, options, folder / RECORD)
    inverter = WideBandInverter(
        architecture=options.architecture,
        acquisition=acquisition,
        noise=options.noise,
        noise_model=options.noise_model,
        model_error=options.model_error,
        max_epochs=options.epochs,
        max_time=None if options.minutes is None else 60 * options.minutes,
        random_state=options.seed,
        device=options.device,
        verbose=not options.quiet,
    )
    try:
        inverter.fit(array_in(options.data, (3, 4), options), array_in(options.images, (3,), options))
    except KeyboardInterrupt:
        if not inverter.__sklearn_is_fitted__():
            raise
        # Under another name, so that half a run never replaces a whole one.
        inverter.save(kept := f"{options.output}.interrupted")
        raise KeyboardInterrupt(f"the best weights so far are in {kept}") from None
    inverter.save(options.output)
    error = "" if inverter.best_validation_loss_ is None else f", validation error {inverter.best_validation_loss_:.2g}"
    return f"Wrote {options.output}: {inverter.architecture_} after {inverter.n_iter_} epochs{error}."

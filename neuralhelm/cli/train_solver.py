"""``neuralhelm train solver``."""

import argparse
import dataclasses
import os
from pathlib import Path
from typing import Any

from neuralhelm.cli.inputs import Input, add_raw_options, add_table_options, stack_in
from neuralhelm.cli.options import add_command
from neuralhelm.cli.writing import require_output
from neuralhelm.learning.losses import LOSSES
from neuralhelm.mgcfnn.configuration import SHIPPED, NetworkConfiguration, shipped_name
from neuralhelm.solvers.kinds import LAYERED, TWO_GRID
from neuralhelm.solvers.networks import LEARNED_ARCHITECTURES
from neuralhelm.training.train import DEFAULT_GRID_SIZE, DEFAULT_MINUTES, train_solver


def add_to(commands: Any) -> None:
    solver = add_command(commands, "solver", "train a solver's network", run)
    add = solver.add_argument
    add("output", help="the weight file to write, such as two-grid.safetensors")
    add(
        "--architecture",
        type=str.lower,
        choices=LEARNED_ARCHITECTURES,
        help="(default: that of --weights, or two-grid)",
    )
    add("--weights", help="a weight file to start from, or 'shipped' (default: start from nothing)")
    add(
        "--media", type=Input.parse, help="a file of 2-D speeds, (ny, nx) or (count, ny, nx) (default: generated media)"
    )
    add("--loss", choices=LOSSES, default="residual", help="'solution' is supervised (default: residual)")
    add("--applications", type=int, help="iterations that the loss looks through")
    add("--minutes", type=float, help=f"time limit (default: {DEFAULT_MINUTES:g}, or none with --steps)")
    add("--steps", type=int, help="limit on the number of steps")
    add("--learning-rate", type=float)
    add(
        "--checkpoint",
        help="a file to save progress in and resume from (default: OUTPUT.checkpoint, removed at the end)",
    )
    add("--seed", type=int, default=0, help="(default: 0)")
    add_table_options(solver)
    add_raw_options(solver)
    add = solver.add_argument_group("the paper's networks").add_argument
    add("--points-per-wavelength", type=float, help="of the slowest wave")
    add("--grid-size", type=int, help=f"(default: {DEFAULT_GRID_SIZE})")
    add("--sweeps", type=int, nargs="+", help="layers each way, for each level from the finest")
    add("--channels", type=int, help="complex channels")


def _architecture(options: argparse.Namespace) -> str | NetworkConfiguration | None:
    """The named architecture, resized if the options say so."""
    name = options.architecture
    if options.sweeps is None and options.channels is None:
        return name
    if name in (None, TWO_GRID, LAYERED):
        raise ValueError("--sweeps and --channels are for the paper's networks; name one with --architecture.")
    base = SHIPPED[shipped_name(name, options.points_per_wavelength)]
    sweeps = options.sweeps or base.sweeps
    fourier = {"mgcnn": 0, "mgcfnn": min(2, len(sweeps) - 1)}.get(name, len(sweeps))
    channels = base.channels if options.channels is None else options.channels
    configuration = dataclasses.replace(base, sweeps=sweeps, fourier_levels=fourier, channels=channels)
    if configuration.architecture != name:
        raise ValueError(f"{name} cannot have {len(sweeps)} level(s): that would be {configuration.architecture}.")
    return configuration


def run(options: argparse.Namespace) -> str:
    require_output(Path(options.output), None, options, *[Path(options.weights)] if options.weights else [])
    minutes = DEFAULT_MINUTES if options.minutes is None and options.steps is None else options.minutes
    checkpoint = options.checkpoint or f"{options.output}.checkpoint"
    try:
        history = train_solver(
            options.output,
            architecture=_architecture(options),
            weights=options.weights,
            media=stack_in(options.media, options) if options.media else None,
            loss=options.loss,
            applications=options.applications,
            points_per_wavelength=options.points_per_wavelength,
            grid_size=options.grid_size,
            max_time=None if minutes is None else 60 * minutes,
            max_steps=options.steps,
            learning_rate=options.learning_rate,
            checkpoint=checkpoint,
            random_state=options.seed,
            device=options.device,
            verbose=not options.quiet,
        )
    except KeyboardInterrupt:
        raise KeyboardInterrupt("run the same command to resume") from None
    if options.checkpoint is None:
        os.remove(checkpoint)
    return f"Wrote {options.output} after {len(history)} steps."

"""The ``neuralhelm`` command."""

import argparse
import sys
from collections.abc import Sequence

from neuralhelm import __version__
from neuralhelm.forward.training import DEFAULT_MINUTES, train_solver


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="neuralhelm", description="Learned solvers for time-harmonic waves.")
    parser.add_argument("--version", action="version", version=__version__)
    train = parser.add_subparsers(required=True, metavar="command").add_parser("train", help="train a network")
    summary = "train the two-grid solver's network on random matrices"
    solver = train.add_subparsers(required=True, metavar="network").add_parser(
        "solver", help=summary, description=summary
    )
    solver.add_argument("output", help="the weight file to write, such as two-grid.safetensors")
    solver.add_argument("--weights", help="a weight file to start from (default: start from nothing)")
    solver.add_argument(
        "--minutes", type=float, help=f"time limit (default: {DEFAULT_MINUTES:g}, or none with --steps)"
    )
    solver.add_argument("--steps", type=int, help="limit on the number of steps")
    solver.add_argument("--seed", type=int, default=0, help="(default: 0)")
    solver.add_argument("--device", default="auto", help="auto, cpu or cuda (default: auto)")
    solver.add_argument("--quiet", action="store_true", help="show no progress bar")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    minutes = DEFAULT_MINUTES if options.minutes is None and options.steps is None else options.minutes
    try:
        history = train_solver(
            options.output,
            weights=options.weights,
            max_time=None if minutes is None else 60 * minutes,
            max_steps=options.steps,
            random_state=options.seed,
            device=options.device,
            verbose=not options.quiet,
        )
    except (ValueError, OSError, MemoryError) as error:
        print(f"neuralhelm: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("neuralhelm: interrupted", file=sys.stderr)
        return 130
    print(f"Wrote {options.output} after {len(history)} steps.")
    return 0

"""The ``neuralhelm`` command."""

import argparse
import contextlib
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence

import torch

from neuralhelm import ConvergenceError, TrainingError, __version__
from neuralhelm.cli import invert, simulate, solve, train_inverter, train_solver

FAILED, NOT_CONVERGED, INTERRUPTED = 1, 3, 130

_EXPLAINED = ValueError, TypeError, OSError, MemoryError, ImportError, TrainingError, torch.OutOfMemoryError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="neuralhelm",
        description="Learned solvers for time-harmonic waves.",
        epilog="Exit status: 0 done, 1 failed, 2 bad usage, 3 not converged, 130 interrupted.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    solve.add_to(commands)
    simulate.add_to(commands.add_parser("simulate", help="make data").add_subparsers(required=True, metavar="what"))
    networks = commands.add_parser("train", help="train a network").add_subparsers(required=True, metavar="network")
    train_solver.add_to(networks)
    train_inverter.add_to(networks)
    invert.add_to(commands)
    return parser


@contextlib.contextmanager
def _printing_notes() -> Iterator[None]:
    """Warnings, and the readers' word of which array they took, as plain lines on standard error."""
    readers, handler = logging.getLogger("neuralhelm.io"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("neuralhelm: %(message)s"))
    with contextlib.ExitStack() as undo, warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"neuralhelm: {message}", file=sys.stderr)
        undo.callback(readers.setLevel, readers.level)
        undo.callback(readers.removeHandler, handler)
        readers.setLevel(logging.INFO)
        readers.addHandler(handler)
        yield


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(solve.with_places_joined(sys.argv[1:] if arguments is None else arguments))
    try:
        with _printing_notes():
            print(options.run(options))
    except (*_EXPLAINED, ConvergenceError) as error:
        print(f"neuralhelm: {error}", file=sys.stderr)
        return NOT_CONVERGED if isinstance(error, ConvergenceError) else FAILED
    except KeyboardInterrupt as interruption:
        print("; ".join(["neuralhelm: interrupted", *interruption.args]), file=sys.stderr)
        return INTERRUPTED
    return 0

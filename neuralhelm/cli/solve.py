"""``neuralhelm solve``."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from neuralhelm import ConvergenceError, HelmholtzProblem, NeuralHelmholtzPreconditioner, SolveResult, plot
from neuralhelm.cli.inputs import Input, add_position_options, array_in, matrix_in, positions_in
from neuralhelm.cli.options import ALL_SIDES, MODEL_HELP, add_command, add_model_options, axis_letters, model_of
from neuralhelm.cli.sizes import print_model_size
from neuralhelm.cli.writing import add_outputs, require_outputs, write
from neuralhelm.io.files import flag

_FOR_MODELS = (
    "frequency",
    "source",
    "spacing",
    "transpose",
    "fill",
    "fill_density",
    "fill_quality",
    "ignore_file_spacing",
    "density",
    "quality",
    "scheme",
    "boundary",
    "layer_width",
    *ALL_SIDES,
)


def add_to(commands: Any) -> None:
    parser = add_command(commands, "solve", "find the wave in a model, or solve with your own matrix", run)
    add = parser.add_argument
    add("input", type=Input.parse, help=f"{MODEL_HELP}. With --rhs, a matrix: .mtx, .npz or .mat")
    add_outputs(parser, "field", picture=True)
    add("--frequency", type=float, help="cycles per unit time")
    add("--source", type=_place, action="append", metavar="PLACE", help="Z X, or Z Y X; repeat it for more fields")
    add("--rhs", type=Input.parse, metavar="FILE", help="the matrix's right-hand sides: (n,), (n, k) or its grid")
    add("--coordinates", type=Input.parse, metavar="FILE", help="the place of each of the matrix's unknowns, one a row")
    add("--max-iter", type=int, default=500, help="(default: 500)")
    add_model_options(parser)
    add_position_options(parser)


def with_places_joined(arguments: Sequence[str]) -> list[str]:
    """Make one word of ``--source`` and its numbers. An option of any length would also take the files after it."""
    if list(arguments[:1]) != ["solve"]:
        return list(arguments)
    joined: list[str] = []
    for word in arguments:
        name, equals, _ = joined[-1].partition("=") if joined else ("", "", "")
        # argparse takes any beginning of a name that fits no other.
        if name.startswith("--so") and "--source".startswith(name) and _is_number(word):
            joined[-1] += f"{' ' if equals else '='}{word}"
        else:
            joined.append(word)
    return joined


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _place(text: str) -> list[float]:
    if len(words := text.split()) not in (2, 3) or not all(map(_is_number, words)):
        raise argparse.ArgumentTypeError(f"expected the numbers Z X, or Z Y X for a volume; got {text!r}")
    return [float(word) for word in words]


def run(options: argparse.Namespace) -> str:
    require_outputs(options)
    return _with_model(options) if options.rhs is None else _with_matrix(options)


def _with_model(options: argparse.Namespace) -> str:
    if options.frequency is None or options.source is None:
        raise ValueError("A model needs --frequency and --source; a matrix needs --rhs.")
    if options.coordinates:
        raise ValueError("--coordinates is for a matrix, which also needs --rhs.")
    model = model_of(options.input, options)
    shape = model["speed"].shape
    if wrong := [place for place in options.source if len(place) != len(shape)]:
        raise ValueError(
            f"{options.input} has shape {shape}, so --source takes {' '.join(axis_letters(len(shape)).upper())}; got "
            f"{len(wrong[0])} numbers. An axis of length one in a file does not count."
        )
    print_model_size(model["speed"], model["spacing"], [options.frequency])
    problem = HelmholtzProblem(frequency=options.frequency, **model)
    b = problem.point_source(options.source if len(options.source) > 1 else options.source[0])
    result = _solve(_fitted(problem, options), b)
    field = problem.field(result.x)
    first = field.reshape(-1, *problem.speed.shape)[0]
    figure = partial(plot.wave, problem.speed, first, history=result.history, spacing=problem.spacing)
    return f"{result.message} {write(options, 'field', field, figure)}"


def _with_matrix(options: argparse.Namespace) -> str:
    if given := [name for name in _FOR_MODELS if getattr(options, name)]:
        raise ValueError(f"{flag(given[0])} is for a model, but --rhs says that the input is a matrix.")
    A, b = matrix_in(options.input, options), array_in(options.rhs, (1, 2, 3), options)
    is_vector = b.shape in ((A.shape[0], 1), (1, A.shape[0]))
    if options.rhs.format == "mat" and b.ndim > 1 and A.shape[0] not in b.shape:
        raise ValueError(f"{options.rhs} holds a grid, whose nodes MATLAB numbers by columns. Save it as b(:).")
    precond = _fitted(A, options, positions_in(options.coordinates, options) if options.coordinates else None)
    result = _solve(precond, b.ravel() if is_vector else b)
    first = result.x[:, 0] if result.x.size > A.shape[0] else result.x
    figure = partial(plot.wave, None, precond.to_grid(first), history=result.history)
    return f"{result.message} {write(options, 'field', result.x, figure)}"


def _fitted(
    A: Any, options: argparse.Namespace, coordinates: np.ndarray | None = None
) -> NeuralHelmholtzPreconditioner:
    settings = {name: getattr(options, name) for name in ("architecture", "device", "rtol", "max_iter")}
    return NeuralHelmholtzPreconditioner(verbose=not options.quiet, **settings).fit(A, coordinates=coordinates)


def _solve(precond: NeuralHelmholtzPreconditioner, b: np.ndarray) -> SolveResult:
    if not (result := precond.solve_with_info(b)).converged:
        raise ConvergenceError(result.message)
    return result

"""``neuralhelm solve``."""

import argparse
from functools import partial
from typing import Any

import numpy as np

from neuralhelm import ConvergenceError, HelmholtzProblem, NeuralHelmholtzPreconditioner, SolveResult, plot
from neuralhelm.cli.inputs import Input, array_in, flag, matrix_in
from neuralhelm.cli.options import MODEL_HELP, add_command, add_model_options, model_of
from neuralhelm.cli.sizes import print_model_size
from neuralhelm.cli.writing import add_outputs, require_outputs, write
from neuralhelm.discretisation.boundaries import SIDES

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
    *SIDES[0],
    *SIDES[1],
)


def add_to(commands: Any) -> None:
    parser = add_command(commands, "solve", "find the wave in a model, or solve with your own matrix", run)
    add = parser.add_argument
    add("input", type=Input.parse, help=f"{MODEL_HELP}. With --rhs, a matrix: .mtx, .npz or .mat")
    add_outputs(parser, "field", picture=True)
    add("--frequency", type=float, help="cycles per unit time")
    add("--source", type=float, nargs=2, action="append", metavar=("Z", "X"), help="may be repeated, for a field each")
    add("--rhs", type=Input.parse, metavar="FILE", help="the matrix's right-hand sides: (n,), (n, k) or its grid")
    add("--max-iter", type=int, default=500, help="(default: 500)")
    add_model_options(parser)


def run(options: argparse.Namespace) -> str:
    require_outputs(options)
    return _with_model(options) if options.rhs is None else _with_matrix(options)


def _with_model(options: argparse.Namespace) -> str:
    if options.frequency is None or options.source is None:
        raise ValueError("A model needs --frequency and --source; a matrix needs --rhs.")
    model = model_of(options.input, options)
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
    A, b = matrix_in(options.input, options), array_in(options.rhs, (1, 2), options)
    if options.rhs.format == "mat" and b.ndim == 2 and A.shape[0] not in b.shape:
        raise ValueError(f"{options.rhs} holds a grid, whose nodes MATLAB numbers by columns. Save it as b(:).")
    precond = _fitted(A, options)
    result = _solve(precond, b.ravel() if b.shape in ((A.shape[0], 1), (1, A.shape[0])) else b)
    figure = partial(plot.wave, None, result.x.reshape(*precond.grid_shape_, -1)[:, :, 0], history=result.history)
    return f"{result.message} {write(options, 'field', result.x, figure)}"


def _fitted(A: Any, options: argparse.Namespace) -> NeuralHelmholtzPreconditioner:
    settings = {name: getattr(options, name) for name in ("architecture", "device", "rtol", "max_iter")}
    return NeuralHelmholtzPreconditioner(verbose=not options.quiet, **settings).fit(A)


def _solve(precond: NeuralHelmholtzPreconditioner, b: np.ndarray) -> SolveResult:
    if not (result := precond.solve_with_info(b)).converged:
        raise ConvergenceError(result.message)
    return result

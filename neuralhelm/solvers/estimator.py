"""The estimator for the forward problem: validation, conversion and fitted state."""

import dataclasses
import warnings
from typing import Any, Self

import torch
from scipy.linalg import LinAlgWarning
from scipy.sparse.linalg import LinearOperator
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from neuralhelm.discretisation.assembly import Discretisation
from neuralhelm.discretisation.problem import HelmholtzProblem
from neuralhelm.learning.weights import WeightFile
from neuralhelm.linalg.adjoint import solve_differentiably
from neuralhelm.linalg.dispatch import is_tracked
from neuralhelm.linalg.errors import ConvergenceError
from neuralhelm.linalg.krylov import Ending
from neuralhelm.linalg.stencil import shape_in_words
from neuralhelm.mgcfnn.configuration import PAPER_ARCHITECTURES
from neuralhelm.multigrid.volume.cycle import counting_inner_steps
from neuralhelm.solvers.accurate_inverse import AccurateInverse
from neuralhelm.solvers.choice import Request
from neuralhelm.solvers.kinds import LAYERED, TWO_GRID, Workload
from neuralhelm.solvers.networks import LEARNED_ARCHITECTURES, Network, load_weights, network_from
from neuralhelm.solvers.result import SolveResult
from neuralhelm.solvers.solver import SINGULAR, Solver, Stopping
from neuralhelm.solvers.systems import equation_behind, system_to_solve
from neuralhelm.support.columns import Columns
from neuralhelm.support.files import PathLike
from neuralhelm.support.inputs import Numbers, require_choice
from neuralhelm.support.memory import CPU, recycling
from neuralhelm.support.progress import progress_bar, say


class OutsideTrainingWarning(UserWarning):
    """The matrix is unlike those that a network was trained on."""


class NeuralHelmholtzPreconditioner(BaseEstimator):
    """A solver for Helmholtz matrices in two or three dimensions, and a preconditioner for SciPy's.

    `fit` does all the work that depends on the matrix, once. It uses trained weights, and trains only if asked.

    Parameters
    ----------
    architecture : {"auto", "two-grid", "layered", "exact", "mgcfnn", "mgfnn", "mgcnn", "fnn"}, default="auto"
        ``"two-grid"`` is the learned cycle. ``"layered"``, for 3-D grids, has the 3-D cycle's layered solves without
        its coarse grid. ``"exact"`` factors the matrix: by nested dissection on a grid, and by SciPy's ``splu``
        otherwise. ``"auto"`` takes what should be quickest, and the next method that fits in memory if that stalls.
        The others are the MGCFNN paper's networks, which are for its five-point operator with a sponge.
    weights : path, optional
        A file from `train_solver`, to use in place of the shipped weights. If it holds one of the paper's networks,
        ``"auto"`` means that network.
    fine_tune_steps : int, default=0
        Steps of training on the matrix itself, during `fit`, if a network is used.
    iteration : {"krylov", "stationary"}, default="krylov"
        How `solve` iterates. ``"stationary"`` is the paper's stand-alone solver, ``x += M (b - A x)``.
    device : str or torch.device, default="auto"
        ``"cpu"``, ``"cuda"`` or such as ``"cuda:1"``. ``"auto"`` takes a GPU if one works and the job fits on it.
    rtol : float, default=1e-7
        The relative residual ``|b - A x| / |b|`` at which `solve` stops.
    max_iter : int, default=500
        The most iterations that `solve` takes.
    verbose : bool, default=False
        Whether to report the method and the progress of solves on standard error.

    Attributes
    ----------
    architecture_ : str
        The method in use. Under ``"auto"``, it changes when a method stalls. It also changes when one call or one
        operator gets enough right-hand sides to pay for factoring, if `weights`, `fine_tune_steps` and `iteration`
        are left alone.
    reason_ : str
        The method in words, and why it was chosen.
    grid_shape_ : tuple of int
        The grid, (ny, nx) or (nz, ny, nx), absorbing layers included; (1, n) for a matrix with no grid.
    network_ : torch.nn.Module
        A copy of the network, on the CPU. Factors have none, and nor has a single layered solve.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.sparse.linalg import gmres
    >>> from neuralhelm import HelmholtzProblem, NeuralHelmholtzPreconditioner
    >>> problem = HelmholtzProblem(np.full((300, 300), 1500.0), frequency=12.0, spacing=10.0)
    >>> A, b = problem.matrix(), problem.point_source((500.0, 1500.0))
    >>> precond = NeuralHelmholtzPreconditioner().fit(A)
    >>> u, info = gmres(A, b, M=precond.as_linear_operator(), rtol=1e-7)
    >>> info, precond.architecture_
    (0, 'two-grid')
    >>> precond.solve_with_info(b).converged
    True
    """

    _solver: Solver
    # The fitted problem's equation, if autograd can follow that back to a model. A copy has lost that history.
    _followed: Discretisation | None = None
    _has_lost_history = False

    def __init__(
        self,
        *,
        architecture: str = "auto",
        weights: PathLike | None = None,
        fine_tune_steps: int = 0,
        iteration: str = "krylov",
        device: str | torch.device = "auto",
        rtol: float = 1e-7,
        max_iter: int = 500,
        verbose: bool = False,
    ) -> None:
        self.architecture = architecture
        self.weights = weights
        self.fine_tune_steps = fine_tune_steps
        self.iteration = iteration
        self.device = device
        self.rtol = rtol
        self.max_iter = max_iter
        self.verbose = verbose

    def fit(
        self, A: Any, y: None = None, *, grid_shape: tuple[int, ...] | None = None, coordinates: Numbers | None = None
    ) -> Self:
        """Prepare to solve with a matrix.

        Parameters
        ----------
        A : HelmholtzProblem, or SciPy sparse matrix of shape (n, n)
            In any format, real or complex. It is copied, so changing it afterwards has no effect.
        y : None
            There for scikit-learn's tools.
        grid_shape : (ny, nx) or (nz, ny, nx), optional
            The grid whose nodes `A` numbers in C order. It is found from the matrix if not given.
        coordinates : array_like of shape (n, 2) or (n, 3), optional
            The place of each unknown. If they fill a tensor grid, `A` may number them in any order. Vectors stay in
            `A`'s order, and the axes of `grid_shape_` follow these columns.

        Raises
        ------
        SingularMatrixError
            If a row is zero, or factoring meets a zero pivot.
        MemoryError
            Before allocating more than is free.

        Warns
        -----
        OutsideTrainingWarning
            If one of the paper's networks is given a matrix that it was not trained for.
        """
        # A fit that fails must not leave the last matrix to be solved with.
        if self.__sklearn_is_fitted__():
            del self._solver
        if y is not None:
            raise TypeError("fit takes only the matrix. Give grid_shape by name, and the right-hand side to solve.")
        self._stopping(None)
        request = self._request()
        self._solver = Solver(system_to_solve(A, request.architecture, grid_shape, coordinates), request)
        has_history = isinstance(A, HelmholtzProblem) and A.discretisation.model.has_history
        self._followed, self._has_lost_history = A.discretisation if has_history else None, False
        if departures := self._solver.methods.departures:
            warnings.warn(
                f"The weights of {request.architecture} are not for this matrix: {'; '.join(departures)}. "
                'It may converge slowly or not at all. Use architecture="auto", or fine-tune with fine_tune_steps.',
                OutsideTrainingWarning,
                stacklevel=2,
            )
        if self._solver.methods.is_singular:
            warnings.warn(f"{SINGULAR} Only a b in its range can be solved for.", LinAlgWarning, stacklevel=2)
        if self.verbose:
            say(self._summary())
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"_followed": None, "_has_lost_history": True} if self._followed else state

    def __sklearn_is_fitted__(self) -> bool:
        return "_solver" in vars(self)

    @property
    def architecture_(self) -> str:
        return self._fitted.methods.architecture

    @property
    def reason_(self) -> str:
        return f"{self._fitted.methods.kind.value}: {self._fitted.methods.reason}"

    @property
    def grid_shape_(self) -> tuple[int, ...]:
        return self._fitted.system.matrix.grid_shape

    @property
    def network_(self) -> Network:
        return network_from(self._weights_in_use())

    def to_grid(self, x: Any) -> Any:
        """Vectors of shape (n,) or (n, k) as complex128 values on the grid, with a first axis for the k columns."""
        columns = self._fitted.system.columns(x, "x")
        fields = (
            columns.as_fields(x.to_dense()) if isinstance(x, torch.Tensor) else columns.read(slice(None)).numpy().copy()
        )
        return fields if columns.shape == columns.values.shape else fields[0]

    def save_weights(self, path: PathLike) -> None:
        """Write the network's weights, as fine-tuning left them, to a file for ``weights=``."""
        self._weights_in_use().save(path)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        settings = super().__repr__(N_CHAR_MAX)
        return f"{settings}\n  {self._summary()}" if self.__sklearn_is_fitted__() else settings

    def as_linear_operator(self) -> LinearOperator:
        """The inverse of A, for ``M=`` in a Krylov solver or ``OPinv=`` in ``eigs``.

        Under ``"auto"`` and ``"exact"``, each application solves to a residual of 1e-10, or `rtol` if that is tighter,
        or as far as rounding allows. It raises `ConvergenceError` if it cannot. The last solution is remembered, so
        SciPy's ``gmres`` pays for one solve. ``"auto"`` factors the matrix if the cycle stalls, or once the operator
        has had enough vectors to pay for that.

        ``"two-grid"`` in 2-D, ``"layered"`` and the paper's networks give a cheap fixed linear map that is only close
        to the inverse. It suits preconditioning a nearby matrix, and is wrong for ``eigs``. The 3-D cycle is not
        linear, so there ``"two-grid"`` gives the accurate inverse too.

        Either has ``rmatvec`` and ``matmat``, is real if A is, and outlives this estimator.
        """
        solver = self._fitted
        return solver.fixed_map() or AccurateInverse(solver, self._stopping(None), may_factor=self._may_factor)

    def solve(self, b: Any, *, x0: Any = None, rtol: float | None = None, trans: str = "N") -> Any:
        """Solve ``A x = b``.

        Parameters
        ----------
        b : array or Tensor of shape (n,), (n, k) or `grid_shape_`
            One right-hand side or k of them.
        x0 : array or Tensor shaped like `b`, optional
            A first guess.
        rtol : float, optional
            Replaces the estimator's for this call.
        trans : {"N", "T", "H"}, default="N"
            Solve with A, its transpose or its conjugate transpose.

        Returns
        -------
        x : complex128, shaped like `b`
            A tensor gives a tensor on the same device, which autograd can follow back to `b`. So does any `b` if the
            fitted problem's speed, density or quality requires a gradient.

        Raises
        ------
        ConvergenceError
            If the true residual of any right-hand side misses the tolerance.
        SingularMatrixError
            If the cycle stalls, and factoring then meets a zero pivot.
        """
        follows_model = self._followed is not None and self._followed.model.requires_grad
        if follows_model or is_tracked(b if isinstance(b, torch.Tensor) else None):
            return self._solve_differentiably(b, x0, rtol, trans)
        result = self.solve_with_info(b, x0=x0, rtol=rtol, trans=trans)
        if not result.converged:
            raise ConvergenceError(result.message)
        return result.x

    def solve_with_info(self, b: Any, *, x0: Any = None, rtol: float | None = None, trans: str = "N") -> SolveResult:
        """Like `solve`, but return a `SolveResult`, whether or not the tolerance is met."""
        solver, stopping = self._fitted, self._stopping(rtol)
        sources, guesses, workload = self._prepare(b, x0, trans)
        endings: list[Ending] = []
        histories: list[list[float]] = []
        inner_steps = [0]

        def report(residual: float) -> None:
            bar.set_postfix(residual=f"{residual:.1e}", refresh=False)
            bar.update(0)

        def solve_group(group: slice) -> torch.Tensor:
            rhs, guess = _turned(sources.read(group), trans), _turned(guesses.read(group), trans) if guesses else None
            with counting_inner_steps() as tally:
                outcome = solver.solve(rhs, stopping, transposed=trans != "N", x0=guess, report=report)
            inner_steps.append(sum(tally))
            endings.extend(outcome.endings)
            histories.extend(outcome.histories)
            bar.update(len(rhs))
            return _turned(outcome.x, trans)

        bar = progress_bar(total=sources.count, desc="Solving", unit="source", delay=0, verbose=self.verbose)
        with bar, recycling():
            x = sources.map(solve_group, solver.group_size(workload))
        return dataclasses.replace(solver.summary(x, endings, histories, stopping), inner_iterations=max(inner_steps))

    def _solve_differentiably(self, b: Any, x0: Any, rtol: float | None, trans: str) -> torch.Tensor:
        solver, stopping = self._fitted, self._stopping(rtol)
        followed = self._followed or equation_behind(b, solver.system)
        if self._has_lost_history:
            raise ValueError("This is a copy, which autograd cannot follow back to the model. Fit the problem again.")
        sources, guesses, _ = self._prepare(b, x0, trans)
        # The first guess is for the first solve alone, not for the adjoint's.
        unused = [_turned(guesses.read(slice(None)), trans)] if guesses else []

        def solve(fields: torch.Tensor, *, transposed: bool) -> torch.Tensor:
            return solver.solutions(
                fields, stopping=stopping, transposed=transposed, x0=unused.pop() if unused else None
            )

        given = b.to_dense() if isinstance(b, torch.Tensor) else None
        fields = (
            sources.read(slice(None)).to(followed.model.home if followed else CPU)
            if given is None
            else sources.as_fields(given)
        )
        # Made afresh, so that each solve can have a backward pass of its own.
        matrix = followed.matrix_for_gradients() if followed else None
        x = solve_differentiably(solve, matrix, _turned(fields, trans), transposed=trans != "N")
        return sources.as_given(_turned(x, trans))

    def _prepare(self, b: Any, x0: Any, trans: str) -> tuple[Columns, Columns | None, Workload]:
        """Check the arguments of a solve, and let the solver choose again for so many right-hand sides."""
        require_choice(trans, "trans", ("N", "T", "H"))
        system = self._solver.system
        sources, guesses = system.columns(b, "b"), None if x0 is None else system.columns(x0, "x0")
        if guesses and guesses.count != sources.count:
            raise ValueError(f"x0 must have the shape of b, {sources.shape}; its shape is {guesses.shape}.")
        workload = Workload(sources.count, results_held=sources.count)
        if self._may_factor:
            self._solver.methods.prepare_for(workload)
        return sources, guesses, workload

    @property
    def _may_factor(self) -> bool:
        """Someone who has tuned the cycle wants it used, however many right-hand sides come."""
        return self.weights in (None, "shipped") and not self.fine_tune_steps and self.iteration == "krylov"

    @property
    def _fitted(self) -> Solver:
        check_is_fitted(self)
        return self._solver

    def _weights_in_use(self) -> WeightFile:
        if self._fitted.methods.weights is None or not self._fitted.methods.has_network:
            raise AttributeError(f"There is no network, because the matrix is solved by {self.reason_}.")
        return self._fitted.methods.weights

    def _summary(self) -> str:
        return f"{self.architecture_} on {shape_in_words(self.grid_shape_)} unknowns, by {self.reason_}"

    def _request(self) -> Request:
        request = Request(self.architecture, self.device, None, self.fine_tune_steps, self.verbose)
        if self.weights is None or self.weights == "shipped":
            return request
        # The 3-D cycle's network is that of its layered solves.
        fitting = (TWO_GRID, LAYERED) if self.architecture == TWO_GRID else (self.architecture,)
        weights = load_weights(self.weights, fitting if self.architecture in LEARNED_ARCHITECTURES else ())
        is_named_by_file = self.architecture == "auto" and weights.architecture in PAPER_ARCHITECTURES
        architecture = weights.architecture if is_named_by_file else self.architecture
        return dataclasses.replace(request, architecture=architecture, weights=weights)

    def _stopping(self, rtol: float | None) -> Stopping:
        require_choice(self.iteration, "iteration", ("krylov", "stationary"))
        return Stopping(self.rtol if rtol is None else rtol, self.max_iter, self.iteration == "stationary")


def _turned(fields: torch.Tensor, trans: str) -> torch.Tensor:
    """A solve with the conjugate transpose is one with the transpose, between two conjugations."""
    return fields.conj_physical() if trans == "H" else fields

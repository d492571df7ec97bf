"""The estimator for the forward problem: validation, conversion and fitted state."""

import dataclasses
import numbers
import warnings
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from scipy.linalg import LinAlgWarning
from scipy.sparse.linalg import LinearOperator
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from neuralhelm.discretisation.problem import HelmholtzProblem
from neuralhelm.learning.weights import WeightFile
from neuralhelm.linalg.adjoint import solve_differentiably
from neuralhelm.linalg.cpu.simd import LANES
from neuralhelm.linalg.dispatch import is_tracked
from neuralhelm.linalg.errors import ConvergenceError
from neuralhelm.linalg.krylov import Ending
from neuralhelm.linalg.system import System
from neuralhelm.linalg.vectors import normalised, rescaled
from neuralhelm.solvers.methods import Kind
from neuralhelm.solvers.networks import LEARNED_ARCHITECTURES, TWO_GRID, Network, load_weights, network_from
from neuralhelm.solvers.result import SolveResult
from neuralhelm.solvers.solver import Request, Solver, has_room_for_blocks
from neuralhelm.support.columns import Columns
from neuralhelm.support.devices import require_device
from neuralhelm.support.files import PathLike
from neuralhelm.support.inputs import require_choice, require_count
from neuralhelm.support.memory import CPU, recycling
from neuralhelm.support.progress import progress_bar, say

ARCHITECTURES = ("auto", "exact", *LEARNED_ARCHITECTURES)

_TRANSPOSES = "N", "T", "H"
_SINGULAR = "The matrix is singular to working precision."


class OutsideTrainingWarning(UserWarning):
    """The matrix is unlike those that a network was trained on."""


class NeuralHelmholtzPreconditioner(BaseEstimator):
    """A solver for 2-D Helmholtz matrices, and a preconditioner for SciPy's.

    `fit` does all the work that depends on the matrix, once. It uses trained weights, and trains only if asked.

    Parameters
    ----------
    architecture : {"auto", "two-grid", "exact", "mgcfnn", "mgfnn", "mgcnn", "fnn"}, default="auto"
        ``"two-grid"`` is the learned cycle. ``"exact"`` factors the matrix: by nested dissection on a grid, and by
        SciPy's ``splu`` otherwise. ``"auto"`` takes the cycle where it suits, and factors if the cycle stalls. The
        others are the MGCFNN paper's networks, which are for its five-point operator with a sponge.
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
        The method in use. Under ``"auto"``, it turns to ``"exact"`` when the cycle stalls, or when one call brings
        enough right-hand sides to pay for factoring and `weights`, `fine_tune_steps` and `iteration` are left alone.
    reason_ : str
        The method in words, and why it was chosen.
    grid_shape_ : tuple of int
        The grid (ny, nx), absorbing layers included; (1, n) for a matrix with no grid.
    network_ : torch.nn.Module
        A copy of the network, on the CPU. The exact solver has none.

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

    def fit(self, A: Any, y: None = None, *, grid_shape: tuple[int, ...] | None = None) -> Self:
        """Prepare to solve with a matrix.

        Parameters
        ----------
        A : HelmholtzProblem, or SciPy sparse matrix of shape (n, n)
            In any format, real or complex. It is copied, so changing it afterwards has no effect.
        y : None
            There for scikit-learn's tools.
        grid_shape : (ny, nx), optional
            The grid whose nodes `A` numbers row by row. It is found from the matrix if not given.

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
        check_options(self)
        architecture, weights = self.architecture, None
        if self.weights is not None and self.weights != "shipped":
            weights = load_weights(self.weights, architecture if architecture in LEARNED_ARCHITECTURES else None)
            if architecture == "auto" and weights.architecture != TWO_GRID:
                architecture = weights.architecture
        request = Request(architecture, weights, self.device, int(self.fine_tune_steps), self.verbose)
        followed = A.discretisation if isinstance(A, HelmholtzProblem) and A.discretisation.model.has_history else None
        self._solver = Solver(read_system(A, grid_shape), request, followed)
        if self._solver.departures:
            warnings.warn(
                f"The weights of {architecture} are not for this matrix: {'; '.join(self._solver.departures)}. "
                'It may converge slowly or not at all. Use architecture="auto", or fine-tune with fine_tune_steps.',
                OutsideTrainingWarning,
                stacklevel=2,
            )
        if self._solver.is_singular:
            warnings.warn(f"{_SINGULAR} Only a b in its range can be solved for.", LinAlgWarning, stacklevel=2)
        if self.verbose:
            say(self._summary())
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "_solver" in vars(self)

    @property
    def architecture_(self) -> str:
        return self._fitted.architecture

    @property
    def reason_(self) -> str:
        return f"{self._fitted.kind.value}: {self._fitted.reason}"

    @property
    def grid_shape_(self) -> tuple[int, ...]:
        return self._fitted.system.matrix.grid_shape

    @property
    def network_(self) -> Network:
        return network_from(self._weights_in_use())

    def save_weights(self, path: PathLike) -> None:
        """Write the network's weights, as fine-tuning left them, to a file for ``weights=``."""
        self._weights_in_use().save(path)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        settings = super().__repr__(N_CHAR_MAX)
        return f"{settings}\n  {self._summary()}" if self.__sklearn_is_fitted__() else settings

    def as_linear_operator(self) -> LinearOperator:
        """The preconditioner as one fixed linear map close to the inverse of A, for ``M=`` in a Krylov solver.

        It has ``rmatvec`` and ``matmat``, is real if A is, and outlives this estimator. Under ``"auto"``, the first
        call tries the cycle for a few iterations, and factors the matrix if it is slow.
        """
        return self._fitted.operator()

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
        followed = self._fitted.followed
        if is_tracked(b if isinstance(b, torch.Tensor) else None) or (followed and followed.model.requires_grad):
            return self._solve_differentiably(b, x0, rtol, trans)
        result = self.solve_with_info(b, x0=x0, rtol=rtol, trans=trans)
        if not result.converged:
            raise ConvergenceError(result.message)
        return result.x

    def solve_with_info(self, b: Any, *, x0: Any = None, rtol: float | None = None, trans: str = "N") -> SolveResult:
        """Like `solve`, but return a `SolveResult`, whether or not the tolerance is met."""
        solver = self._fitted
        rtol, max_iter = self._limits(rtol)
        require_choice(trans, "trans", _TRANSPOSES)
        sources = Columns.of(b, "b", self.grid_shape_)
        guesses = None if x0 is None else Columns.of(x0, "x0", self.grid_shape_)
        if guesses and guesses.count != sources.count:
            raise ValueError(f"x0 must have the shape of b, {sources.shape}; its shape is {guesses.shape}.")
        if self.weights in (None, "shipped") and not self.fine_tune_steps and self.iteration == "krylov":
            solver.prepare_for(sources.count)
        if (
            solver.kind is Kind.DISSECTION
            and sources.count > 1
            and has_room_for_blocks(solver.system.size, sources.count)
        ):
            sources = dataclasses.replace(sources, fewest_at_once=LANES)
        histories: list[list[float]] = []
        endings: set[Ending] = set()

        def turn(fields: torch.Tensor) -> torch.Tensor:
            return fields.conj_physical() if trans == "H" else fields

        def report(residual: float) -> None:
            bar.set_postfix(residual=f"{residual:.1e}", refresh=False)
            bar.update(0)

        def solve_group(group: slice, device: torch.device) -> torch.Tensor:
            rhs, sizes = normalised(turn(sources.read(group, device)), "b")
            to_user, guess = solver.system.scale_of_solutions(sizes), None
            if guesses:
                guess, guess_sizes = normalised(turn(guesses.read(group, device)), "x0")
                guess = rescaled(guess, guess_sizes / to_user)
            outcome = solver.solve(
                rhs,
                guess,
                transposed=trans != "N",
                rtol=rtol,
                max_iter=max_iter,
                stationary=self.iteration == "stationary",
                report=report,
            )
            solutions = turn(rescaled(outcome.x, to_user))
            histories.extend(outcome.histories)
            endings.update(outcome.endings)
            bar.update(len(rhs))
            return solutions

        bar = progress_bar(total=sources.count, desc="Solving", unit="source", delay=0, verbose=self.verbose)
        with bar, recycling():
            x = sources.gather(solver.where_it_fits(partial(solve_group, group)) for group in sources.groups())
        return SolveResult.of(x, histories, rtol, _advice(solver, endings), Ending.CONVERGED_WITH_EVEN_ROWS in endings)

    def _solve_differentiably(self, b: Any, x0: Any, rtol: float | None, trans: str) -> torch.Tensor:
        require_choice(trans, "trans", _TRANSPOSES)
        if self._fitted.lost_history:
            raise ValueError("This is a copy, which autograd cannot follow back to the model. Fit the problem again.")
        twin, sources = self._frozen(), Columns.of(b, "b", self.grid_shape_)
        guesses = [] if x0 is None else [Columns.of(x0, "x0", self.grid_shape_).values]
        guesses = [guess.conj() if trans == "H" else guess for guess in guesses]
        turn = torch.conj if trans == "H" else lambda fields: fields

        def solve(fields: torch.Tensor, *, transposed: bool) -> torch.Tensor:
            # The first guess is for the first solve alone, not for the adjoint's.
            return solve_fields(twin, fields, transposed=transposed, x0=guesses.pop() if guesses else None, rtol=rtol)

        followed = self._fitted.followed
        if isinstance(b, torch.Tensor):
            given = b.to_dense()
        else:
            given = torch.from_numpy(np.array(sources.values, complex)).to(followed.model.home if followed else CPU)
        fields = given.to(torch.complex128).reshape(-1, sources.count).T.unflatten(1, self.grid_shape_)
        # Assembled afresh, so that each solve can have a backward pass of its own.
        matrix = followed.matrix() if followed else None
        x = solve_differentiably(solve, matrix, turn(fields), transposed=trans != "N")
        return turn(x).resolve_conj().flatten(1).T.reshape(sources.shape)

    @property
    def _fitted(self) -> Solver:
        check_is_fitted(self)
        return self._solver

    def _weights_in_use(self) -> WeightFile:
        if self._fitted.weights is None or not self._fitted.has_network:
            raise AttributeError(f"There is no network, because the matrix is solved by {self.reason_}.")
        return self._fitted.weights

    def _frozen(self) -> Self:
        """A twin that a later `fit` leaves alone."""
        twin = type(self)(**self.get_params())
        twin._solver = self._fitted
        return twin

    def _summary(self) -> str:
        ny, nx = self.grid_shape_
        return f"{self.architecture_} on {ny} x {nx} unknowns, by {self.reason_}"

    def _limits(self, rtol: float | None) -> tuple[float, int]:
        rtol = self.rtol if rtol is None else rtol
        if not isinstance(rtol, numbers.Real) or not 0 < rtol < 1:
            raise ValueError(f"rtol must be a number between 0 and 1; got {rtol!r}.")
        require_choice(self.iteration, "iteration", ("krylov", "stationary"))
        return float(rtol), require_count(self.max_iter, "max_iter")


def check_options(precond: NeuralHelmholtzPreconditioner) -> None:
    require_choice(precond.architecture, "architecture", ARCHITECTURES)
    require_count(precond.fine_tune_steps, "fine_tune_steps", least=0)
    precond._limits(None)
    require_device(precond.device)


@torch.no_grad()
def solve_fields(
    precond: NeuralHelmholtzPreconditioner,
    fields: torch.Tensor,
    *,
    transposed: bool,
    x0: Any = None,
    rtol: float | None = None,
) -> torch.Tensor:
    """`solve` for fields (k, ny, nx), in the form that `solve_differentiably` takes."""
    x = precond.solve(fields.flatten(1).T, x0=x0, rtol=rtol, trans="T" if transposed else "N")
    return x.T.reshape(fields.shape).detach()


def read_system(A: Any, grid_shape: Any) -> System:
    if isinstance(A, HelmholtzProblem):
        if grid_shape is not None and not np.array_equal(grid_shape, A.grid_shape):
            raise ValueError(f"grid_shape is {grid_shape!r}, but the problem's is {A.grid_shape}. Leave it out.")
        with torch.no_grad():
            return System.from_stencil(A.stencil())
    if not scipy.sparse.issparse(A):
        raise TypeError(
            f"A must be a SciPy sparse matrix or a HelmholtzProblem; got {type(A).__name__}. Wrap a model of speeds in "
            "HelmholtzProblem, and a dense matrix in scipy.sparse.csr_array."
        )
    return System.from_sparse(A, grid_shape)


def _advice(solver: Solver, endings: set[Ending]) -> str | None:
    if endings <= {Ending.CONVERGED, Ending.CONVERGED_WITH_EVEN_ROWS}:
        return None
    if solver.is_singular:
        return f"{_SINGULAR} Add absorption or a boundary that fixes the field."
    if Ending.OUT_OF_ITERATIONS in endings:
        return "Raise max_iter" + (', or use architecture="exact".' if solver.kind is Kind.LEARNED else ".")
    if Ending.STALLED in endings and solver.kind is Kind.LEARNED:
        return 'The iteration broke down on this matrix; use architecture="auto" or "exact".'
    return "Rounding errors in this matrix allow no less. Raise rtol; if it is large already, A is nearly singular."

"""Fitting a model to waveforms by L-BFGS, from the lowest frequency up."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.optimize
import torch
from scipy.spatial import KDTree
from sklearn.exceptions import ConvergenceWarning

from neuralhelm.scattering.samples import AXES, measured_entries, read_data
from neuralhelm.support.inputs import Numbers, read_array, require_count, require_level
from neuralhelm.support.memory import require_memory
from neuralhelm.support.progress import progress_bar

Bounds = tuple[Numbers | None, Numbers | None]

# A relative squared misfit that the simulators themselves do not resolve.
_EXACT = 1e-8
# Steps in the model under this are smoothed, which keeps the total variation differentiable.
_SMALL_STEP = 1e-2
_CORRECTIONS = 20
# Noise as large as the data leaves 0.71 of them.
_UNEXPLAINED = 0.8


@dataclass(frozen=True, eq=False)
class Misfit:
    """``simulate(model, band)`` against `data`, (frequency, source, receiver), which are NaN where missing.

    With `gain_axes`, the simulation is first scaled by the complex factors that fit best over those axes of a band.
    """

    simulate: Callable[[torch.Tensor, int], torch.Tensor]
    data: np.ndarray
    frequencies: np.ndarray
    gain_axes: tuple[int, ...] = ()

    @property
    def bands(self) -> list[int]:
        """Those that hold any signal, from the lowest frequency up."""
        return [int(band) for band in self.frequencies.argsort() if np.nan_to_num(self.data[band]).any()]

    def of(self, model: torch.Tensor, band: int) -> tuple[torch.Tensor, torch.Tensor]:
        """One band's squared misfit, relative to its data, and its gains."""
        simulated, values = self.simulate(model, band).to(torch.complex128), self.data[band].astype(complex)
        size = float(np.sqrt(np.nansum(abs(values) ** 2)))
        data = torch.from_numpy(np.nan_to_num(values) / size).to(simulated.device)
        simulated = simulated * torch.from_numpy(~np.isnan(values) / size).to(simulated.device)
        gains = simulated.new_ones(())
        if self.gain_axes:
            # At the best gains the misfit does not change with them, so they need no gradient.
            fixed = simulated.detach()
            overlap, energy = ((fixed.conj() * each).sum(self.gain_axes, keepdim=True) for each in (data, fixed))
            gains = (overlap / energy).nan_to_num(0, 0, 0)
        return torch.view_as_real(gains * simulated - data).square().sum(), gains


@dataclass(frozen=True, eq=False)
class Search:
    """Where to look, in a model whose changes are of size one. Nodes with larger `steps` move more readily."""

    initial: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    free: np.ndarray
    steps: np.ndarray


def fit_waveforms(
    misfit: Misfit, search: Search, *, max_iter: int, frequencies_at_once: int, regularisation: float, verbose: bool
) -> np.ndarray:
    """Add one frequency at a time, and each time lower ``log(misfit) + regularisation * total variation``.

    The logarithm makes the penalty count in proportion to the misfit that remains: much for noisy data, and hardly at
    all for exact ones.
    """
    require_count(max_iter, "max_iter")
    require_count(frequencies_at_once, "frequencies_at_once")
    require_level(regularisation, "regularisation")
    if not (bands := misfit.bands):
        raise ValueError("data holds no signal: it is all NaN or zero.")
    # L-BFGS holds two vectors for each correction, and SciPy's bounds take about as much as 25 more.
    require_memory(8 * (2 * _CORRECTIONS + 25) * search.free.sum(), f"Fitting {search.free.sum()} nodes")
    model, free, steps = search.initial.copy(), search.free, search.steps[search.free]

    @torch.inference_mode(False)
    @torch.enable_grad()
    def objective(values: np.ndarray, stage: list[int]) -> tuple[float, np.ndarray]:
        model[free] = (values * steps).clip(search.lower[free], search.upper[free])
        tensor = torch.from_numpy(model.copy()).requires_grad_()
        total, gradient = _EXACT * len(stage), np.zeros(model.shape)
        # A band at a time, so that only one set-up is held.
        for band in stage:
            share = misfit.of(tensor, band)[0]
            total, gradient = total + share.item(), gradient + torch.autograd.grad(share, tensor)[0].numpy()
            del share
        penalty = regularisation * _total_variation(tensor)
        gradient = gradient / total + torch.autograd.grad(penalty, tensor)[0].numpy()
        bar.set_postfix(misfit=f"{(total / len(stage)) ** 0.5:.3f}", refresh=False)
        return np.log(total) + penalty.item(), gradient[free] * steps

    with progress_bar(total=max_iter * len(bands), desc="Inverting", verbose=verbose) as bar:
        for count in range(1, len(bands) + 1) if free.any() else ():
            best = scipy.optimize.minimize(
                objective,
                model[free] / steps,
                args=(bands[:count][-frequencies_at_once:],),
                method="L-BFGS-B",
                jac=True,
                bounds=scipy.optimize.Bounds(search.lower[free] / steps, search.upper[free] / steps),
                callback=lambda values: bar.update(),
                options={"maxiter": max_iter, "maxfun": 2 * max_iter + 5, "maxcor": _CORRECTIONS, "gtol": 0},
            )
            model[free] = (best.x * steps).clip(search.lower[free], search.upper[free])
            bar.update(count * max_iter - bar.n)
    with torch.no_grad():
        left = misfit.of(torch.from_numpy(model), bands[-1])[0].item() ** 0.5
    if left > _UNEXPLAINED:
        warnings.warn(
            f"The result leaves {left:.0%} of the highest frequency's data unexplained. Unless that is noise, check "
            "the geometry, the calibration and the time convention, exp(-i omega t), or start from a lower frequency.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return model


def _total_variation(model: torch.Tensor) -> torch.Tensor:
    """The sum of the steps between neighbours: a jump across the whole model counts as its height."""
    steps = (model.diff(dim=dim, append=model.narrow(dim, -1, 1)) for dim in range(model.ndim))
    sizes = (torch.stack([step.square() for step in steps]).sum(0) + _SMALL_STEP**2).sqrt()
    return sizes.sum() / model.numel() ** (1 - 1 / model.ndim)


def steps_by_distance(nodes: np.ndarray, antennas: np.ndarray, wavelength: float) -> np.ndarray:
    """The data depend most on the nodes near antennas, so those take the shortest steps.

    The steps are inverse to the amplitude of a spreading wave. `nodes` has each node's position along its last axis.
    """
    steps = (KDTree(antennas).query(nodes)[0] + wavelength) ** ((nodes.shape[-1] - 1) / 2)
    return steps / steps.mean()


def read_bounds(
    bounds: Bounds | None, defaults: tuple[float, float], shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest values at each node. None stands for the default."""
    pair = (None, None) if bounds is None else bounds
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise ValueError(f"bounds must be a (lowest, highest) pair; got {bounds!r}.")
    arrays = [
        read_array(default if each is None else each, "bounds") for each, default in zip(pair, defaults, strict=True)
    ]
    if any(each.shape not in ((), shape) for each in arrays) or not np.all(arrays[0] <= arrays[1]):
        raise ValueError(f"bounds must be numbers or have the model's shape, {shape}, with the lowest first.")
    lower, upper = (np.broadcast_to(each.astype(float), shape) for each in arrays)
    return lower, upper


def warn_of_cap(value: str, cure: str) -> None:
    warnings.warn(
        f"The result is held at {value} in places, as the grid resolves no slower wave. {cure}, drop the highest "
        "frequency, or give tighter bounds.",
        stacklevel=3,
    )


def read_sample(data: Numbers, shape: tuple[int, int, int], whose: str, mask: np.ndarray | bool) -> np.ndarray:
    """A copy with NaN wherever there is no measurement."""
    samples, _ = read_data(data, "data", shape, whose)
    if len(samples) != 1:
        raise ValueError(f"data must be one sample, ({AXES}); got {len(samples)} of them.")
    return np.where(measured_entries(samples[0], mask), samples[0], np.nan)

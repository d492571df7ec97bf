"""Training a solver's network."""

import os
from pathlib import Path

import numpy as np
import torch

from neuralhelm.forward.methods import load_weights
from neuralhelm.forward.twogrid.network import ARCHITECTURE, SetupNetwork
from neuralhelm.forward.twogrid.training import random_losses
from neuralhelm.learning.loop import train
from neuralhelm.learning.weights import WeightFile
from neuralhelm.linalg.conversion import resolve_device

DEFAULT_MINUTES = 20.0


def train_solver(
    output: str | os.PathLike[str],
    *,
    weights: str | os.PathLike[str] | None = None,
    max_time: float | None = 60 * DEFAULT_MINUTES,
    max_steps: int | None = None,
    learning_rate: float = 2e-3,
    random_state: int | None = 0,
    device: str | torch.device = "auto",
    verbose: bool = False,
) -> list[float]:
    """Train the two-grid network on random matrices, and save it for ``NeuralHelmholtzPreconditioner(weights=...)``.

    Parameters
    ----------
    output : path
        The weight file to write. It is replaced atomically, once training has ended.
    weights : path, optional
        A weight file to start from. By default training starts from nothing.
    max_time : float or None, default=1200
        The limit in seconds.
    max_steps : int, optional
        The limit in steps. With this limit alone, a seed always gives the same weights on one machine.
    learning_rate : float, default=2e-3
        The largest rate; it falls to zero as the limit comes up.
    random_state : int or None, default=0
        The seed of the first weights and of the matrices.
    device : str or torch.device, default="auto"
    verbose : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    losses : list of float
        For each step, the log of the factor by which an iteration shrank the residual.
    """
    folder = Path(output).resolve().parent
    if Path(output).is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"output must name a file in a folder that can be written to; got {os.fspath(output)!r}.")
    chosen, rng = resolve_device(device), np.random.default_rng(random_state)
    if weights is None:
        network = SetupNetwork.untrained(torch.Generator().manual_seed(int(rng.integers(2**63))))
    else:
        network = SetupNetwork.with_weights(load_weights(weights))
    losses = random_losses(network.to(chosen), rng, chosen)
    history = train(
        network, losses, learning_rate=learning_rate, max_steps=max_steps, max_time=max_time, verbose=verbose
    )
    notes = {
        "steps": str(len(history)),
        "seed": str(random_state),
        "start": "nothing" if weights is None else "weights",
    }
    WeightFile(ARCHITECTURE, network.state_dict(), notes).save(output)
    return history

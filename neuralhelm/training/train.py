"""Training a solver's network."""

import copy
import os
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from neuralhelm.learning.checkpoint import Checkpoint
from neuralhelm.learning.loop import train
from neuralhelm.learning.losses import LOSSES, require_no_worse
from neuralhelm.mgcfnn.configuration import SHIPPED, NetworkConfiguration, shipped_name
from neuralhelm.mgcfnn.network import PaperNetwork
from neuralhelm.multigrid.volume.network import LayerNetwork
from neuralhelm.solvers.kinds import LAYERED, TWO_GRID
from neuralhelm.solvers.methods import FINE_TUNING_RATE
from neuralhelm.solvers.networks import (
    LEARNED_ARCHITECTURES,
    Network,
    architecture_of,
    load_weights,
    loss_for,
    network_from,
    shipped_weights,
    untrained_network,
    weights_of,
)
from neuralhelm.support.devices import require_device, where_it_fits
from neuralhelm.support.files import PathLike, require_writable
from neuralhelm.support.inputs import Numbers, require_choice
from neuralhelm.support.memory import require_memory
from neuralhelm.training.examples import cycle_losses, layered_losses, paper_losses
from neuralhelm.training.media import Models, random_slowness

DEFAULT_MINUTES = 25.0
DEFAULT_GRID_SIZE = 255
_RATE_FROM_NOTHING = 2e-3


@torch.inference_mode(False)
def train_solver(
    output: PathLike,
    *,
    architecture: str | NetworkConfiguration | None = None,
    weights: PathLike | None = None,
    media: Sequence[Numbers] | np.ndarray | None = None,
    loss: str = "residual",
    applications: int | None = None,
    points_per_wavelength: float | None = None,
    grid_size: int | None = None,
    max_time: float | None = 60 * DEFAULT_MINUTES,
    max_steps: int | None = None,
    learning_rate: float | None = None,
    checkpoint: PathLike | None = None,
    random_state: int | None = 0,
    device: str | torch.device = "auto",
    verbose: bool = False,
) -> list[float]:
    """Train a solver's network, and save it for ``NeuralHelmholtzPreconditioner(weights=...)``.

    Parameters
    ----------
    output : path
        The weight file to write. It is replaced atomically, once training has ended.
    architecture : {"two-grid", "layered", "mgcfnn", "mgfnn", "mgcnn", "fnn"} or NetworkConfiguration, optional
        By default that of the file `weights`, or else the 2-D cycle. ``"layered"`` is the network of
        the 3-D methods.
    weights : "shipped" or path, optional
        The weights to start from. By default training starts from nothing.
    media : list or stack of 2-D arrays, optional
        Speed models to train on, in any unit. By default media are generated.
    loss : {"residual", "solution"}, default="residual"
        Lower the residual, which needs no solutions, or the error against an exact solve.
    applications : int, optional
        The iterations that the loss looks through: 5 for the residual of our own networks, and otherwise 1.
    points_per_wavelength : float, optional
        For the paper's networks: that of the slowest wave. It also picks between MGCFNN's two configurations.
    grid_size : int, optional
        For the paper's networks: the side of the grids, 255 by default.
    max_time : float or None, default=1500
        The limit in seconds.
    max_steps : int, optional
        The limit in steps, of one matrix each. With this limit alone, a seed gives the same weights on one machine.
    learning_rate : float, optional
        The largest rate: 2e-3 from nothing and 2e-4 from weights. It falls to zero as the limit comes up.
    checkpoint : path, optional
        A file that is written every minute and on Ctrl-C. If it exists, training resumes from it, and the limits
        count what was done before. With another `learning_rate`, a run that had ended or failed starts again.
    random_state : int or None, default=0
        The seed of the first weights and of the matrices.
    device : str or torch.device, default="auto"
    verbose : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    losses : list of float
        For each step, the log of the factor by which an application shrank the residual or the error.

    Raises
    ------
    TrainingError
        If training diverges, or leaves the network clearly worse. `output` is then not touched.
    """
    require_writable(output, "output")
    if checkpoint is not None and os.path.realpath(checkpoint) == os.path.realpath(output):
        raise ValueError("checkpoint and output must be different files.")
    require_choice(loss, "loss", LOSSES)
    for name, value, least in (
        ("applications", applications, 1),
        ("grid_size", grid_size, 8),
        ("random_state", random_state, 0),
    ):
        if value is not None and not (isinstance(value, int | np.integer) and value >= least):
            raise ValueError(f"{name} must be an integer of at least {least}, or None; got {value!r}.")
    require_device(device)
    sampler = random_slowness if media is None else Models(media)
    if points_per_wavelength is not None:
        points_per_wavelength = NetworkConfiguration(points_per_wavelength=points_per_wavelength).points_per_wavelength
    seed = int(np.random.default_rng(random_state).integers(2**63))
    network = _starting_network(architecture, weights, points_per_wavelength, seed)
    objective, side = loss_for(network, loss, applications), grid_size or DEFAULT_GRID_SIZE
    if not isinstance(network, PaperNetwork) and (points_per_wavelength is not None or grid_size is not None):
        raise ValueError(
            f"{architecture_of(network)!r} trains on a mix of grids: leave out points_per_wavelength and grid_size."
        )
    if isinstance(network, LayerNetwork) and (media is not None or loss != "residual"):
        raise ValueError(
            f"{LAYERED!r} trains on the residual of generated volumes: leave out media and loss. To tune it to one "
            "matrix, use the estimator's fine_tune_steps."
        )

    if learning_rate is None:
        learning_rate = _RATE_FROM_NOTHING if weights is None else FINE_TUNING_RATE
    start = "nothing" if weights is None else "shipped weights" if weights == "shipped" else "a weight file"
    notes = {"start": start, "media": "generated" if media is None else "the user's", "loss": loss}
    initial = weights_of(network, {})
    settings = {
        "start": start if weights is None else initial.checksum,
        "media": sampler.checksum if isinstance(sampler, Models) else "generated",
        "loss": loss,
        "applications": objective.applications,
        "grid_size": grid_size,
        "seed": random_state,
        **initial.notes,
    }
    label = f"{initial.architecture} with " + ", ".join(f"{name}={value}" for name, value in settings.items())

    def train_on(chosen: torch.device) -> tuple[Network, list[float]]:
        pupil = copy.deepcopy(network).to(chosen)
        if isinstance(pupil, PaperNetwork):
            require_memory((2 + 2 * objective.applications) * pupil.bytes_for(side**2), "Training on this grid", chosen)

        def losses(first_step: int) -> Iterator[torch.Tensor]:
            rng = np.random.default_rng([seed, first_step])
            if isinstance(pupil, PaperNetwork):
                return paper_losses(pupil, objective, sampler, rng, chosen, side)
            if isinstance(pupil, LayerNetwork):
                return layered_losses(pupil, objective, rng, chosen)
            return cycle_losses(pupil, objective, sampler, rng, chosen)

        return pupil, train(
            pupil,
            losses,
            learning_rate=learning_rate,
            max_steps=max_steps,
            max_time=max_time,
            checkpoint=None if checkpoint is None else Checkpoint(checkpoint, label),
            require_sound=require_no_worse,
            verbose=verbose,
        )

    trained, history = where_it_fits(device, train_on)
    weights_of(trained, notes | {"steps": str(len(history)), "seed": str(random_state)}).save(output)
    return history


def _starting_network(
    architecture: str | NetworkConfiguration | None, weights: PathLike | None, points: float | None, seed: int
) -> Network:
    if isinstance(architecture, NetworkConfiguration):
        if weights is not None:
            raise ValueError("Weights bring their own levels, sweeps and channels: name the architecture instead.")
        network = untrained_network(architecture, seed)
    elif weights is not None and weights != "shipped":
        network = network_from(load_weights(weights, [architecture] if architecture else []))
    else:
        name = TWO_GRID if architecture is None else architecture
        require_choice(name, "architecture", LEARNED_ARCHITECTURES)
        if name not in (TWO_GRID, LAYERED):
            name = shipped_name(name, points)
        network = network_from(shipped_weights(name)) if weights else untrained_network(SHIPPED.get(name, name), seed)
    if points is not None and isinstance(network, PaperNetwork):
        network.retarget(points)
    return network

"""The two families of network behind one face: their weights, and setting one up for a matrix."""

import os
from collections.abc import Mapping
from functools import cache
from importlib.resources import as_file, files

import torch

from neuralhelm.learning.checkpoint import CHECKPOINT
from neuralhelm.learning.losses import Builder, Loss
from neuralhelm.learning.weights import WeightFile
from neuralhelm.linalg.balancing import Scaling
from neuralhelm.mgcfnn.configuration import PAPER_ARCHITECTURES, NetworkConfiguration
from neuralhelm.mgcfnn.inverse import NetworkInverse
from neuralhelm.mgcfnn.network import PaperNetwork
from neuralhelm.mgcfnn.problem import PaperMedium
from neuralhelm.multigrid.coarsening import Coarsening
from neuralhelm.multigrid.learned import learned_cycle
from neuralhelm.multigrid.network import SetupNetwork, read_features

TWO_GRID = "two-grid"
LEARNED_ARCHITECTURES = (TWO_GRID, *PAPER_ARCHITECTURES)

Network = SetupNetwork | PaperNetwork


def cycle_builder(network: SetupNetwork, coarsening: Coarsening) -> Builder:
    features = read_features(coarsening)
    return lambda: learned_cycle(coarsening, network, features)


def paper_builder(network: PaperNetwork, medium: PaperMedium, scaling: Scaling) -> Builder:
    return lambda: NetworkInverse(network, medium, scaling)


def loss_for(network: Network, kind: str = "residual", applications: int | None = None) -> Loss:
    """The paper's networks are also solvers on their own; the cycle is trained as the preconditioner that it is."""
    is_paper = isinstance(network, PaperNetwork)
    return Loss(kind, applications or (1 if is_paper or kind == "solution" else 5), not is_paper and kind == "residual")


def _without_storage(configuration: NetworkConfiguration | None) -> Network:
    """Building on the meta device also leaves torch's global random state alone."""
    with torch.device("meta"):
        return PaperNetwork(configuration) if configuration else SetupNetwork()


def untrained_network(configuration: NetworkConfiguration | None, seed: int) -> Network:
    """One of the paper's networks or, without a configuration, the two-grid cycle's."""
    network = _without_storage(configuration).to_empty(device="cpu").float()
    network.initialise(torch.Generator().manual_seed(seed))
    return network


def network_from(weights: WeightFile) -> Network:
    if weights.architecture == CHECKPOINT:
        raise ValueError(
            "This is a checkpoint. Run its training again, with a lower limit if you like, to get weights."
        )
    if weights.architecture not in LEARNED_ARCHITECTURES:
        raise ValueError(f"These weights are for {weights.architecture!r}, which is none of {LEARNED_ARCHITECTURES}.")
    configuration = None
    if weights.architecture != TWO_GRID:
        try:
            configuration = NetworkConfiguration.from_json(weights.notes["configuration"])
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"These weights are damaged: their configuration cannot be read. {error}") from error
    network = _without_storage(configuration)
    weights.load_into(network)
    return network


def architecture_of(network: Network) -> str:
    return network.configuration.architecture if isinstance(network, PaperNetwork) else TWO_GRID


def weights_of(network: Network, notes: Mapping[str, str]) -> WeightFile:
    if isinstance(network, PaperNetwork):
        notes = {**notes, "configuration": network.configuration.to_json()}
    return WeightFile(
        architecture_of(network), {name: value.cpu() for name, value in network.state_dict().items()}, notes
    )


@cache
def shipped_weights(name: str) -> WeightFile:
    with as_file(files("neuralhelm") / "weights" / f"{name}.safetensors") as path:
        return WeightFile.load(path)


def load_weights(path: str | os.PathLike[str], architecture: str | None = None) -> WeightFile:
    """The weights in a user's file, checked against their network and against `architecture`, if there is one."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"weights must be the path of a weight file, or None; got {type(path).__name__}.")
    weights = WeightFile.load(path)
    try:
        network_from(weights)
    except ValueError as error:
        raise ValueError(f"Cannot use {os.fspath(path)!r}. {error}") from error
    if architecture not in (None, weights.architecture):
        raise ValueError(f"{os.fspath(path)!r} holds weights for {weights.architecture!r}, not for {architecture!r}.")
    return weights

"""The families of network behind one face: their weights, and setting one up for a matrix."""

import os
from collections.abc import Mapping, Sequence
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
from neuralhelm.multigrid.volume.network import LayerNetwork
from neuralhelm.solvers.kinds import LAYERED, TWO_GRID

LEARNED_ARCHITECTURES = (TWO_GRID, LAYERED, *PAPER_ARCHITECTURES)

Network = SetupNetwork | LayerNetwork | PaperNetwork


def cycle_builder(network: SetupNetwork, coarsening: Coarsening) -> Builder:
    features = read_features(coarsening)
    return lambda: learned_cycle(coarsening, network, features)


def paper_builder(network: PaperNetwork, medium: PaperMedium, scaling: Scaling) -> Builder:
    return lambda: NetworkInverse(network, medium, scaling)


def loss_for(network: Network, kind: str = "residual", applications: int | None = None) -> Loss:
    """The paper's networks are also solvers on their own; ours are trained as the preconditioners that they are."""
    is_paper = isinstance(network, PaperNetwork)
    return Loss(kind, applications or (1 if is_paper or kind == "solution" else 5), not is_paper and kind == "residual")


def _without_storage(design: NetworkConfiguration | str) -> Network:
    """Building on the meta device also leaves torch's global random state alone."""
    with torch.device("meta"):
        if isinstance(design, NetworkConfiguration):
            return PaperNetwork(design)
        return LayerNetwork() if design == LAYERED else SetupNetwork()


def untrained_network(design: NetworkConfiguration | str, seed: int) -> Network:
    """One of the paper's networks by its configuration, or one of ours by its architecture."""
    network = _without_storage(design).to_empty(device="cpu").float()
    network.initialise(torch.Generator().manual_seed(seed))
    return network


def network_from(weights: WeightFile) -> Network:
    if weights.architecture == CHECKPOINT:
        raise ValueError(
            "This is a checkpoint. Run its training again, with a lower limit if you like, to get weights."
        )
    if weights.architecture not in LEARNED_ARCHITECTURES:
        raise ValueError(f"These weights are for {weights.architecture!r}, which is none of {LEARNED_ARCHITECTURES}.")
    design: NetworkConfiguration | str = weights.architecture
    if weights.architecture in PAPER_ARCHITECTURES:
        try:
            design = NetworkConfiguration.from_json(weights.notes["configuration"])
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"These weights are damaged: their configuration cannot be read. {error}") from error
    network = _without_storage(design)
    weights.load_into(network)
    return network


def architecture_of(network: Network) -> str:
    if isinstance(network, PaperNetwork):
        return network.configuration.architecture
    return LAYERED if isinstance(network, LayerNetwork) else TWO_GRID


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


def load_weights(path: str | os.PathLike[str], architectures: Sequence[str] = ()) -> WeightFile:
    """The weights in a user's file, checked against their network and against `architectures`, if any are given."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"weights must be the path of a weight file, or None; got {type(path).__name__}.")
    weights = WeightFile.load(path)
    try:
        network_from(weights)
    except ValueError as error:
        raise ValueError(f"Cannot use {os.fspath(path)!r}. {error}") from error
    if architectures and weights.architecture not in architectures:
        raise ValueError(
            f"{os.fspath(path)!r} holds weights for {weights.architecture!r}, not for {architectures[0]!r}."
        )
    return weights

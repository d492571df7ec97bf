"""What the paper's networks have learned."""

import numpy as np
import torch
from matplotlib.figure import Figure

from neuralhelm.mgcfnn.layers import spectrum_of
from neuralhelm.mgcfnn.network import PaperNetwork
from neuralhelm.solvers.estimator import NeuralHelmholtzPreconditioner

_SPECTRUM_SIDE = 96


def kernels(precond: NeuralHelmholtzPreconditioner, *, layer: int = 0) -> Figure:
    """One learned kernel of each level of the paper's networks, over frequency and in space.

    Each picture is the root mean square over all pairs of channels.

    Parameters
    ----------
    precond : NeuralHelmholtzPreconditioner
        Fitted, with architecture "mgcfnn", "mgfnn", "mgcnn" or "fnn".
    layer : int, default=0
        Which of each level's layers to show. On a level that has fewer, it is the last.
    """
    network = None if precond.architecture_ == "exact" else precond.network_
    if not isinstance(network, PaperNetwork):
        raise ValueError(f"Only the paper's networks have kernels; this estimator uses {precond.architecture_!r}.")
    if not isinstance(layer, int | np.integer) or layer < 0:
        raise ValueError(f"layer must be an integer, zero or more; got {layer!r}.")
    figure = Figure(figsize=(3.1 * len(network.levels), 5.4), layout="constrained")
    columns = figure.subplots(2, len(network.levels), squeeze=False).T
    with torch.no_grad():
        for depth, ((upper, lower), kernel) in enumerate(zip(columns, network.kernels(layer), strict=True)):
            spectrum = torch.fft.fftshift(spectrum_of(kernel, _SPECTRUM_SIDE, _SPECTRUM_SIDE), (2, 3))
            for axes, values, edge in ((upper, spectrum, 0.5), (lower, kernel, kernel.shape[-1] / 2)):
                sizes = values.abs().square().mean((0, 1)).sqrt().numpy()
                figure.colorbar(axes.imshow(sizes, extent=(-edge, edge, edge, -edge), cmap="magma"), shrink=0.8)
            upper.set(title=f"Level {depth + 1}: frequency", xlabel="Cycles per node")
            lower.set(title=f"Level {depth + 1}: space", xlabel="Nodes")
    return figure

"""Run both main jobs with whichever neuralhelm is installed. `make wheel` does so outside the checkout."""

from pathlib import Path

import numpy as np

import neuralhelm as nh
from neuralhelm import datasets
from neuralhelm.mgcfnn.configuration import SHIPPED
from neuralhelm.solvers.networks import shipped_weights

if __name__ == "__main__":
    assert Path(nh.__file__).parents[1] != Path(__file__).resolve().parents[1], "This is the checkout, not an install."
    assert all(shipped_weights(name).tensors for name in SHIPPED)

    problem = nh.HelmholtzProblem(np.ones((200, 200)), frequency=0.08, spacing=1)
    precond, b = nh.NeuralHelmholtzPreconditioner().fit(problem), problem.point_source((9, 9))
    assert np.linalg.norm(problem.matrix() @ precond.solve(b) - b) <= 1e-7 * np.linalg.norm(b)
    assert precond.architecture_ == "two-grid"

    acquisition = nh.Acquisition(frequencies=[1.5, 3], n_sources=16, n_receivers=16, grid_size=24)
    X, y = datasets.make_scattering("squares", 110, acquisition=acquisition, random_state=0, verbose=False)
    inverter = nh.WideBandInverter(acquisition=acquisition, max_epochs=4, random_state=0, verbose=False)
    assert inverter.fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.9
    print(f"Both jobs ran from {Path(nh.__file__).parent}")

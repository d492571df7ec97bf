import contextlib
import os

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from neuralhelm import Acquisition, datasets
from neuralhelm.linalg.dispatch import plain_forms

# Triton reads this when it is first imported, which torch may do at any time.
os.environ["TRITON_INTERPRET"] = str(int(not torch.cuda.is_available()))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["tuned", "plain"])
def either_form(request):
    """Run a test on the numba kernels, and again on the torch forms that CUDA uses."""
    with plain_forms() if request.param == "plain" else contextlib.nullcontext():
        yield


@pytest.fixture
def several_threads(monkeypatch):
    """Split even the smallest job three ways."""
    monkeypatch.setattr("neuralhelm.linalg.cpu.runtime._WORK_PER_THREAD", 1)
    monkeypatch.setattr("torch.get_num_threads", lambda: 3)


@pytest.fixture
def blank_pictures(monkeypatch):
    """For tests of a command's other results, since drawing a wave takes longer than solving for it."""
    monkeypatch.setattr("neuralhelm.plot.wave", lambda *_, **__: Figure(figsize=(1, 1)))


@pytest.fixture(scope="session")
def ring():
    return Acquisition(frequencies=[0.75, 1.5, 3], n_sources=16, n_receivers=16, grid_size=24)


@pytest.fixture(scope="session")
def squares(ring):
    """Read-only, so that any test which changes its inputs fails."""
    X, y = datasets.make_scattering("squares", 120, acquisition=ring, random_state=0, verbose=False)
    X.flags.writeable = y.flags.writeable = False
    return X, y

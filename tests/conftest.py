import contextlib

import numpy as np
import pytest

from neuralhelm.linalg.dispatch import plain_forms


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["tuned", "plain"])
def either_form(request):
    """Run a test on the numba kernels, and again on the torch forms that CUDA uses."""
    with plain_forms() if request.param == "plain" else contextlib.nullcontext():
        yield

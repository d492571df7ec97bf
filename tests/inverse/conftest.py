import pytest

from neuralhelm import Acquisition, datasets


@pytest.fixture(scope="session")
def ring():
    return Acquisition(frequencies=[0.75, 1.5, 3], n_sources=16, n_receivers=16, grid_size=24)


@pytest.fixture(scope="session")
def squares(ring):
    """Read-only, so that any test which changes its inputs fails."""
    X, y = datasets.make_scattering("squares", 120, acquisition=ring, random_state=0, verbose=False)
    X.flags.writeable = y.flags.writeable = False
    return X, y

"""One integer from any of the ways in which people give a seed."""

import numpy as np
from sklearn.utils import check_random_state

Seed = int | np.random.RandomState | np.random.Generator | None

_SEEDS = 2**31 - 1


def read_seed(random_state: Seed) -> int:
    """An integer stays as it is. Otherwise one is drawn, for None from NumPy's global state as scikit-learn does."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(_SEEDS))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(_SEEDS))
    if not isinstance(random_state, int | np.integer) or not 0 <= random_state < 2**63:
        raise ValueError(f"random_state must be None, a generator, or an integer, zero or more; got {random_state!r}.")
    return int(random_state)

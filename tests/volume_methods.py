"""Holding a volume to one of its iterative methods, which "auto" would pass over on the small grids of tests."""

import contextlib
from unittest import mock

from neuralhelm.solvers.kinds import VOLUME_KINDS, Choice

KINDS = list(VOLUME_KINDS)


@contextlib.contextmanager
def only(kind):
    """No other method is chosen, and none takes over after a stall."""
    with (
        mock.patch("neuralhelm.solvers.succession.choose_method", return_value=Choice(kind)),
        mock.patch("neuralhelm.solvers.succession.next_for_volume", return_value=None),
    ):
        yield

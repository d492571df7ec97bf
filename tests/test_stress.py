import gc
import json
import subprocess
import sys
import weakref

import numpy as np
import pytest
from stress import check
from volume_methods import KINDS

from neuralhelm import HelmholtzProblem, NeuralHelmholtzPreconditioner

OVERSIZED = """
import json, resource
import numpy as np, psutil, scipy.sparse as sp
import neuralhelm as nh
from neuralhelm import datasets

room = psutil.Process().memory_info().vms + 2**30
resource.setrlimit(resource.RLIMIT_AS, (room, room))
huge = np.broadcast_to(1.0, (60_000, 60_000))
cube = lambda side: nh.HelmholtzProblem(np.ones([side] * 3), frequency=0.1, spacing=1)
jobs = [
    lambda: nh.HelmholtzProblem(huge, frequency=0.1, spacing=1),
    lambda: nh.HelmholtzProblem([[1]], frequency=0.1, spacing=1, layer_width=10**6),
    lambda: nh.NeuralHelmholtzPreconditioner(architecture="exact").fit(cube(60)),
    lambda: nh.NeuralHelmholtzPreconditioner().fit(cube(150)),
    lambda: nh.NeuralHelmholtzPreconditioner().fit(sp.coo_array((10**10, 10**10))),
    lambda: nh.simulate_survey(huge, sources=(1, 1), receivers=(1, 1), frequencies=0.1, spacing=1),
    lambda: nh.simulate_scattering(huge, nh.Acquisition(grid_size=60_000)),
    lambda: nh.Acquisition(n_sources=10**10),
    lambda: datasets.make_scattering("twenty-squares", 10**9),
    lambda: datasets.make_paper_problem([[0, 1]], 60_000),
]
outcomes = []
for job in jobs:
    try:
        job()
    except MemoryError as error:
        outcomes.append(str(error))
print(json.dumps(outcomes))
"""


def test_random_systems_match_a_direct_solve():
    assert np.mean([check(seed, 2) for seed in range(150)]) >= 0.96


def test_random_volumes_match_a_direct_solve():
    assert all(check(seed, 3) for seed in range(100))


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name.lower())
def test_random_volumes_are_solved_iteratively_or_said_not_to_be(kind):
    first = 10 * KINDS.index(kind)
    solved = [check(seed, 3, kind) for seed in range(first, first + 10)]
    assert np.mean(solved) >= 0.7


@pytest.mark.parametrize(("architecture", "ndim"), [("exact", 2), ("two-grid", 2), ("layered", 3), ("two-grid", 3)])
def test_a_new_fit_frees_the_last_at_once(architecture, ndim):
    options = {} if ndim == 2 else {"layer_width": 3}
    problem = HelmholtzProblem(np.ones([20 if ndim == 2 else 10] * ndim), frequency=0.1, spacing=1, **options)
    precond = NeuralHelmholtzPreconditioner(architecture=architecture).fit(problem)
    precond.as_linear_operator() @ precond.solve(problem.point_source([9] * ndim), trans="T")
    held = [weakref.ref(each) for each in (precond._solver.methods.current.inverse, precond._solver.system.matrix)]
    gc.disable()
    try:
        precond.fit(problem)
        assert [each() for each in held] == [None, None]
    finally:
        gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
def test_oversized_input_is_refused_under_a_memory_cap():
    done = subprocess.run([sys.executable, "-c", OVERSIZED], capture_output=True, text=True, check=False, timeout=120)
    assert done.returncode == 0, done.stderr
    assert ["GB are free" in message for message in json.loads(done.stdout)] == [True] * 10

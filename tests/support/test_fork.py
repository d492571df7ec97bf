"""Run as a script, this makes every public job on two threads, and then again in a forked child."""

import multiprocessing
import os
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import torch

import neuralhelm as nh
from neuralhelm import datasets


def every_job(folder):
    torch.ones(10**6).sum()  # Whatever the jobs do, OpenMP's threads have then been used.
    problem = nh.HelmholtzProblem(np.ones((60, 60)), frequency=0.08, spacing=1)
    results = [
        nh.NeuralHelmholtzPreconditioner(architecture=name).fit(problem).solve(problem.point_source((9, 9)))
        for name in ("two-grid", "exact")
    ]
    geometry = {"sources": (3, 3), "receivers": [(9, 9), (2, 9)], "frequencies": 0.1, "spacing": 1, "verbose": False}
    data = nh.simulate_survey(np.ones((12, 12)), path=tempfile.mkdtemp(dir=folder), **geometry)
    acquisition = nh.Acquisition(frequencies=2, n_sources=8, n_receivers=8, grid_size=16)
    X, y = datasets.make_scattering("squares", 4, acquisition=acquisition, random_state=0, verbose=False)
    inverter = nh.WideBandInverter(acquisition=acquisition, width=4, max_epochs=1, random_state=0, verbose=False)
    tiny = nh.NetworkConfiguration(sweeps=(1,), fourier_levels=1, channels=2, setup_channels=2, modes=3)
    losses = nh.train_solver(os.path.join(folder, "weights"), architecture=tiny, grid_size=15, max_steps=2)
    results += [np.array(data), X, inverter.fit(X, y).predict(X), losses, torch.get_num_threads()]
    return [
        *results,
        nh.filtered_back_projection(X[0], acquisition),
        nh.full_waveform_inversion(X[0], acquisition, max_iter=3, verbose=False),
        nh.invert_survey(data, np.full((12, 12), 1.02), max_iter=1, **geometry),
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="Forking is safe only there.")
def test_every_job_gives_the_same_in_a_forked_child(tmp_path):
    threads = {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    subprocess.run([sys.executable, __file__, tmp_path], env=os.environ | threads, check=True)


if __name__ == "__main__":
    in_parent = every_job(sys.argv[1])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        in_child = pool.apply_async(every_job, [sys.argv[1]]).get(timeout=60)
    for found, expected in zip(in_child, in_parent, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())

"""Our solver on a saved `Job`'s model with a PML, from white noise to 1e-7, in a process of its own. It prints JSON.

    noise_runner.py FOLDER SCHEME ARCHITECTURE {problem,matrix}

From a problem, assembly is timed. From a matrix it is not, and the memory is that beyond the matrix.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from field_job import Job
from field_runner import ENOUGH_SECONDS, start_peak
from field_solvers import counts
from iterations import require_solved, white_noise
from race_runner import resident_bytes

from neuralhelm import HelmholtzProblem, NeuralHelmholtzPreconditioner

WARM_UP_SIDE = 24
# A CSR matrix with more entries is too large to check with, and the solver's own true residual has to do.
MOST_ENTRIES = 2 * 10**8


def main(folder: str, scheme: str, architecture: str, given: str) -> dict:
    job = Job.load(Path(folder))

    def problem(step: int = 1) -> HelmholtzProblem:
        speed, density, quality = (
            None if each is None else each[::step, ::step, ::step] for each in (job.speed, job.density, job.quality)
        )
        options = {"density": density, "quality": quality, "scheme": scheme, "layer_width": job.layer_width}
        return HelmholtzProblem(speed, frequency=job.frequency, spacing=1, **options)

    def run(make, b: np.ndarray) -> tuple[dict, np.ndarray]:
        start = time.perf_counter()
        precond = NeuralHelmholtzPreconditioner(architecture=architecture, device="cpu").fit(make())
        ready = time.perf_counter()
        result = precond.solve_with_info(b)
        times = {"set_up": ready - start, "solve": time.perf_counter() - ready}
        if not result.converged:
            raise SystemExit(result.message)
        return times | counts(result) | {"method": precond.reason_}, result.x

    small = problem(-(-len(job.speed) // WARM_UP_SIDE))
    run(small.matrix if given == "matrix" else lambda: small, white_noise(np.prod(small.grid_shape)))
    A = problem().matrix() if given == "matrix" else None
    b = white_noise(np.prod(np.add(job.speed.shape, 2 * job.layer_width)))
    make, before = problem if A is None else lambda: A, start_peak()
    best, x = run(make, b)
    peak = resident_bytes("VmHWM")
    if best["set_up"] + best["solve"] < ENOUGH_SECONDS:
        best = min(best, run(make, b)[0], key=lambda each: each["set_up"] + each["solve"])
    if len(b) * (27 if scheme == "accurate" else 7) <= MOST_ENTRIES:
        require_solved(problem().matrix() if A is None else A, x, b)
    return best | {"bytes": peak - before, "process_bytes": peak}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

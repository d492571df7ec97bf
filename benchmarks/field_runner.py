"""One solver on one saved `Job`, in a process of its own. It prints JSON.

    field_runner.py SOLVER FOLDER calibrate ACCURACIES    finds the least effort for each accuracy, untimed
    field_runner.py SOLVER FOLDER time EFFORTS SOURCES    times each effort, and the first with so many sources too

Devito and wavesim run under the Python that `make peers` installs, so this imports nothing of ours.
"""

import gc
import json
import sys
import time
from pathlib import Path

import numpy as np
from field_job import Job, distance
from field_solvers import Ours, Wavesim
from race_runner import resident_bytes

# A first run pays for fresh memory, so it is repeated, until there are so many runs or so many seconds have passed.
MOST_RUNS, ENOUGH_SECONDS = 3, 8


def make(name: str, job: Job):
    if name == "Devito":
        from time_stepping import TimeStepping

        return TimeStepping(job)
    return Wavesim(job) if name == "wavesim" else Ours(job, boundary=name)


def start_peak() -> int:
    """Resets the peak of resident memory, and gives the bytes from which it starts."""
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    return resident_bytes("VmRSS")


def timed(solver, effort: object, count: int) -> tuple[dict, np.ndarray]:
    start = time.perf_counter()
    solver.set_up(effort)
    ready = time.perf_counter()
    fields = solver.fields(count)
    return {"set_up": ready - start, "solve": time.perf_counter() - ready, **solver.details()}, fields[0]


def measure(solver, efforts: list, sources: int, stem: Path) -> dict:
    """The quickest run for each effort, with its error if the calibration has left a converged field."""
    before, results, peak = start_peak(), [], 0
    for effort in efforts:
        runs = []
        while len(runs) < MOST_RUNS and sum(run["total"] for run in runs) < ENOUGH_SECONDS:
            run, field = timed(solver, effort, 1)
            runs.append(run | {"total": run["set_up"] + run["solve"], "effort": effort})
            peak = peak or resident_bytes("VmHWM") - before + run.get("held_bytes", 0)
        results.append(min(runs, key=lambda run: run["total"]))
        if (file := stem.with_suffix(".converged.npy")).exists():
            results[-1]["error"] = distance(field, np.load(file))
    np.save(stem.with_suffix(".npy"), field)
    return {"runs": results, "bytes": peak, "many": timed(solver, efforts[0], sources)[0] if sources else None}


def main(name: str, folder: str, task: str, values: str, sources: str = "0") -> dict:
    solver, stem = make(name, Job.load(Path(folder))), Path(folder, name)
    if task == "time":
        return measure(solver, json.loads(values), int(sources), stem)
    converged, efforts = solver.calibrate(json.loads(values))
    np.save(stem.with_suffix(".converged.npy"), converged)
    return {"efforts": efforts}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

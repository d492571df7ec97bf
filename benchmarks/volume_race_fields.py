"""The parts of the 3-D race that go from a model and a source to the field. Each yields rows for `volume_race.py`.

An accuracy is the distance over the model from the same solver's converged field. An untimed calibration finds the
least effort that reaches it. "sponge" is ours with as many absorbing nodes as the peer, and "pml" with its default.
"""

import hashlib
import json
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np
import volume_media
from field_job import Job, distance
from race import launch
from volume_race_matrices import Rows, gigabytes, seconds

OURS = "sponge", "pml"
# A model's shape and its absorbing nodes: the grid is 100 x 170 x 170. Tissue is slower, and needs fewer.
EARTH, TISSUE_NODES = ((60, 130, 130), 20), 15
MODELS = {"overthrust": EARTH, "salt": EARTH, "volve": EARTH, "breast": ((36, 136, 232), TISSUE_NODES)}
QUICK_SCALE, QUICK_NODES = 0.15, 6
SURVEY = 64


def devito(options: Namespace) -> Rows:
    """Against Devito at 6 points per wavelength, from a point near the top. A survey's rate is for each source."""
    accuracies = [1e-3, 1e-5]
    for medium, (shape, width) in MODELS.items():
        job = _job(options, medium, shape, width, sources=options.sources)
        results = _race(options, job, "Devito", accuracies, sources=options.sources)
        for index, accuracy in enumerate(accuracies):
            yield _row(f"{medium}, {accuracy:.0e}", results, index), results
        yield _row(f"{medium}, {accuracies[0]:.0e}, each of {SURVEY}", _survey(results, options.sources), 0), {}


def growth(options: Namespace) -> Rows:
    """How the time to 1e-3 grows with the width of the Overthrust model, counted in its shortest wavelengths."""
    for scale in (0.5, 1, 1.5):
        job = _job(options, "overthrust", np.multiply(EARTH[0], scale), EARTH[1])
        results = _race(options, job, "Devito", [1e-3])
        yield _row(f"{job.speed.shape[-1] * job.frequency:.0f} wavelengths", results, 0), results


def skull(options: Namespace) -> Rows:
    """ITRUSST 7 at 0.5 mm and 500 kHz with density and loss, under a bowl, to 1e-3, against Devito with density."""
    results = _race(options, _job(options, "skull", volume_media.SKULL_SHAPE, TISSUE_NODES), "Devito", [1e-3])
    yield _row("skull, 1e-03", results, 0), results


def wavesim(options: Namespace) -> Rows:
    """Against wavesim on a grid of 64^3, around a ball of contrast 1.5 that has 4 points per wavelength."""
    shape = np.full(3, 16 / QUICK_SCALE if options.quick else 40)
    results = _race(options, _job(options, "ball", shape, 12, points=4), "wavesim", [1e-3], also=(1e-3,))
    yield _row("field within 1e-03", results, 0), results
    yield _row("own residual of 1e-03", results, 1), {}


def _job(options: Namespace, medium: str, shape: tuple, width: int, *, points: float = 6, sources: int = 1) -> Job:
    scale, width = (QUICK_SCALE, QUICK_NODES) if options.quick else (1, width)
    shape = tuple(round(n * scale) for n in shape)
    if medium == "skull":
        positions, weights = volume_media.bowl(shape)
    else:
        # On nodes, along a line from the middle. The first is the one that is calibrated.
        along = np.linspace(0.5, 0.8, sources) * shape[2] // 1
        positions, weights = np.array([(2, shape[1] // 2, x) for x in along]), np.ones(1)
    model = volume_media.load(options.data, medium, shape)
    positions = positions.reshape(-1, len(weights), 3)
    return Job(frequency=1 / points, layer_width=width, positions=positions, weights=weights, **model)


def _race(
    options: Namespace, job: Job, peer: str, accuracies: list[float], *, also: tuple = (), sources: int = 0
) -> dict:
    """For each solver, its measurements or why there are none. Efforts in `also` are timed with no calibration."""
    results = {}
    with tempfile.TemporaryDirectory() as name:
        job.save(folder := Path(name))
        for solver in (peer, *OURS):
            runner = Path(sys.executable) if solver in OURS else options.peers / "bin" / "python", "field_runner.py"
            # Ours is never cached, as it is what changes.
            cache, key = None if solver in OURS else options.calibration, _key(job, solver, accuracies)
            known = json.loads(cache.read_text()) if cache and cache.exists() else {}
            found = known.get(key) or launch(*runner, solver, folder, "calibrate", json.dumps(accuracies))
            if isinstance(found, str):
                results[solver] = found
                continue
            if cache:
                cache.write_text(json.dumps(known | {key: found}, indent=1))
            efforts, count = json.dumps([*found["efforts"], *also]), sources * (solver in OURS)
            results[solver] = launch(*runner, solver, folder, "time", efforts, count)
        if all(isinstance(results[solver], dict) for solver in (peer, OURS[0])):
            results[peer]["apart"] = _apart(job, *(np.load(folder / f"{solver}.npy") for solver in (peer, OURS[0])))
    return results


def _key(job: Job, solver: str, accuracies: list[float]) -> str:
    """It changes with the model, with the first source and with the peer's code."""
    code = [Path(__file__).with_name("time_stepping.py" if solver == "Devito" else "field_solvers.py").read_bytes()]
    arrays = [
        np.asarray(each).tobytes()
        for each in (vars(job) | {"positions": job.positions[0]}).values()
        if each is not None
    ]
    return f"{solver}, {job.speed.shape}, {accuracies}, {hashlib.sha256(b''.join(code + arrays)).hexdigest()[:12]}"


def _apart(job: Job, theirs: np.ndarray, ours: np.ndarray) -> float:
    """Away from a point source, which each scheme smooths in its own way."""
    is_far = np.ones(ours.shape, bool)
    is_far[tuple(slice(max(0, node - 3), node + 4) for node in job.positions[0, 0].astype(int))] = False
    return distance(theirs[is_far], ours[is_far])


def _survey(results: dict, sources: int) -> dict:
    """One source's share of a survey. Ours solves a block of `sources`; time stepping repeats the same run for each."""

    def share(result: dict) -> dict:
        run, count = (result["many"], sources) if result["many"] else (result["runs"][0], 1)
        set_up, solve = run["set_up"] / SURVEY, run["solve"] / count
        return {"runs": [run | {"set_up": set_up, "solve": solve, "total": set_up + solve}]}

    return {name: share(each) if isinstance(each, dict) else each for name, each in results.items()}


def _row(case: str, results: dict, index: int) -> dict[str, str]:
    peer, runs = (
        next(iter(results)),
        {name: each["runs"][index] for name, each in results.items() if isinstance(each, dict)},
    )

    def cell(name: str) -> str:
        if name not in runs:
            return results[name]
        is_compared = name != peer and peer in runs
        return seconds(runs[name]) + (f" ({runs[peer]['total'] / runs[name]['total']:.3g}x)" if is_compared else "")

    steps = (f"{run['steps']}" + (f" ({run['inner']})" if run.get("inner") else "") for run in runs.values())
    return {
        "Case": case,
        f"{peer}, s": cell(peer),
        "Ours with a sponge, s": cell("sponge"),
        "Ours with its PML, s": cell("pml"),
        "Steps (inner)": ", ".join(steps),
        "Memory, GB": ", ".join(gigabytes(results[name]) for name in runs if "bytes" in results[name]),
        "Fields apart": f"{results[peer]['apart']:.1%}" if peer in runs and "apart" in results[peer] else "",
    }

"""The parts of the 3-D race that solve for white noise to a residual of 1e-7. Each yields rows for `volume_race.py`."""

import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import user_volumes
import volume_media
from field_job import Job
from race import launch, run, save_matrix
from race_report import measured
from user_matrices import Layers

PML_NODES = 12
LAYERS, QUICK_LAYERS = Layers(sponge=25, pml=PML_NODES, reflection=1e-6), Layers(sponge=8, pml=6, reflection=1e-4)
PARDISO = "PARDISO, METIS", "PARDISO, geometric"
OURS = "solve", "SciPy's gmres"
# The medium, the unknowns a side and the points per wavelength.
CYCLE_CASES = [
    *(("salt", side, points) for side in (64, 128, 256) for points in (6.5, 13, 40)),
    *((medium, 128, 10) for medium in ("marmousi", "volve", "breast")),
    *((medium, 128, points) for medium in ("skull", "head") for points in (6.5, 13)),
]
SCHEMES = {"seven-point": 7, "accurate": 27}

# The cells of a table's row by column, and everything that was measured for it.
Rows = Iterator[tuple[dict[str, str], dict]]


def cycles(options: Namespace) -> Rows:
    """Cycles of "two-grid" on seven points with a PML, from the speed. The skull and the head have bone."""
    for medium, side, points in [("salt", 36, 13), ("head", 36, 6.5)] if options.quick else CYCLE_CASES:
        result = _noise(options, medium, side, points, "seven-point", "two-grid", "problem")
        cells = {"Medium": medium, "Grid": f"{side}^3", "Points": f"{points:g}"}
        cells |= dict.fromkeys(("Cycles", "Inner steps", "Set-up + solve, s", "Memory, GB"), "")
        if isinstance(result, str):
            cells["Cycles"] = result
        else:
            cells |= {"Cycles": str(result["steps"]), "Inner steps": str(result["inner"])}
            cells |= {"Set-up + solve, s": seconds(result), "Memory, GB": gigabytes(result)}
        yield cells, {"ours": result}


def pardiso(options: Namespace) -> Rows:
    """A user's matrix on seven points with a PML, at 10 points per wavelength, from CSR, against PARDISO."""
    side, theirs = 28 if options.quick else 72, {}
    for medium in ("overthrust", "salt"):
        # The factors cost the same in any medium, so they are timed once.
        results = _on_matrix(options, medium, side, "pml", OURS if theirs else (*OURS, *PARDISO))
        theirs = theirs or {name: results[name] for name in PARDISO}
        yield _against("PARDISO", f"{medium}, {side}^3", results | theirs), results | theirs


def multigrid(options: Namespace) -> Rows:
    """Against `shifted_laplacian` in BiCGStab, from CSR, at 10 points per wavelength. A sponge suits it far better."""
    for convention, side in zip(("pml", "sponge"), (23, 31) if options.quick else options.multigrid_sides, strict=True):
        results = _on_matrix(options, "overthrust", side, convention, (*OURS, "AMG"))
        yield _against("Multigrid", f"overthrust, {side}^3, {convention}", results), results


def memory(options: Namespace) -> Rows:
    """Our peak memory for fit and one solve, the solution included, beyond b and the user's matrix or model."""
    side, largest = (32, 36) if options.quick else (128, 320)
    cases = [("salt", side, 10, "seven-point", "matrix"), ("salt", side, 6, "accurate", "matrix")]
    for medium, side, points, scheme, given in [*cases, ("overthrust", largest, 10, "accurate", "problem")]:
        result = _noise(options, medium, side, points, scheme, "auto", given)
        cells = {"Case": f"{medium}, {side}^3 at {points}", "Stencil": str(SCHEMES[scheme]), "From": given}
        cells |= dict.fromkeys(("Bytes an unknown", "Whole process, GB", "Set-up + solve, s", "Method"), "")
        if isinstance(result, str):
            cells["Method"] = result
        else:
            cells["Bytes an unknown"] = f"{result['bytes'] / side**3:.0f}"
            cells["Whole process, GB"] = gigabytes(result, "process_bytes")
            cells |= {"Set-up + solve, s": seconds(result), "Method": result["method"]}
        yield cells, {"ours": result}


def seconds(result: dict) -> str:
    return f"{round(result['set_up'], 3):.3g} + {result['solve']:.3g}"


def gigabytes(result: dict, field: str = "bytes") -> str:
    return f"{result[field] / 1e9:.2f}"


def _noise(options: Namespace, medium: str, side: int, points: float, *arguments: str) -> dict | str:
    width = QUICK_LAYERS.pml if options.quick else PML_NODES
    model = volume_media.load(options.data, medium, (side - 2 * width,) * 3)
    with tempfile.TemporaryDirectory() as folder:
        Job(frequency=1 / points, layer_width=width, positions=np.empty(0), weights=np.empty(0), **model).save(
            Path(folder)
        )
        return launch(Path(sys.executable), "noise_runner.py", folder, *arguments)


def _on_matrix(options: Namespace, medium: str, side: int, convention: str, solvers: tuple[str, ...]) -> dict:
    speed = volume_media.load(options.data, medium, (side,) * 3)["speed"]
    A = user_volumes.assemble(convention, speed, 10, QUICK_LAYERS if options.quick else LAYERS)
    with tempfile.TemporaryDirectory() as name:
        save_matrix(A, Path(name), solvers)
        # Untimed, so that every kernel is compiled.
        run(OURS[0], Path(name), options.peers, 0)
        return {solver: run(solver, Path(name), options.peers, 0) for solver in solvers}


def _against(peer: str, case: str, results: dict) -> dict[str, str]:
    """Our times, each with its speed-up over the quickest form of the peer."""
    done = measured({"results": results})
    best = min((each for name, each in done.items() if name not in OURS), key=lambda each: each["total"], default=None)
    failure = next((each for name, each in results.items() if name not in (*OURS, *done)), "")
    cells = {"Case": case, f"{peer}, s": seconds(best) if best else failure}
    for name in OURS:
        ratio = f" ({best['total'] / done[name]['total']:.3g}x)" if best and name in done else ""
        cells[f"{name}, s"] = seconds(done[name]) + ratio if name in done else results[name]
    return cells | {"Memory, GB": " against ".join(gigabytes(each) for each in (done.get(OURS[0]), best) if each)}

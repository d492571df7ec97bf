"""The exact solver against PARDISO on cubes with a PML, each in its own process, with every residual checked.

It prints a Markdown table. Of PARDISO's two orders, the better one counts in each column. `make peers` installs it.
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from race import run, save_matrix
from race_report import measured, row, table

from neuralhelm import HelmholtzProblem

SOLVERS = "exact", "PARDISO, geometric", "PARDISO, METIS"
SCHEMES = {27: "accurate", 7: "seven-point"}
POINTS_PER_WAVELENGTH = {27: 6, 7: 12}
LAYER_NODES = 8
# Large enough to reach every kernel, so that none is compiled while it is timed.
WARM_UP_SIDE = 24


def cube(side: int, points: int) -> sp.csr_array:
    """A speed that rises with depth, around a fast ball. There are `side` unknowns a side, the PML's included."""
    z, y, x = np.meshgrid(*[np.linspace(0, 1, side - 2 * LAYER_NODES)] * 3, indexing="ij", sparse=True)
    speed = np.where((z - 0.5) ** 2 + (y - 0.4) ** 2 + (x - 0.6) ** 2 < 0.25**2, 2, 1 + z / 2)
    frequency, scheme = 1 / POINTS_PER_WAVELENGTH[points], SCHEMES[points]
    A = HelmholtzProblem(speed, frequency=frequency, spacing=1, scheme=scheme, layer_width=LAYER_NODES).matrix()
    assert A.shape[0] == side**3
    return A


def race(side: int, points: int, solvers: tuple[str, ...], peers: Path, sources: int) -> dict:
    with tempfile.TemporaryDirectory() as name:
        save_matrix(cube(side, points), Path(name), solvers)
        results = {solver: run(solver, Path(name), peers, sources) for solver in solvers}
    return {"side": side, "points": points, "results": results}


def summary_row(record: dict) -> str:
    """Ours against PARDISO's, and then why any solver has no figures."""
    results = measured(record)
    ours = results.pop("exact", {})

    def cell(field: str, unit: float = 1) -> str:
        theirs = min((each[field] for each in results.values() if field in each), default=None)
        return " against ".join("-" if each is None else f"{each / unit:.3g}" for each in (ours.get(field), theirs))

    failures = "".join(f"; {name} {each}" for name, each in record["results"].items() if isinstance(each, str))
    name = f"{record['side']}^3, {record['points']} points{failures}"
    return row(name, cell("total"), cell("many_solve"), cell("bytes", 1e9))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", nargs="+", type=int, default=[32, 48, 64], help="unknowns along each axis")
    parser.add_argument("--points", nargs="+", type=int, choices=SCHEMES, default=list(SCHEMES), help="of the stencil")
    parser.add_argument("--sources", type=int, default=32, help="right-hand sides in the block, or 0 for none")
    parser.add_argument("--peers", type=Path, default=Path(".peers"), help="the environment from `make peers`")
    parser.add_argument("--output", type=Path, help="a JSON file for every measurement")
    options = parser.parse_args(arguments)

    race(WARM_UP_SIDE, options.points[0], SOLVERS[:1], options.peers, options.sources)
    header = "Ours against PARDISO", "Set-up and one solve, s", f"{options.sources} more sources, s", "Memory, GB"
    print(table(header, []), end="", flush=True)
    records = []
    for points, side in itertools.product(options.points, options.sides):
        records.append(race(side, points, SOLVERS, options.peers, options.sources))
        print(summary_row(records[-1]), flush=True)
        if options.output:
            options.output.write_text(json.dumps(records, indent=1))


if __name__ == "__main__":
    main()

"""Our solver against its peers, each in its own process on the same matrix and cores, with every residual checked.

It writes the tables and the chart of docs/benchmarks.md. `make peers` installs PARDISO and MUMPS.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import media
import numpy as np
import race_report
import scipy.sparse as sp
import torch
from race_report import OURS
from race_runner import SYMMETRIC
from user_matrices import assemble

from neuralhelm import HelmholtzProblem
from neuralhelm.linalg.balancing import balance
from neuralhelm.linalg.system import System
from neuralhelm.support.memory import CPU

BEST_PEER = ("PARDISO, geometric",)
QUICK_PEERS = *BEST_PEER, "PARDISO, METIS", "MUMPS", "splu, tuned", *["cuDSS"] * torch.cuda.is_available()
MANY = 64


@dataclass(frozen=True)
class Case:
    """`operator` is "sponge" or "pml" on five points, or "nine-point": the default problem, with its PML outside."""

    medium: str
    operator: str
    points: float
    shape: tuple[int, int]
    solvers: tuple[str, ...] = (*OURS, *BEST_PEER)
    many: bool = False

    def save(self, data: Path, folder: Path) -> None:
        speed = media.load_speed(data, self.medium, self.shape)
        if self.operator == "nine-point":
            A = HelmholtzProblem(speed, frequency=speed.min() / self.points, spacing=1).matrix()
        else:
            A = assemble(self.operator, speed, self.points)[0]
        save_matrix(A, folder, self.solvers)


def save_matrix(A: sp.csr_array, folder: Path, solvers: tuple[str, ...]) -> None:
    """For the runner, with the symmetric form if one of the solvers takes that."""
    sp.save_npz(folder / "A.npz", A, compressed=False)
    if set(solvers) & set(SYMMETRIC):
        system = System.from_sparse(A)
        rows = balance(system.matrix, torch.complex128, CPU).scaling.before.diagonal.numpy() / system.unit
        np.save(folder / "rows.npy", rows)
        sp.save_npz(folder / "upper.npz", sp.triu(A * rows.reshape(-1, 1), format="csr"), compressed=False)


def square(side: int, operator: str = "sponge", points: float = 13, medium: str = "marmousi_fine", **options) -> Case:
    return Case(medium, operator, points, (side, side), **options)


SUITES = {
    "peers": [square(1023, solvers=(*OURS, *QUICK_PEERS, "splu", "AMG"), many=True)],
    "operators": [
        square(1023, "pml", solvers=(*OURS, *BEST_PEER, "splu, tuned")),
        square(1023, "nine-point", solvers=(*OURS, *BEST_PEER, "splu, tuned"), many=True),
        square(2047, solvers=(*OURS, *BEST_PEER, "splu, tuned"), many=True),
        *(square(2047, operator) for operator in ("pml", "nine-point")),
    ],
    "resolutions": [square(side, "pml", points) for side in (1023, 2047) for points in (6.5, 10)]
    + [square(1023, "pml", 25)],
    "media": [
        Case("overthrust", "pml", 13, (500, 2100)),
        square(1023, "nine-point", medium="breast"),
        square(1023, medium="stl:0"),
    ],
    "sizes": [
        *(square(side, solvers=(*OURS, *BEST_PEER, "splu, tuned")) for side in (64, 127, 255, 511)),
        square(4095, solvers=OURS[:1]),
    ],
    "slow-peers": [square(2047, solvers=(*OURS[:1], *QUICK_PEERS, "AMG"))],
}


def run(solver: str, folder: Path, peers: Path, many: int) -> dict[str, float] | str:
    """The runner's measurements, or why there are none. Unless `many` is zero, it also times so many sources."""
    python = peers / "bin" / "python" if solver in (*SYMMETRIC, "cuDSS") else Path(sys.executable)
    return launch(python, "race_runner.py", solver, folder, many)


def launch(python: Path, script: str, *arguments: object) -> dict | str:
    """The JSON that a script of this folder prints last, or why there is none."""
    if not python.exists():
        return "not installed"
    command = python, Path(__file__).with_name(script), *arguments
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        return f"failed: {(done.stderr.strip().splitlines() or [f'exit status {done.returncode}'])[-1]}"
    return json.loads(done.stdout.splitlines()[-1])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of models and images")
    parser.add_argument(
        "--suites", nargs="+", choices=SUITES, default=list(SUITES)[:-1], help="(default: all but the last)"
    )
    parser.add_argument("--peers", type=Path, default=Path(".peers"), help="the environment from `make peers`")
    parser.add_argument(
        "--output", type=Path, default=Path("race"), help="the stem of the .md, .png and .json to write"
    )
    options = parser.parse_args(arguments)

    records = []
    for case in (case for suite in options.suites for case in SUITES[suite]):
        with tempfile.TemporaryDirectory() as name:
            case.save(options.data, Path(name))
            many = {solver: MANY * (case.many and solver in ("solve", *BEST_PEER)) for solver in case.solvers}
            results = {solver: run(solver, Path(name), options.peers, many[solver]) for solver in case.solvers}
        records.append(vars(case) | {"results": results})
        print(race_report.summary_row(records[-1]), flush=True)
        options.output.with_suffix(".json").write_text(json.dumps(records, indent=1))
    options.output.with_suffix(".md").write_text(race_report.tables(records))
    race_report.chart(records).savefig(options.output.with_suffix(".png"), dpi=100)


if __name__ == "__main__":
    main()

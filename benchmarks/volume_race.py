"""The race in three dimensions: each solver in its own process on the same cores, with set-up counted.

It prints a Markdown table for each part. Times are set-up + solve, with our speed-up in brackets, and leave out
compilation. `make peers` installs PARDISO, Devito and wavesim.
"""

import argparse
import json
import time
from pathlib import Path

import volume_media
from race_report import row, table
from volume_race_fields import devito, growth, skull, wavesim
from volume_race_matrices import cycles, memory, multigrid, pardiso

PARTS = {part.__name__: part for part in (cycles, pardiso, devito, growth, skull, wavesim, multigrid, memory)}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=volume_media.SOURCES, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--data", type=Path, nargs="+", default=[], help="folders with the public files in or below them"
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="(default: all)")
    parser.add_argument("--quick", action="store_true", help="tiny grids, to check that everything runs")
    parser.add_argument("--peers", type=Path, default=Path(".peers"), help="the environment from `make peers`")
    parser.add_argument("--sources", type=int, default=8, help="in the block that gives our rate for a survey")
    parser.add_argument(
        "--multigrid-sides",
        type=int,
        nargs=2,
        default=[71, 159],
        help="for `shifted_laplacian`: with a PML, with a sponge",
    )
    parser.add_argument("--calibration", type=Path, help="a JSON file that keeps the peers' calibration between runs")
    parser.add_argument("--output", type=Path, help="a JSON file for every measurement")
    options = parser.parse_args(arguments)
    if options.sources < 1:
        parser.error(f"--sources must be at least 1; got {options.sources}")

    records = []
    for name in options.parts:
        print(f"### {name}\n\n{PARTS[name].__doc__}\n", flush=True)
        start = time.perf_counter()
        for index, (cells, results) in enumerate(PARTS[name](options)):
            print("" if index else table(tuple(cells), []), row(*cells.values()), sep="", flush=True)
            records.append({"part": name, "row": cells, "results": results})
            if options.output:
                options.output.write_text(json.dumps(records, indent=1))
        print(f"\nThis part took {time.perf_counter() - start:.0f} s.\n")


if __name__ == "__main__":
    main()

"""Test errors of the inverter beside the WideBNet paper's table 1, and beside later work without noise."""

import numpy as np
import torch
from imaging_runs import FAMILIES, PAPER, Runs, parser, print_header, print_row

# Mean relative errors in per cent, from table 1 of arXiv 2611.13389.
BEST_PUBLISHED = {"shepp-logan": 0.38, "many-triangles": 1.11, "twenty-squares": 1.14}


def families(runs: Runs, architecture: str, names: list[str]) -> None:
    print_header("Family", "Paper's WideBNet", architecture, "Times lower")
    for family in names:
        ours, theirs = runs.error(runs.inverter(family, architecture), family), PAPER["widebnet"][family]
        print_row(family + " (a stand-in; not comparable)" * (family == "blob"), theirs, ours, f"{theirs / ours:.1f}")


def protocol(runs: Runs, architecture: str, names: list[str]) -> None:
    print_header("Squares, trained on second order", "Tested on second order", "Tested on fourth order")
    inverter = runs.inverter("squares", architecture, scheme="second-order")
    print_row("Paper's WideBNet", "", PAPER["widebnet"]["squares"])
    print_row(architecture, *(runs.error(inverter, "squares", scheme=s) for s in ("second-order", "fourth-order")))


def clean(runs: Runs, architecture: str, names: list[str]) -> None:
    print_header("Family, without noise", "Best published", architecture)
    for family, published in BEST_PUBLISHED.items():
        X, y = runs.test_set(family, clean=True)
        errors = runs.inverter(family, architecture, clean=True).predict(X) - y
        relative = np.linalg.norm(errors, axis=(1, 2)) / np.linalg.norm(y, axis=(1, 2))
        print_row(family, f"{published} %", f"{100 * relative.mean():.2f} %")


TABLES = {table.__name__: table for table in (families, protocol, clean)}


def main(arguments: list[str] | None = None) -> None:
    on_gpu, command = torch.cuda.is_available(), parser(__doc__)
    command.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES)[: 2 + on_gpu])
    command.add_argument("--architectures", nargs="+", default=["auto", "widebnet"][: 1 + on_gpu])
    command.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    options = command.parse_args(arguments)
    runs = Runs.of(options)
    print(
        f"{runs.minutes:g} minutes each on",
        torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads",
    )
    for table in options.tables:
        for architecture in options.architectures:
            print()
            TABLES[table](runs, architecture, options.families)


if __name__ == "__main__":
    main()

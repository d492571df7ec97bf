"""Training on one family and testing on another: the paper's figures 4 and 14."""

import numpy as np
from imaging_runs import FAMILIES, Runs, noisy, parser
from matplotlib.figure import Figure

MOST_TESTED = 40


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__, "transfer.png")
    command.add_argument("--architecture", default="auto")
    command.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    options = command.parse_args(arguments)
    runs, families = Runs.of(options), options.families
    inverters = [runs.inverter(family, options.architecture) for family in families]
    tests = [(noisy(X[:MOST_TESTED]), y[:MOST_TESTED]) for X, y in map(runs.test_set, families)]
    errors = np.log10([[1 - inverter.score(X, y) for X, y in tests] for inverter in inverters])

    figure = Figure(figsize=(13, 5.6), layout="constrained")
    left, right = figure.subfigures(1, 2)
    axes = left.subplots()
    axes.imshow(errors, cmap="RdYlBu_r", vmin=-3.5, vmax=1)
    for (row, column), error in np.ndenumerate(errors):
        axes.text(column, row, f"{error:.1f}", ha="center", va="center", color="k" if -2.8 < error < 0.5 else "w")
    axes.set_xticks(range(len(families)), families, rotation=35, ha="right")
    axes.set_yticks(range(len(families)), families)
    axes.set(xlabel="Tested on", ylabel="Trained on", title="log10 of the standardised error")

    shown = list(zip(families, tests, strict=True))[1:5]
    right.suptitle(f"Trained on {families[0]}")
    for (upper, lower), (family, (X, y)) in zip(right.subplots(2, len(shown), squeeze=False).T, shown, strict=True):
        for axes, image, title in ((upper, y[0], family), (lower, inverters[0].predict(X[0]), "estimate")):
            axes.imshow(image, origin="lower", vmin=y[0].min(), vmax=y[0].max())
            axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(options.output, dpi=90)


if __name__ == "__main__":
    main()

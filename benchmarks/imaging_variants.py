"""The WideBNet paper's five networks, the default inverter and filtered back-projection on one family."""

import numpy as np
from imaging_runs import ACQUISITION, FAMILIES, PAPER, Runs, noisy, parser, print_header, print_row
from matplotlib.figure import Figure

from neuralhelm import filtered_back_projection

SHOWN, LINEAR_SAMPLES = 2, 20


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__, "variants.png")
    command.add_argument("--family", choices=FAMILIES, default="squares")
    options = command.parse_args(arguments)
    runs, family = Runs.of(options), options.family
    X, y = runs.test_set(family)
    X, pictures = noisy(X), {"truth": y[:SHOWN]}

    print_header("Network", "Parameters", "Paper", "Ours")
    for architecture in ("auto", *PAPER):
        inverter = runs.inverter(family, architecture)
        published = PAPER[architecture][family] if architecture in PAPER else ""
        print_row(inverter.architecture_, f"{inverter.n_parameters_:,}", published, 1 - inverter.score(X, y))
        pictures[inverter.architecture_] = inverter.predict(X[:SHOWN])
    linear = filtered_back_projection(X[:LINEAR_SAMPLES], ACQUISITION)
    print_row("filtered back-projection", 0, "", float(np.mean((linear - y[:LINEAR_SAMPLES]) ** 2) / y.var()))
    pictures["back-projection"] = linear[:SHOWN]

    figure = Figure(figsize=(1.9 * len(pictures), 2 * SHOWN), layout="constrained")
    for column, (name, images) in zip(figure.subplots(SHOWN, len(pictures)).T, pictures.items(), strict=True):
        column[0].set_title(name)
        for axes, image, truth in zip(column, images, y[:SHOWN], strict=True):
            axes.imshow(image, origin="lower", vmin=truth.min(), vmax=truth.max())
            axes.set_axis_off()
    figure.savefig(options.output, dpi=90)


if __name__ == "__main__":
    main()

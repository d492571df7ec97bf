"""An inverter trained at noise 1, tested at other levels: the paper's figure 6."""

import numpy as np
import scipy.ndimage
from imaging_runs import Runs, noisy, parser, print_header, print_row
from matplotlib.figure import Figure

LEVELS = (0, 0.5, 1, 2, 4, 8)
HALF_HEIGHT = 0.1


def share_found(estimates: np.ndarray, truths: np.ndarray) -> float:
    """Of the separate scatterers, those within which the estimate reaches half their height."""
    peaks = []
    for estimate, truth in zip(estimates, truths, strict=True):
        labels, count = scipy.ndimage.label(truth > HALF_HEIGHT)
        peaks.extend(scipy.ndimage.maximum(estimate, labels, range(1, count + 1)))
    return float(np.mean(np.array(peaks) > HALF_HEIGHT))


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__, "noise.png")
    command.add_argument("--architectures", nargs="+", default=["auto", "widebnet"])
    options = command.parse_args(arguments)
    runs = Runs.of(options)
    X, y = runs.test_set("squares")

    figure = Figure(figsize=(1.9 * (1 + len(LEVELS)), 2.1 * len(options.architectures)), layout="constrained")
    rows = figure.subplots(len(options.architectures), 1 + len(LEVELS), squeeze=False)
    print_header("Error, and scatterers found, at noise", *map(str, LEVELS))
    for row, architecture in zip(rows, options.architectures, strict=True):
        inverter = runs.inverter("squares", architecture)
        estimates = [inverter.predict(noisy(X, level)) for level in LEVELS]
        cells = (f"{np.mean((each - y) ** 2) / y.var():.1e}, {share_found(each, y):.1%}" for each in estimates)
        print_row(inverter.architecture_, *cells)
        titles = "truth", *(f"noise {level}" for level in LEVELS)
        for axes, title, images in zip(row, titles, (y, *estimates), strict=True):
            axes.imshow(images[0], origin="lower", vmin=0, vmax=y[0].max())
            axes.set(title=title, xticks=[], yticks=[])
        row[0].set_ylabel(inverter.architecture_)
    figure.savefig(options.output, dpi=90)


if __name__ == "__main__":
    main()

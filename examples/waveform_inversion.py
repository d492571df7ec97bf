"""Recover an earth model from a smoothed start, with a survey at its surface.

With --data it is Marmousi2 (Martin, Wiley and Marfurt); docs/benchmarks.md says where that file is from.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import scipy.ndimage
from matplotlib.figure import Figure

from neuralhelm import invert_survey, simulate_survey

SPACING, SMOOTHING = 20.0, 15


def folded_layers(nz: int, nx: int) -> np.ndarray:
    z, x = np.indices((nz, nx)) / nz
    layer = np.floor(10 * (z + 0.15 * z * np.sin(2.5 * x)))
    return np.where(z < 0.15, 1500, 1600 + 120 * layer + 200 * np.sin(2.4 * layer))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds marmousi.npz (default: a generated model)")
    parser.add_argument("--shape", type=int, nargs=2, default=(80, 240), help="of the generated model")
    parser.add_argument("--frequencies", type=float, nargs="+", default=[2, 3, 4, 5.5, 7.5, 10, 13])
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--output", default="inversion.png")
    options = parser.parse_args(arguments)

    truth = np.load(options.data / "marmousi.npz")["speed"] if options.data else folded_layers(*options.shape)
    water = np.logical_and.accumulate(truth == truth[0, 0])
    start = np.where(water, truth, scipy.ndimage.gaussian_filter(truth.astype(float), SMOOTHING))
    depth, width = SPACING * (np.array(truth.shape) - 1)
    geometry = {
        "sources": [(SPACING, x) for x in np.linspace(0, width, max(4, truth.shape[1] // 15))[1:]],
        "receivers": [(SPACING, x) for x in np.arange(0, width, 2 * SPACING)],
        "frequencies": options.frequencies,
        "spacing": SPACING,
    }
    data, begun = simulate_survey(truth, **geometry), time.perf_counter()
    found = invert_survey(data, start, bounds=(1400, 5000), fixed=water, max_iter=options.iterations, **geometry)
    before, after = (np.sqrt(np.mean((model - truth) ** 2)) for model in (start, found))
    print(f"The rms error fell from {before:.0f} to {after:.0f} m/s in {time.perf_counter() - begun:.0f} s.")

    figure = Figure(figsize=(8, 8), layout="constrained")
    rows = figure.subplots(3, sharex=True)
    for axes, model, title in zip(rows, (truth, start, found), ("Truth", "Start", "Result"), strict=True):
        image = axes.imshow(model, extent=(0, width / 1e3, depth / 1e3, 0), vmin=truth.min(), vmax=truth.max())
        axes.set(title=title, ylabel="z, km")
    rows[-1].set_xlabel("x, km")
    figure.colorbar(image, ax=rows, label="m/s", shrink=0.6)
    figure.savefig(options.output, dpi=100)


if __name__ == "__main__":
    main()

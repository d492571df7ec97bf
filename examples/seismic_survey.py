"""Shot gathers in time, from a sweep of frequencies over a layered earth under a free surface."""

import argparse

import numpy as np
from matplotlib.figure import Figure

from neuralhelm import simulate_survey

SPACING, PEAK, DELAY = 15.0, 8.0, 0.2


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=2, default=(80, 200), metavar=("NZ", "NX"))
    parser.add_argument("--seconds", type=float, default=3.0, help="the length of the record")
    parser.add_argument("--output", default="survey.png")
    options = parser.parse_args(arguments)

    z, x = np.indices(options.shape) / np.reshape(options.shape, (2, 1, 1))
    speed = 1500 + 600 * np.floor(4 * (z + 0.1 * z * np.sin(6 * x)).clip(0, 0.999))
    depth, width = SPACING * (np.array(options.shape) - 1)
    frequencies = np.arange(1, 2.6 * PEAK * options.seconds) / options.seconds
    ricker = (frequencies / PEAK) ** 2 * np.exp(-((frequencies / PEAK) ** 2) + 2j * np.pi * frequencies * DELAY)
    data = simulate_survey(
        speed,
        sources=[(2 * SPACING, share * width) for share in (0.1, 0.5)],
        receivers=[(2 * SPACING, place) for place in np.linspace(0, width, options.shape[1])],
        frequencies=frequencies,
        spacing=SPACING,
        amplitudes=ricker[:, None],
        quality=60,
        boundary={"top": "free"},
    )
    # NumPy's inverse transform has exp(+i omega t), hence the conjugate. The row of zeros is frequency zero.
    gathers = np.fft.irfft(np.pad(data.conj(), ((1, 0), (0, 0), (0, 0))), 600, axis=0)

    figure = Figure(figsize=(12, 3.8), layout="constrained")
    model, *shots = figure.subplots(1, 3)
    figure.colorbar(model.imshow(speed, extent=(0, width, depth, 0), aspect="auto"), label="m/s")
    model.set(title="Speed", xlabel="x, m", ylabel="z, m")
    for index, axes in enumerate(shots):
        limit, extent = np.quantile(abs(gathers), 0.98), (0, width, options.seconds - DELAY, -DELAY)
        axes.imshow(gathers[:, index], extent=extent, aspect="auto", cmap="gray", vmin=-limit, vmax=limit)
        axes.set(title=f"Shot {index + 1}", xlabel="x, m", ylabel="Time, s")
    figure.savefig(options.output, dpi=90)
    print(
        f"{len(frequencies)} frequencies; the loudest trace of shot 2 is number {abs(gathers[:, 1]).max(0).argmax()}."
    )


if __name__ == "__main__":
    main()

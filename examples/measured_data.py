"""Image the Institut Fresnel's microwave measurements, by waveform inversion and by a network trained on simulations.

docs/inversion.md says where the files are from.
"""

import argparse
import time

import numpy as np
import scipy.ndimage
from matplotlib.figure import Figure

from neuralhelm import Acquisition, WideBandInverter, datasets, full_waveform_inversion


def by_network(data: np.ndarray, acquisition: Acquisition, samples: int, **limits: float | None) -> np.ndarray:
    X, y = datasets.make_scattering("cylinders", samples, acquisition=acquisition, random_state=0)
    inverter = WideBandInverter(acquisition=acquisition, noise=0.3, noise_model="additive", random_state=0, **limits)
    print(inverter.fit(X, y).check(data))
    return inverter.predict(data)


def cylinders(image: np.ndarray, acquisition: Acquisition) -> str:
    """Plastic is what lies above a permittivity of two, and foam what lies between 1.2 and that."""
    nodes, found = 1e3 * np.stack(np.meshgrid(*acquisition.axes[::-1]), 2), []
    for name, region in (("plastic", image > 1), ("foam", (image > 0.2) & (image <= 1))):
        labels, count = scipy.ndimage.label(
            scipy.ndimage.binary_opening(scipy.ndimage.binary_closing(region), iterations=2)
        )
        for inside in (labels == label for label in range(1, count + 1)):
            (x, y), core = nodes[inside].mean(0), scipy.ndimage.binary_erosion(inside)
            found.append(f"{name} at ({x:.1f}, {y:.1f}) mm, permittivity {1 + np.median(image[core]):.2f}")
    return "; ".join(found)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--samples", type=int, default=2000, help="to train on; 0 leaves the network out")
    parser.add_argument("--seconds", type=float, default=120, help="of training")
    parser.add_argument("--epochs", type=int, help="to train for, in place of --seconds")
    parser.add_argument("--axis-offset", type=float, help="in metres, for all the files; twodielTM_4f needs 0.034")
    parser.add_argument("--output", default="measured.png")
    options = parser.parse_args(arguments)

    methods = {"Waveform inversion": full_waveform_inversion}
    if options.samples:
        limits = {"max_epochs": options.epochs} if options.epochs else {"max_time": options.seconds}
        methods["Network"] = lambda *measured: by_network(*measured, options.samples, **limits)
    figure = Figure(figsize=(4.4 * len(methods), 3.7 * len(options.files)), layout="constrained")
    for row, file in zip(figure.subplots(len(options.files), len(methods), squeeze=False), options.files, strict=True):
        data, acquisition = datasets.load_fresnel(file, axis_offset=options.axis_offset)
        for axes, (name, method) in zip(row, methods.items(), strict=True):
            start = time.perf_counter()
            image, edge = method(data, acquisition), 1e3 * (acquisition.extent[0] + acquisition.spacing[0]) / 2
            print(f"{name}, {time.perf_counter() - start:.0f} s: {cylinders(image, acquisition)}")
            drawn = axes.imshow(1 + image, origin="lower", extent=(-edge, edge) * 2, vmin=1, vmax=3.5)
            axes.set(title=name, xlabel="x, mm", ylabel="y, mm")
        figure.colorbar(drawn, label="Permittivity")
    figure.savefig(options.output, dpi=90)


if __name__ == "__main__":
    main()

"""Squares of 3, 5 and 10 pixels that close in on each other, at noise 1: the paper's figure 5.

The shortest wavelength is 7.9 pixels.
"""

import functools

import numpy as np
import scipy.ndimage
from imaging_runs import ACQUISITION, Runs, noisy, parser, print_header, print_row
from matplotlib.figure import Figure

from neuralhelm import filtered_back_projection, simulate_scattering

GAPS, DRAWS = (8, 3, 2), 10
HEIGHT = 0.2


def medium(gap: int) -> np.ndarray:
    contrast = np.zeros(ACQUISITION.image_shape)
    contrast[30:40, 30:40] = contrast[30:35, 40 + gap : 45 + gap] = contrast[40 + gap : 43 + gap, 33:36] = HEIGHT
    return contrast


def is_resolved(estimate: np.ndarray, truth: np.ndarray) -> bool:
    """Whether each square's centre lies in a patch of its own above half the height, with no other patch."""
    patches, count = scipy.ndimage.label(estimate > HEIGHT / 2)
    centres = scipy.ndimage.center_of_mass(truth, scipy.ndimage.label(truth)[0], [1, 2, 3])
    return count == 3 and {patches[round(y), round(x)] for y, x in centres} == {1, 2, 3}


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__, "resolution.png")
    command.add_argument("--architectures", nargs="+", default=["auto", "widebnet", "narrowbnet", "unet"])
    options = command.parse_args(arguments)
    runs, media = Runs.of(options), np.stack([medium(gap) for gap in GAPS])
    data = noisy(simulate_scattering(media, ACQUISITION)[:, None].repeat(DRAWS, 1))
    inverters = (runs.inverter("squares", architecture) for architecture in options.architectures)
    methods = {inverter.architecture_: inverter.predict for inverter in inverters}
    methods["back-projection"] = functools.partial(filtered_back_projection, acquisition=ACQUISITION)

    pictures = {"truth": list(media)}
    print_header(f"Draws of {DRAWS} resolved, at a gap of", *(f"{gap} pixels" for gap in GAPS))
    for name, method in methods.items():
        estimates = [method(draws) for draws in data]
        print_row(
            name, *(sum(is_resolved(e, truth) for e in each) for each, truth in zip(estimates, media, strict=True))
        )
        pictures[name] = [each[0] for each in estimates]

    figure = Figure(figsize=(1.9 * len(pictures), 1.95 * len(GAPS)), layout="constrained")
    grid = figure.subplots(len(GAPS), len(pictures))
    for column, (name, images) in zip(grid.T, pictures.items(), strict=True):
        column[0].set_title(name)
        for axes, image in zip(column, images, strict=True):
            axes.imshow(image[24:58, 24:58], origin="lower", vmin=0, vmax=HEIGHT)
            axes.set(xticks=[], yticks=[])
    for axes, gap in zip(grid[:, 0], GAPS, strict=True):
        axes.set_ylabel(f"gap of {gap} pixels")
    figure.savefig(options.output, dpi=90)


if __name__ == "__main__":
    main()

"""Generated stand-ins for the Institut Fresnel's files: a cylinder's exact field, as their horns would record it."""

import numpy as np
from cylinders import series_data
from scipy.constants import c
from scipy.special import hankel1

from neuralhelm import Acquisition

CENTRE, RADIUS, CONTRAST = np.array([0.025, -0.01]), 0.015, 2.0
HEADER = [f"Line {number} of a header, from the year 2001" for number in range(1, 11)]


def stand_in(year, sources, gigahertz=(2, 4), centre=CENTRE):
    """The file's lines, and the data that they stand for."""
    radii, places, recorded = ((0.72, 0.76), 72, 49) if year == 2001 else ((1.67, 1.67), 360, 241)
    acquisition = Acquisition(
        frequencies=1e9 * np.array(gigahertz),
        background_speed=c,
        extent=0.16,
        n_sources=sources,
        n_receivers=places,
        source_radius=radii[0],
        radius=radii[1],
    )
    scattered = series_data(acquisition, lambda r: CONTRAST + 0 * r, RADIUS, centre, 1)
    distances = np.linalg.norm(acquisition.sources[:, None] - acquisition.receivers, axis=2).clip(1e-3)
    lines, data = [], np.full(scattered.shape, np.nan + 0j)
    for source in range(sources):
        for step in range(recorded):
            receiver = (places // 6 + source * places // sources + step) % places
            for band, wavenumber in enumerate(acquisition.wavenumbers):
                gain, beam = (3 + band) * np.exp(1j * (source + band)), np.exp(-((step / (recorded // 2) - 1) ** 2))
                incident = 0.25j * hankel1(0, wavenumber * distances[source, receiver]) * beam
                data[band, source, receiver] = scattered[band, source, receiver]
                fields = np.conj(gain * np.array([incident + data[band, source, receiver], incident]))
                numbers = (f"{part:14.7E}" for part in fields.view(float))
                lines.append(f"{source + 1:4d} {receiver + 1:4d} {gigahertz[band]:4d} {' '.join(numbers)}")
    return lines, data

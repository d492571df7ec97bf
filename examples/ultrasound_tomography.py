"""The speed of sound in a phantom, from a ring of transducers whose pulse is unknown, with 2 % noise."""

import argparse

import numpy as np

from neuralhelm import invert_survey, plot, simulate_survey

WATER, SIDE = 1500.0, 0.1


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128, help="nodes a side")
    parser.add_argument("--iterations", type=int, default=10)
    parser.add_argument("--output", default="ultrasound.png")
    options = parser.parse_args(arguments)

    rng, spacing = np.random.default_rng(0), SIDE / (options.size - 1)
    z, x = np.indices((options.size,) * 2) * spacing - SIDE / 2
    speed = np.where(np.hypot(1.15 * z, x) < 0.036, 1470, WATER)
    for at_z, at_x, radius, value in (
        (-0.004, 0.008, 0.018, 1530),
        (0.002, 0.012, 0.005, 1580),
        (0.01, -0.02, 0.003, 1570),
    ):
        speed[np.hypot(z - at_z, x - at_x) < radius] = value
    turns = np.linspace(0, 2 * np.pi, 3 * options.size // 4, endpoint=False)
    ring = SIDE / 2 + 0.046 * np.column_stack([np.sin(turns), np.cos(turns)])
    frequencies = np.array([0.05, 0.09, 0.13, 0.18]) * WATER / spacing
    geometry = {"sources": ring[::3], "receivers": ring, "frequencies": frequencies, "spacing": spacing}

    data = simulate_survey(speed, amplitudes=np.exp(6j * rng.random((4, 1))), **geometry)
    data *= 1 + 0.02 * rng.standard_normal(data.shape)
    # A transducer does not listen while it sends.
    data[:, np.arange(len(ring[::3])), np.arange(0, len(ring), 3)] = np.nan
    found = invert_survey(
        data,
        np.full(speed.shape, WATER),
        estimate_source=True,
        bounds=(1400, 1700),
        fixed=np.hypot(z, x) > 0.041,
        max_iter=options.iterations,
        frequencies_at_once=2,
        **geometry,
    )
    print(f"Error, against that of plain water: {np.linalg.norm(found - speed) / np.linalg.norm(WATER - speed):.2f}")
    plot.reconstruction(speed - WATER, found - WATER, labels=["Estimate, m/s above water"]).savefig(
        options.output, dpi=90
    )


if __name__ == "__main__":
    main()

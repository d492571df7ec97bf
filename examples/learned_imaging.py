"""Simulate scattering from small squares, train an inverter for a minute, and image new ones through heavy noise."""

import argparse

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from neuralhelm import Acquisition, WideBandInverter, datasets, plot

SHOWN, TESTED = 3, 32


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--epochs", type=int, help="a limit on training in place of --seconds, for a repeatable result")
    parser.add_argument("--size", type=int, default=80, help="pixels a side, sources and receivers")
    parser.add_argument("--output", default="imaging.png")
    options = parser.parse_args(arguments)

    n = options.size
    acquisition = Acquisition(frequencies=[n / 32, n / 16, n / 8], n_sources=n, n_receivers=n, grid_size=n)
    X, y = datasets.make_scattering("squares", options.samples, acquisition=acquisition, random_state=0)
    # Many instruments record with exp(+i omega t). The pipeline's first step turns their data into ours.
    limit = {"max_epochs": options.epochs} if options.epochs else {"max_time": options.seconds}
    inverter = WideBandInverter(acquisition=acquisition, random_state=0, **limit)
    pipeline = make_pipeline(FunctionTransformer(np.conj), inverter).fit(X.conj(), y)

    clean, truth = datasets.make_scattering("squares", TESTED, acquisition=acquisition, random_state=1)
    noisy = clean.conj() * (1 + np.random.default_rng(0).standard_normal(clean.shape))
    print(f"R^2 on {TESTED} new media, with noise as large as the data: {pipeline.score(noisy, truth):.4f}")
    figure = plot.reconstruction(truth[:SHOWN], pipeline.predict(noisy[:SHOWN]), acquisition=acquisition)
    figure.savefig(options.output, dpi=90)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()

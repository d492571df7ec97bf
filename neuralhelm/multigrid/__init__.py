"""The learned two-grid cycle.

`layout` chooses the coarse grid, `symbol` reads the local physics off the stencil, `coarsening` and `dispersion` build
the coarse operator, `network` tunes the parts that `learned` makes, and `cycle` runs them.
Those are for 2-D grids. The package `volume` makes the 3-D parts for the same `cycle`.
"""

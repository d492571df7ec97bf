"""The solver in three dimensions.

`profiles` reads the geometry of each axis off the stencil, `medium` what fills the grid, and `overview` sums both up.
`background` is the nearest medium that varies along one axis only, and `plain` its inverse. `materials` splits each
plane in two, `layered` makes a solve for each, `network` tunes them, and `solves` runs them in turn. `levels`, `coarse`
and `dispersion` build the coarse grid, and `cycle` has the parts of the two-grid cycle.
"""

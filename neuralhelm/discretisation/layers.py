"""How wide an absorbing layer is, and how strongly a PML stretches. Lengths are counted in nodes across the layer."""

import math
from dataclasses import dataclass

# A layer changes with the speed only in steps, so that gradients need not follow it. This keeps a sponge's steps off
# round numbers.
_SLACK = 0.03
# No machine holds a layer this wide. Stopping here keeps the count finite for the check on memory.
_WIDEST = 10**15


def sponge_width(wanted: float, layer_width: int | None) -> int:
    return math.ceil(min(layer_width or max(1, wanted - _SLACK), _WIDEST))


@dataclass(frozen=True)
class Pml:
    """A layer of so many `nodes` and at least so many `wavelengths`, which weakens a head-on wave by exp(-`decay`).

    A wave that runs a distance r along a PML comes back from its far end weakened by exp(-2 decay thickness / r). Along
    a side so long that this would exceed `echo`, the nodes, the decay and the thickness all grow alike, which leaves
    the stretch at the far end as it is.

    With more than `finest` nodes in a wavelength, the first cell is so long that it spoils the field. That limit goes
    with the cube of the width. A layer that the user keeps thin has given up some accuracy already, and is allowed
    `finest_if_thin`.
    """

    nodes: int
    decay: float
    wavelengths: float
    echo: float
    finest: float
    finest_if_thin: float

    def width(self, wavelength: float, length: float, layer_width: int | None) -> int:
        return math.ceil(min(layer_width or self._growth(wavelength, length) * (self.nodes + 1) - 1, _WIDEST))

    def stretch(self, wavelength: float, length: float, width: int) -> complex:
        """What is added to a unit length at the far end."""
        wavelength, cells = _on_ladder(wavelength), width + 1
        # A layer that the user keeps thin cannot take more decay without reflecting it.
        growth = min(self._growth(wavelength, length), max(1, cells / (self.nodes + 1)))
        # On a fine grid the nodes span too little of a wavelength, and a real stretch makes up the thickness. It
        # also damps the modes within the layer that the two-grid cycle finds hardest.
        added_cells = complex(
            max(growth * self.wavelengths * wavelength - cells, 0), growth * self.decay * wavelength / (4 * math.pi)
        )
        return 3 * added_cells / cells

    def require_gentle_stretch(self, side: str, wavelength: float, width: int) -> None:
        limit = max(self.finest * ((width + 1) / (self.nodes + 1)) ** 3, self.finest_if_thin)
        if limit * (1 + 1e-6) < wavelength < math.inf:
            needed = math.ceil(min((self.nodes + 1) * (wavelength / self.finest) ** (1 / 3), _WIDEST)) - 1
            raise ValueError(
                f"The grid is too fine: a wavelength spans {wavelength:.3g} nodes on the {side} side, and a PML of "
                f"{width} nodes is accurate up to {limit:.3g}. Check that speed, frequency and spacing share their "
                f"units. If they do, use a layer_width of at least {needed}."
            )

    def _growth(self, wavelength: float, length: float) -> float:
        thickness = max(self.nodes + 1, self.wavelengths * wavelength)
        return math.sqrt(max(1, -math.log(self.echo) * length / (2 * self.decay * thickness)))


# By the model's dimension. In 2-D the echo stays low for 40 wavelengths; head-on waves alone would need a quarter of
# the decay. In a volume those 24 nodes would triple the unknowns of a 100^3 model.
PMLS = {
    2: Pml(nodes=24, decay=30.0, wavelengths=3.6, echo=0.005, finest=1e4, finest_if_thin=1e3),
    3: Pml(nodes=12, decay=24.0, wavelengths=2.0, echo=0.005, finest=300, finest_if_thin=100),
}


def _on_ladder(wavelength: float) -> float:
    """The nearest of steps 4 % apart, none of whose borders is a round number."""
    return math.exp(round(25 * math.log(wavelength)) / 25) if 0 < wavelength < math.inf else wavelength

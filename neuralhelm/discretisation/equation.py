"""What defines the equation on a grid."""

from dataclasses import dataclass

from neuralhelm.discretisation.blocks import Block
from neuralhelm.discretisation.boundaries import Axes
from neuralhelm.discretisation.boxes import Box
from neuralhelm.discretisation.model import Model
from neuralhelm.discretisation.schemes import Scheme
from neuralhelm.linalg.stencil import Shape


@dataclass(frozen=True, eq=False)
class Equation:
    """A model at one frequency, on the grid of some axes, under a scheme.

    Every term is a sum of fluxes between nodes, so dividing each row by its density and multiplying it by the complex
    area or volume of its cell gives a symmetric matrix, unless there is a Bloch phase.
    """

    model: Model
    frequency: float
    axes: Axes
    scheme: Scheme

    @property
    def grid_shape(self) -> Shape:
        return tuple(axis.size for axis in self.axes)

    def block(self, box: Box) -> Block:
        return Block(box, self.axes, self.scheme, self.frequency)

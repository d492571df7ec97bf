"""Example problems and data sets."""

from neuralhelm.datasets.fresnel import load_fresnel
from neuralhelm.datasets.paper import PaperProblem, make_paper_problem, speed_from_image
from neuralhelm.datasets.scattering import make_scattering

__all__ = ["PaperProblem", "load_fresnel", "make_paper_problem", "make_scattering", "speed_from_image"]

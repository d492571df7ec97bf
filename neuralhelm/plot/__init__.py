"""Pictures. Each function returns a Matplotlib figure that no window holds: save it with ``savefig``."""

from neuralhelm.plot.images import contrast, reconstruction
from neuralhelm.plot.networks import kernels
from neuralhelm.plot.waves import wave

__all__ = ["contrast", "kernels", "reconstruction", "wave"]

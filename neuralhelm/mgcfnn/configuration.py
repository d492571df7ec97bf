"""The sizes of a network, and the five that the paper uses."""

import dataclasses
import json
import math
from dataclasses import dataclass
from numbers import Integral, Real

PAPER_ARCHITECTURES = ("mgcfnn", "mgfnn", "mgcnn", "fnn")
# A network diverges on waves only a little shorter than those it was trained on.
LEAST_SHARE_OF_POINTS = 0.97


@dataclass(frozen=True, kw_only=True)
class NetworkConfiguration:
    """The shape of one of the MGCFNN paper's networks.

    Parameters
    ----------
    sweeps : tuple of int
        Layers on the way down, and again on the way up, for each level from the finest. Its length is the number of
        levels.
    fourier_levels : int
        How many of the coarsest levels have Fourier layers. The others have 5 x 5 convolutions.
    channels : int
        Complex channels of the solve network; the paper counts twice as many real ones.
    setup_channels : int
        Real channels of the set-up network.
    modes : int
        The side of a learned spectrum, and so of its kernel in space. It is odd.
    points_per_wavelength : float
        That of the slowest wave in the matrices that the network is for.

    Examples
    --------
    >>> NetworkConfiguration(sweeps=(1, 2, 4), fourier_levels=3, channels=4).architecture
    'mgfnn'
    """

    sweeps: tuple[int, ...] = (1, 2, 4, 8)
    fourier_levels: int = 2
    channels: int = 6
    setup_channels: int = 16
    modes: int = 31
    points_per_wavelength: float = 12.8

    def __post_init__(self) -> None:
        if not isinstance(self.sweeps, tuple | list) or not 1 <= len(self.sweeps) <= 12:
            raise ValueError(f"sweeps must have one entry for each of 1 to 12 levels; got {self.sweeps!r}.")
        object.__setattr__(self, "sweeps", tuple(self.sweeps))
        ranges = [("Each of sweeps", count, 1, 128) for count in self.sweeps] + [
            ("fourier_levels", self.fourier_levels, 0, len(self.sweeps)),
            ("channels", self.channels, 1, 256),
            ("setup_channels", self.setup_channels, 1, 512),
            ("modes", self.modes, 1, 255),
        ]
        for name, value, least, most in ranges:
            if not isinstance(value, Integral) or not least <= value <= most:
                raise ValueError(f"{name} must be an integer from {least} to {most}; got {value!r}.")
        if self.modes % 2 == 0:
            raise ValueError(f"modes must be odd; got {self.modes}.")
        if not isinstance(self.points_per_wavelength, Real) or not 2 < self.points_per_wavelength < math.inf:
            raise ValueError(f"points_per_wavelength must be a number above 2; got {self.points_per_wavelength!r}.")

    @property
    def architecture(self) -> str:
        """The paper's name for a network of this shape."""
        if self.fourier_levels == 0:
            return "mgcnn"
        if self.fourier_levels < len(self.sweeps):
            return "mgcfnn"
        return "mgfnn" if len(self.sweeps) > 1 else "fnn"

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), default=lambda number: number.item())

    @classmethod
    def from_json(cls, text: str) -> "NetworkConfiguration":
        return cls(**json.loads(text))


_SIX_POINTS = NetworkConfiguration(
    sweeps=(1, 2, 4), channels=16, setup_channels=32, modes=15, points_per_wavelength=6.4
)

# Tables 7 and 8 of the paper, by the name of the shipped weight file.
SHIPPED = {
    "mgcfnn-12": NetworkConfiguration(),
    "mgcnn-12": NetworkConfiguration(sweeps=(1, 2, 4, 8, 16), fourier_levels=0),
    "mgcfnn-6": _SIX_POINTS,
    "mgfnn-6": dataclasses.replace(_SIX_POINTS, fourier_levels=3),
    "fnn-6": dataclasses.replace(_SIX_POINTS, sweeps=(8,), fourier_levels=1),
}


def shipped_name(architecture: str, points_per_wavelength: float | None) -> str:
    """The configuration of `architecture` that suits a resolution."""
    points = points_per_wavelength or math.inf
    names = [name for name, configuration in SHIPPED.items() if configuration.architecture == architecture]
    return names[0] if points >= LEAST_SHARE_OF_POINTS * SHIPPED[names[0]].points_per_wavelength else names[-1]

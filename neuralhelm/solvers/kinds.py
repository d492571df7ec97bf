"""The kinds of method, and what they are asked to do."""

import enum
from typing import NamedTuple

TWO_GRID, LAYERED = "two-grid", "layered"


class Kind(enum.Enum):
    LEARNED = "a learned cycle"
    PLAIN = "one layered solve"
    MATERIALS = "a layered solve for each material"
    CYCLE = "a cycle with layered solves"
    FACTORED_CYCLE = "a cycle with a factored coarse grid"
    DISSECTION = "nested dissection"
    QUICK_LU = "SciPy's splu"
    CAREFUL_LU = "SciPy's splu with full pivoting"

    @property
    def is_exact(self) -> bool:
        return self in (Kind.DISSECTION, Kind.QUICK_LU, Kind.CAREFUL_LU)

    @property
    def has_factors(self) -> bool:
        return self.is_exact or self is Kind.FACTORED_CYCLE

    @property
    def fallback(self) -> "Kind | None":
        """The exact method that is slower, and solves more matrices."""
        if not self.is_exact:
            return Kind.DISSECTION
        return None if self is Kind.CAREFUL_LU else Kind.CAREFUL_LU


# The iterative methods for a volume, by the architecture that they belong to.
VOLUME_KINDS = {Kind.PLAIN: LAYERED, Kind.MATERIALS: LAYERED, Kind.CYCLE: TWO_GRID, Kind.FACTORED_CYCLE: TWO_GRID}


class Workload(NamedTuple):
    """How many right-hand sides will come, and how many of their solutions are held at one time."""

    sources: int = 1
    results_held: int = 1


class Choice(NamedTuple):
    """An iterative method states its own reason, unless it replaces another."""

    kind: Kind
    reason: str = ""

"""What `Annotated[...]` may add to a setting's type."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bounds:
    low: float
    high: float


class NoMeansNone:
    """Marks a setting that `no`, `off` and `false` switch off."""

"""How some episodes differ from those of training: in, out and how far, or unknown."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stable_worldmodel.data.coverage import Box, distance_to
from stable_worldmodel.data.provenance import ShiftRecord
from stable_worldmodel.shifts import shift_class, shift_modes

_FEW_DRAWS = 8  # fewer may all miss what a small sample showed
_ROUNDING = 1e-6  # of a width


@dataclass(frozen=True)
class Novelty:
    """`Novelty()` is "in distribution".

    Attributes:
        outside: for each factor with unseen values, how far the furthest is out, in widths of its training range.
        unknown: what the record of training cannot place.
        unseen_shifts: shifts that training never was under, and with "no" before them those that it always was.
    """

    outside: dict[str, float] = field(default_factory=dict)
    unknown: tuple[str, ...] = ()
    unseen_shifts: tuple[str, ...] = ()

    @property
    def ood(self) -> bool | None:
        """None where it cannot be told."""
        if self.outside or self.unseen_shifts:
            return True
        return None if self.unknown else False

    @property
    def distance(self) -> float:
        return max(self.outside.values(), default=0.0)

    def __add__(self, other: Novelty) -> Novelty:
        keys = self.outside | other.outside
        outside = {key: max(self.outside.get(key, 0.0), other.outside.get(key, 0.0)) for key in keys}
        return Novelty(
            outside=outside,
            unknown=tuple(name for name in dict.fromkeys(self.unknown + other.unknown) if name not in outside),
            unseen_shifts=tuple(dict.fromkeys(self.unseen_shifts + other.unseen_shifts)),
        )


def compare_values(
    name: str, values: np.ndarray, shown: list[Box], reach: list[Box], width: np.ndarray, strays: float
) -> Novelty:
    """Place one factor's values.

    Args:
        shown, reach: see Coverage.
        strays: the share of the values that may lie beyond reach.
    """
    if not len(values):
        return Novelty()
    distances = distance_to(shown, values, width)
    beyond = distance_to(reach, values, width) > _ROUNDING
    allowed = max(strays * len(values), 1) if strays else 0
    if beyond.sum() > allowed or beyond.all():
        return Novelty(outside={name: float(distances[beyond].max())})
    is_pinned = (values == values[0]).all()
    if (distances > _ROUNDING).all() and (is_pinned or len(values) >= _FEW_DRAWS):
        return Novelty(unknown=(name,))
    return Novelty()


def is_signal(shift: ShiftRecord) -> bool:
    """False for a shift that changes factors, and so shows in their labels."""
    is_registered = shift["mode"] in shift_modes(shift["target"])  # a user's own mode may not be imported
    return not (is_registered and shift_class(shift["target"], shift["mode"]).shows_in_factors)


def compare_shifts(
    shifts: Sequence[ShiftRecord],
    seen: Sequence[ShiftRecord],
    constant: Sequence[ShiftRecord],
    reads: Sequence[str] | None,
) -> Novelty:
    """Training saw episodes under each of `seen`, and none without those of `constant`."""
    shifts = [shift for shift in shifts if _matters(shift, reads)]
    unseen = [_name(shift) for shift in shifts if not any(_covers(known, shift) for known in seen)]
    unknown = []
    for known in constant:
        is_kept = any(_name(known) == _name(shift) for shift in shifts)
        if is_kept or not _matters(known, reads) or known["target"] == "reward":
            continue
        if known.get("schedule"):  # its strength may have been 0 at times
            unknown.append(f"no {_name(known)}")
        else:
            unseen.append(f"no {_name(known)}")
    return Novelty(unknown=tuple(unknown), unseen_shifts=tuple(dict.fromkeys(unseen)))


def _name(shift: ShiftRecord) -> str:
    return f"{shift['target']} {shift['mode']}"


def _keys(shift: ShiftRecord) -> set[str]:
    """Empty for a shift that changes the usual entries."""
    return set(np.ravel((shift.get("params") or {}).get("keys") or []).tolist())


def _matters(shift: ShiftRecord, reads: Sequence[str] | None) -> bool:
    is_unread = reads is not None and bool(_keys(shift)) and _keys(shift).isdisjoint(reads)
    return is_signal(shift) and not is_unread


def _covers(known: ShiftRecord, shift: ShiftRecord) -> bool:
    def essence(each: ShiftRecord) -> list[object]:
        return [_name(each), (each.get("params") or {}) | {"keys": None}, each.get("schedule") or None]

    return essence(known) == essence(shift) and (not _keys(known) or _keys(shift) <= _keys(known))

"""What a shift is, what it declares about itself, and how one is found by name."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, ClassVar

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.registry import Registry
from stable_worldmodel._internal.settings import between, check_fields, convert
from stable_worldmodel._internal.streams import Streams

Perturbation = Callable[[np.ndarray, float], np.ndarray]
"""(values, strength) to new values, called once a step. Values are floats, (episodes, *space.shape), and
must be left as they are; the caller rounds, clips and restores the dtype."""

MAX_PARAMETER = 1e15
"""Larger numbers would overflow a float32 observation."""

TARGETS = ("observation", "action", "latency", "reward", "dynamics")

MODES: dict[str, Registry[type[Shift]]] = {target: Registry(f"{target} shift mode") for target in TARGETS}
"""The shifts of each target, by mode."""


def shift_class(target: str, mode: str) -> type[Shift]:
    return MODES[checks.choose("shift target", target, TARGETS)].find(mode)


def shift_modes(target: str) -> list[str]:
    return list(MODES[checks.choose("shift target", target, TARGETS)])


def within(default: Any, low: float = -np.inf, high: float = np.inf, neutral: float | None = None) -> Any:
    """A numeric parameter with bounds. At `neutral` the shift does nothing, so a sweep's curve starts there."""
    return field(default=default, metadata={"bounds": between(low, high), "neutral": neutral})


@dataclass(frozen=True)
class Severities:
    """The values of one parameter at which a mode is tested when the user names none.

    Attributes:
        images: the standard suite's values for an image, mildest first.
        vectors: the same for a vector.
        image_extreme: where a search for the breaking point ends, or None to leave the mode out of it.
        vector_extreme: the same for a vector.
        per_std: whether the values for a vector are multiples of its standard deviation.
        params: further parameters, which stay fixed.
    """

    parameter: str
    images: tuple[float, ...] = ()
    vectors: tuple[float, ...] = ()
    image_extreme: float | None = None
    vector_extreme: float | None = None
    per_std: bool = True
    params: Mapping[str, Any] = field(default_factory=dict)

    def levels(self, image: bool, std: float = 1.0) -> tuple[float, ...]:
        return self.images if image else tuple(self._sized(level, std) for level in self.vectors)

    def extreme(self, image: bool, std: float = 1.0) -> float | None:
        if image:
            return self.image_extreme
        return None if self.vector_extreme is None else self._sized(self.vector_extreme, std)

    def _sized(self, level: float, std: float) -> float:
        return float(f"{level * std:.3g}") if self.per_std else level


@dataclass(frozen=True)
class Shift:
    """One kind of perturbation. A subclass is a frozen dataclass of its parameters, with a `start`.

    Attributes:
        mode: setting it makes the class available to ShiftSpec under that name, for each of `targets`.
        images_only: it applies to images and to nothing else.
        main_entry_only: without `keys` it changes one entry, the first image if there is one.
        remembers: False promises that a step's result depends on no earlier step, so that frames which
            nobody looks at can be skipped.
        needs_actor: it runs the function in its parameter `actor` on one entry.
        shows_in_factors: all that it does shows in the factors' labels.
        raw_parameters: those that are in the units of the shifted values.
        modifiers: the parameters that have no effect while another is at its neutral value.
        std_parameter: the one that takes the standard deviation of each element in the training data.
        standard: the severities at which it is tested by default.
    """

    mode: ClassVar[str] = ""
    targets: ClassVar[tuple[str, ...]] = ("observation",)
    images_only: ClassVar[bool] = False
    main_entry_only: ClassVar[bool] = False
    remembers: ClassVar[bool] = True
    needs_actor: ClassVar[bool] = False
    shows_in_factors: ClassVar[bool] = False
    raw_parameters: ClassVar[tuple[str, ...]] = ()
    modifiers: ClassVar[tuple[str, ...]] = ()
    std_parameter: ClassVar[str | None] = None
    standard: ClassVar[Severities | None] = None

    def __init_subclass__(cls) -> None:
        if "mode" in vars(cls):
            for target in cls.targets:
                MODES[checks.choose("shift target", target, TARGETS)].add(cls.mode, cls)

    def __post_init__(self) -> None:
        owner = f"the {self.mode} shift"
        check_fields(self, of=owner)
        for parameter in fields(self):
            value = getattr(self, parameter.name)
            if not isinstance(value, int | float):
                continue
            if abs(value) > MAX_PARAMETER:
                raise ValueError(
                    f"{parameter.name} of {owner} must be at most {MAX_PARAMETER:g} in size, not {value:g}."
                )
            if "bounds" in parameter.metadata:
                bounded: Any = Annotated[float, parameter.metadata["bounds"]]
                convert(f"{parameter.name} of {owner}", value, bounded)
        low, high = self.low_high()
        if low > high:
            raise ValueError(f"The {self.mode} shift has low ({low:g}) above high ({high:g}).")

    @classmethod
    def neutral(cls, name: str) -> float | None:
        """The value of a parameter at which the shift does nothing, if it has one."""
        return next((each.metadata.get("neutral") for each in fields(cls) if each.name == name), None)

    def low_high(self) -> tuple[float, float]:
        """The ends of the interval that it draws from, if it has one."""
        return getattr(self, "low", 0.0), getattr(self, "high", np.inf)

    def overruled(self) -> Collection[str]:
        """The parameters that are not read, given the others' values."""
        return ()

    def reach(self) -> float:
        """About the most by which it changes a value, if it knows."""
        return np.inf

    def check(self, space: Any) -> None:
        """Raise a ValueError if this shift does not fit the space. Called when the env is built."""

    def start(self, space: Any, rng: Streams) -> Perturbation:
        """Begin a batch of episodes. Whatever must last for an episode lives in the result."""
        raise NotImplementedError

    def resume(self, previous: Perturbation, space: Any, rng: Streams) -> Perturbation:
        """Begin a single env's next episode; override this to carry something over a reset."""
        return self.start(space, rng)

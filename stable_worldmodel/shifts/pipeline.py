"""A list of shifts at work on a batch of episodes: keys, schedules, streams, order and dtypes."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel._internal import checks
from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.episode import Arrays
from stable_worldmodel.shifts.adversarial import Adversarial
from stable_worldmodel.shifts.base import Shift, as_specs, bounds_of, is_image
from stable_worldmodel.shifts.dynamics import FactorShift, Push
from stable_worldmodel.shifts.schedules import Schedule
from stable_worldmodel.shifts.sensors import Ledger, RewardDelay
from stable_worldmodel.variation import Factors

_SCALAR = gym.spaces.Box(-np.inf, np.inf, (), np.float64)


class Host(Protocol):
    """What dynamics shifts need of an env. Every BatchEnv is one."""

    variation_space: spaces.Dict
    factors: Factors
    bodies: tuple[str, ...]

    def set_factors(self, changes: Factors) -> None: ...

    def push(self, body: str, force: np.ndarray) -> None: ...


@dataclass
class _Stage:
    """One shift on one signal: an observation entry, the action, the reward, the factors or a body."""

    shift: Any
    schedule: Schedule
    stream: str
    space: Any
    key: str = ""
    rng: Any = None
    running: Any = None


class Pipeline:
    """Call `start`, then `observe`; and for each step `act`, `observe`, `reward`.

    Observations and rewards meet the shifts first to last, actions last to first.

    Args:
        observed: the space of each observation entry, by dotted key.
        action_space: None for a recording, whose actions and dynamics are past changing.
        carry: a single env's rules: shifts may keep something from one episode to the next, and `pixels` beside
            an `observation` entry change only if named.
    """

    def __init__(
        self,
        shifts: Any,
        observed: Mapping[str, gym.Space],
        action_space: gym.Space | None = None,
        host: Host | None = None,
        carry: bool = False,
    ) -> None:
        self.specs, self._host, self._carry = as_specs(shifts), host, carry
        self.stages: dict[str, list[_Stage]] = {
            name: [] for name in ("observation", "action", "reward", "factors", "push")
        }
        seen: Counter[str] = Counter()
        for spec in self.specs:
            shift, keys, schedule = spec.build()
            # Numbered within its kind, so that adding another kind of shift leaves this one's noise alone.
            seen[kind := f"shift/{spec.target}/{spec.mode}/{spec.seed}"] += 1
            stream = f"{kind}/{seen[kind]}"
            for signal, key, space in self._signals(spec.target, shift, keys, observed, action_space):
                shift.check(space)
                if isinstance(shift, FactorShift):
                    shift.check_strengths(space, [schedule.start, schedule.end][: 1 + (schedule.type != "constant")])
                entry = "pixels" if key == "observation" and is_image(space) else key
                self.stages[signal].append(_Stage(shift, schedule, f"{stream}/{entry}", space, key))
        self.stages["action"].reverse()
        self.keys = {stage.key for stage in self.stages["observation"]}
        self.remembers = {stage.key for stage in self.stages["observation"] if stage.shift.remembers}
        self._restore = {key: _restorer(observed[key]) for key in self.keys}
        self._restore_action = _restorer(action_space, strict=True) if self.stages["action"] else np.asarray
        self._scheduled = any(stage.schedule.type != "constant" for stage in self.stages["factors"])
        self.t = 0

    def _signals(
        self,
        target: str,
        shift: Shift,
        keys: list[str] | None,
        observed: Mapping[str, Any],
        action_space: Any,
    ) -> list[tuple[str, str, Any]]:
        if target == "observation":
            chosen = _select(shift, keys, observed, with_pixels=not self._carry)
            if shift.reach() < 0.5 and all(observed[key].dtype.kind != "f" for key in chosen):
                warnings.warn(
                    f"This {shift.mode} shift rounds away on {chosen}: its units are raw, 0 to 255 for pixels.",
                    stacklevel=2,
                )
            return [("observation", key, observed[key]) for key in chosen]
        if target == "reward" or isinstance(shift, RewardDelay):
            return [("reward", "", _SCALAR)]
        if action_space is None:
            raise ValueError(f"A recording cannot take a shift of the {target}, which would change what happened.")
        if target == "action" and action_space.dtype.kind != "f":
            raise ValueError(f"The {shift.mode} shift needs continuous actions; these are {action_space}.")
        if target != "dynamics":
            return [("action", "", action_space)]
        assert self._host is not None
        if not isinstance(shift, Push):
            return [("factors", "", self._host.variation_space)]
        if not self._host.bodies:
            raise ValueError("A push needs a MuJoCo env; this one has no bodies to push.")
        return [("push", checks.choose("body", shift.body, self._host.bodies), None)]

    def bind_actor(self, actor: Callable[[Any], Any]) -> int:
        """Give every adversarial shift its actor; returns how many there are."""
        stages = [stage for stage in self.stages["observation"] if isinstance(stage.shift, Adversarial)]
        for stage in stages:
            stage.shift = replace(stage.shift, actor=actor)
        for spec in self.specs:
            if spec.mode == "adversarial":
                spec.params["actor"] = actor
        return len(stages)

    def start(self, seeds: np.ndarray) -> Factors:
        """Begin the episodes that the host has just been reset to.

        Returns the factors that dynamics shifts change. The caller resets the host again with these pinned,
        so that start states give way to them as to any pin.
        """
        self.t = 0
        for signal, stages in self.stages.items():
            for stage in stages:
                rng = stage.rng = Streams(seeds, stage.stream)
                if signal == "factors":
                    stage.running = stage.shift.draw(rng)
                elif self._carry and stage.running is not None:
                    stage.running = stage.shift.resume(stage.running, stage.space, rng)
                else:
                    stage.running = stage.shift.start(stage.space, rng)
        self._nominal = self._host.factors if self._host else {}
        for stage in self.stages["factors"]:
            stage.shift.require_effect(stage.space, self._nominal)
        return self._factors() if any(stage.schedule(0) for stage in self.stages["factors"]) else {}

    def unshifted(self) -> Factors:
        """The episodes' own values of the factors that dynamics shifts change."""
        return {key: self._nominal[key] for key in self._factors()}

    def _factors(self) -> Factors:
        changes: Factors = {}
        for stage in self.stages["factors"]:
            changes |= stage.shift.shifted(stage.space, self._nominal | changes, stage.running, stage.schedule(self.t))
        return changes

    def act(self, actions: np.ndarray) -> np.ndarray:
        """Prepare the host for a step; returns the actions to execute."""
        if self._host is not None:
            if self._scheduled:
                self._host.set_factors(self._factors())
            forces: Arrays = {}
            for stage in self.stages["push"]:
                forces[stage.key] = stage.running(forces.get(stage.key, 0.0), stage.schedule(self.t))
            for body, force in forces.items():
                self._host.push(body, force)
        for stage in self.stages["action"]:
            shifted = stage.running(actions.astype(float), strength := stage.schedule(self.t))
            if strength:
                actions = (
                    shifted.astype(actions.dtype) if "latency" in stage.shift.targets else self._restore_action(shifted)
                )
        self.t += 1
        return actions

    def observe(self, observation: Arrays) -> Arrays:
        """The entries that are given, shifted. One may be left out of a step only if no shift `remembers` it."""
        shown = dict(observation)
        for stage in self.stages["observation"]:
            if stage.key not in shown:
                continue
            stage.rng.seek(self.t)
            value, strength = shown[stage.key], stage.schedule(self.t)
            if value.dtype.kind != "f":
                value = value.astype(np.float32 if value.itemsize == 1 else float)
            shifted = stage.running(value, strength)  # also at strength 0, for its history
            if shifted.shape != value.shape:
                raise ValueError(
                    f"The {stage.shift.mode} shift turned {stage.key} from {value.shape} into {shifted.shape}."
                )
            if strength:
                shown[stage.key] = self._restore[stage.key](shifted)
        return shown

    def reward(self, reward: np.ndarray, done: np.ndarray) -> np.ndarray:
        for stage in self.stages["reward"]:
            reward = stage.running(reward, stage.schedule(self.t))
            if isinstance(stage.running, Ledger):
                reward = reward + done * sum(stage.running.owed)
        return reward

    def widen(self, observed: Mapping[str, Any]) -> dict[str, Any]:
        """The spaces that hold the shifted observations."""
        widened = dict(observed)
        for key in self.keys:
            if isinstance(space := observed[key], gym.spaces.Box):
                widened[key] = gym.spaces.Box(*bounds_of(space), space.shape, space.dtype)
        return widened


def _select(shift: Shift, keys: list[str] | None, observed: Mapping[str, Any], with_pixels: bool) -> list[str]:
    """The observation entries that a shift changes. A goal is one of them only if named."""
    numeric = [key for key, space in observed.items() if space.shape is not None]

    def under(group: str) -> list[str]:
        members = [key for key in numeric if key.startswith(group) and "goal" not in key[len(group) :].casefold()]
        return [key for key in members if is_image(observed[key])] if shift.images_only else members

    if keys is None:
        chosen = [key for key in under("") if key.split(".")[0] in ("observation", "pixels")[: 1 + with_pixels]]
        chosen = chosen if "observation" in {key.split(".")[0] for key in chosen} else under("")
        chosen = [key for key in chosen if _fits(shift, observed[key])] or chosen
        if isinstance(shift, Adversarial) and "pixels" in chosen:
            chosen = ["pixels"]
    else:
        groups = {key.rsplit(".", up)[0] for key in numeric for up in range(key.count(".") + 1)}
        named = [checks.choose("observation entry in keys", key, sorted(groups)) for key in keys]
        chosen = list(
            dict.fromkeys(key for name in named for key in ([name] if name in numeric else under(f"{name}.")))
        )

    shapes = ", ".join(f"{key} {observed[key].shape}" for key in numeric)
    if shift.images_only and not (chosen and all(is_image(observed[key]) for key in chosen)):
        raise ValueError(
            f"The {shift.mode} shift needs images of (height, width, 1 or 3). The observation has: {shapes}."
        )
    if not chosen or (isinstance(shift, Adversarial) and len(chosen) > 1):
        raise ValueError(f"Say with `keys` which entry the {shift.mode} shift changes: {shapes}.")
    return chosen


def _fits(shift: Shift, space: Any) -> bool:
    try:
        shift.check(space)
    except ValueError:
        return False
    return True


def _restorer(space: Any, strict: bool = False) -> Callable[[np.ndarray], np.ndarray]:
    """From floats back to values of a space."""
    (low, high), dtype = bounds_of(space, strict), space.dtype
    if dtype == np.uint8 and np.all(low == 0) and np.all(high == 255):
        return lambda values: _to_bytes(np.ravel(values)).reshape(values.shape)
    if dtype.kind != "f":
        return lambda values: np.rint(values).clip(low, high).astype(dtype)
    if np.isinf(low).all() and np.isinf(high).all():
        return lambda values: values.astype(dtype, copy=False)
    return lambda values: values.clip(low, high).astype(dtype, copy=False)


@kernel
def _to_bytes(values: np.ndarray) -> np.ndarray:
    result = np.empty(len(values), np.uint8)
    for i in range(len(values)):
        result[i] = np.int32(np.rint(min(max(values[i], np.float32(0)), np.float32(255))))
    return result

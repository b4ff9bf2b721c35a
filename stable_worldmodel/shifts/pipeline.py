"""A list of shifts at work on a batch of episodes: their schedules, random streams, order and dtypes."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel._internal import checks
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.episode import Arrays
from stable_worldmodel.shifts.base import Perturbation, Shift
from stable_worldmodel.shifts.dynamics import FactorShift, Push
from stable_worldmodel.shifts.entries import Spaces, as_floats, bounds_of, is_image, restorer, select_entries
from stable_worldmodel.shifts.schedules import Schedule
from stable_worldmodel.shifts.sensors import Ledger, RewardDelay
from stable_worldmodel.shifts.spec import ShiftSpec, as_specs
from stable_worldmodel.variation import Factors

_REWARD_SPACE = gym.spaces.Box(-np.inf, np.inf, (), np.float64)


class Host(Protocol):
    """What dynamics shifts need of an env. Every BatchEnv is one."""

    @property
    def variation_space(self) -> spaces.Dict: ...

    @property
    def factors(self) -> Factors: ...

    @property
    def bodies(self) -> tuple[str, ...]: ...

    def set_factors(self, changes: Factors) -> None: ...

    def push(self, body: str, force: np.ndarray) -> None: ...


@dataclass
class _SignalShift:
    """One shift on one signal: an entry of the observation, the action, the reward, or the force on a body.

    Attributes:
        key: the name of the entry or body.
        restore: turns the shift's floats back into values of the signal.
    """

    shift: Shift
    schedule: Schedule
    stream: str
    space: Any = None
    key: str = ""
    restore: Callable[[np.ndarray], np.ndarray] = np.asarray
    rng: Streams = field(init=False)
    perturb: Perturbation = field(init=False)
    started: bool = False

    def start(self, seeds: np.ndarray, carry: bool) -> None:
        self.rng = Streams(seeds, self.stream)
        if carry and self.started:
            self.perturb = self.shift.resume(self.perturb, self.space, self.rng)
        else:
            self.perturb = self.shift.start(self.space, self.rng)
        self.started = True


@dataclass
class _FactorChange:
    """One shift of the factors, with the current episodes' draws."""

    shift: FactorShift
    schedule: Schedule
    stream: str
    drawn: np.ndarray = field(init=False)


class Pipeline:
    """Call `reset`, then `observe`; and for each step `act`, `observe`, `reward`.

    Observations and rewards meet the shifts first to last, actions last to first.

    Args:
        observed: the space of each observation entry, by dotted key.
        action_space: None for a recording, whose actions and dynamics are past changing.
        host: the env that dynamics shifts act on.
        goal_keys: the entries that state the goal; by default those with `goal` in their name.
        single_env: follow a single env's rules. Shifts may keep something from one episode to the next, and
            `pixels` beside an `observation` entry change only if named.

    Attributes:
        keys: the observation entries that change.
        remembers: those of them that must pass through `observe` at every step.
        t: how many steps the episodes have taken.
    """

    def __init__(
        self,
        shifts: Any,
        observed: Spaces,
        action_space: gym.Space | None = None,
        host: Host | None = None,
        goal_keys: Collection[str] | None = None,
        single_env: bool = False,
    ) -> None:
        self.specs = as_specs(shifts)
        self.t = 0
        self._host = host
        self._goal_keys = goal_keys
        self._single_env = single_env
        self._on_observation: list[_SignalShift] = []
        self._on_action: list[_SignalShift] = []
        self._on_reward: list[_SignalShift] = []
        self._on_bodies: list[_SignalShift] = []
        self._on_factors: list[_FactorChange] = []

        # Streams are numbered within each kind of shift, so that adding another kind leaves this one's noise alone.
        counts: Counter[str] = Counter()
        for spec in self.specs:
            kind = f"shift/{spec.target}/{spec.mode}/{spec.seed}"
            counts[kind] += 1
            self._add(spec, f"{kind}/{counts[kind]}", observed, action_space)

        self.keys = {each.key for each in self._on_observation}
        self.remembers = {each.key for each in self._on_observation if each.shift.remembers}
        self.changes_actions = bool(self._on_action)
        self.changes_rewards = bool(self._on_reward)
        self._factors_vary = any(change.schedule.varies for change in self._on_factors)

    def _add(self, spec: ShiftSpec, stream: str, observed: Spaces, action_space: gym.Space | None) -> None:
        shift = spec.shift
        schedule = Schedule.parse(spec.schedule)
        if spec.target == "observation":
            keys = select_entries(spec, observed, goal_keys=self._goal_keys, with_pixels=not self._single_env)
            self._add_to_observation(shift, schedule, stream, {key: observed[key] for key in keys})
        elif spec.target == "reward" or isinstance(shift, RewardDelay):
            shift.check(_REWARD_SPACE)
            self._on_reward.append(_SignalShift(shift, schedule, f"{stream}/", _REWARD_SPACE))
        elif action_space is None:
            raise ValueError(f"A recording cannot take a shift of the {spec.target}, which would change what happened.")
        elif spec.target == "dynamics":
            self._add_to_dynamics(shift, schedule, stream)
        else:
            self._add_to_action(shift, schedule, stream, action_space, is_delay=spec.target == "latency")

    def _add_to_observation(self, shift: Shift, schedule: Schedule, stream: str, entries: Spaces) -> None:
        if shift.reach() < 0.5 and all(space.dtype.kind != "f" for space in entries.values()):
            warnings.warn(
                f"This {shift.mode} shift rounds away on {list(entries)}: its units are raw, 0 to 255 for pixels.",
                stacklevel=2,
            )
        for key, space in entries.items():
            shift.check(space)
            # A single env's image is its `observation`, and gets the noise that a World's `pixels` get.
            name = "pixels" if key == "observation" and is_image(space) else key
            self._on_observation.append(_SignalShift(shift, schedule, f"{stream}/{name}", space, key, restorer(space)))

    def _add_to_action(self, shift: Shift, schedule: Schedule, stream: str, space: Any, is_delay: bool) -> None:
        if not is_delay and space.dtype.kind != "f":
            raise ValueError(f"The {shift.mode} shift needs continuous actions; these are {space}.")
        shift.check(space)
        # A delayed action runs as it was given, even from outside the action space.
        restore = (lambda values: values.astype(space.dtype)) if is_delay else restorer(space, strict=True)
        self._on_action.insert(0, _SignalShift(shift, schedule, f"{stream}/", space, restore=restore))

    def _add_to_dynamics(self, shift: Shift, schedule: Schedule, stream: str) -> None:
        assert self._host is not None
        if isinstance(shift, Push):
            if not self._host.bodies:
                raise ValueError("A push needs a MuJoCo env; this one has no bodies to push.")
            body = checks.choose("body", shift.body, self._host.bodies)
            self._on_bodies.append(_SignalShift(shift, schedule, f"{stream}/{body}", key=body))
        elif isinstance(shift, FactorShift):
            shift.check(self._host.variation_space)
            shift.check_strengths(self._host.variation_space, schedule.extremes())
            self._on_factors.append(_FactorChange(shift, schedule, f"{stream}/"))
        else:
            raise ValueError(f"The {shift.mode} shift must be a FactorShift or a Push to target the dynamics.")

    def bind_actor(self, actor: Callable[[Any], Any]) -> int:
        """Give every shift that needs one its actor; returns how many there are."""
        waiting = [each for each in self._on_observation if each.shift.needs_actor]
        for each in waiting:
            each.shift = replace(each.shift, actor=actor)  # type: ignore[call-arg]
        self.specs = [spec.with_params(actor=actor) if spec.shift_class.needs_actor else spec for spec in self.specs]
        return len(waiting)

    def reset[T](self, seeds: np.ndarray, reset_env: Callable[[Factors], T]) -> T:
        """Begin episodes; returns the last result of `reset_env`, which resets the env with the given pins.

        A dynamics shift starts from the episode's own factors, which only a reset tells. The env is then reset
        again with the shifted ones pinned, so that start states give way to them as to any pin.
        """
        result = reset_env({})
        pins = self.start(seeds)
        return reset_env(pins) if pins else result

    def start(self, seeds: np.ndarray) -> Factors:
        """Begin the shifts of episodes that are already reset or recorded; returns the factors to pin."""
        self.t = 0
        for each in (*self._on_observation, *self._on_action, *self._on_reward, *self._on_bodies):
            each.start(seeds, carry=self._single_env)
        if self._host is None or not self._on_factors:
            return {}
        self._nominal = self._host.factors
        for change in self._on_factors:
            change.drawn = change.shift.draw(Streams(seeds, change.stream))
            change.shift.require_effect(self._host.variation_space, self._nominal)
        from_the_start = any(change.schedule(0) for change in self._on_factors)
        return self._shifted_factors() if from_the_start else {}

    def unshifted(self) -> Factors:
        """The episodes' own values of the factors that dynamics shifts change."""
        return {key: self._nominal[key] for key in self._shifted_factors()}

    def _shifted_factors(self) -> Factors:
        shifted: Factors = {}
        for change in self._on_factors:
            assert self._host is not None
            space = self._host.variation_space
            shifted |= change.shift.shifted(space, self._nominal | shifted, change.drawn, change.schedule(self.t))
        return shifted

    def act(self, actions: np.ndarray) -> np.ndarray:
        """Prepare the host for a step; returns the actions to execute."""
        if self._host is not None:
            self._change_dynamics(self._host)
        for each in self._on_action:
            strength = each.schedule(self.t)
            shifted = each.perturb(actions.astype(float), strength)
            if strength:
                actions = each.restore(shifted)
        self.t += 1
        return actions

    def _change_dynamics(self, host: Host) -> None:
        if self._factors_vary:
            host.set_factors(self._shifted_factors())
        forces: Arrays = {}
        for each in self._on_bodies:
            forces[each.key] = each.perturb(forces.get(each.key, np.zeros(3)), each.schedule(self.t))
        for body, force in forces.items():
            host.push(body, force)

    def observe(self, observation: Arrays) -> Arrays:
        """The entries that are given, shifted. One may be left out of a step only if no shift `remembers` it."""
        shown = dict(observation)
        for each in self._on_observation:
            if each.key not in shown:
                continue
            each.rng.seek(self.t)
            value = as_floats(shown[each.key])
            strength = each.schedule(self.t)
            shifted = each.perturb(value, strength)  # also at strength 0, for its history
            if shifted.shape != value.shape:
                raise ValueError(
                    f"The {each.shift.mode} shift turned {each.key} from {value.shape} into {shifted.shape}."
                )
            if strength:
                shown[each.key] = each.restore(shifted)
        return shown

    def reward(self, reward: np.ndarray, done: np.ndarray) -> np.ndarray:
        for each in self._on_reward:
            reward = each.perturb(reward, each.schedule(self.t))
            if isinstance(each.perturb, Ledger):
                reward = reward + np.where(done, each.perturb.balance(), 0.0)
        return reward

    def widen(self, observed: Spaces) -> dict[str, Any]:
        """The spaces that hold the shifted observations."""
        widened = dict(observed)
        for key in self.keys:
            space = observed[key]
            if isinstance(space, gym.spaces.Box):
                low, high = bounds_of(space)
                widened[key] = gym.spaces.Box(low, high, space.shape, space.dtype.type)
        return widened

"""Whether a scenario lies outside what training saw. `Seen` does the measuring; this says what counts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel.data.novelty import Novelty
from stable_worldmodel.data.seen import Seen
from stable_worldmodel.envs import registry
from stable_worldmodel.envs.settings import WorldSettings
from stable_worldmodel.episode import CLEAN, factors_of
from stable_worldmodel.evaluation.rollouts import Trajectories
from stable_worldmodel.shifts import ShiftSpec
from stable_worldmodel.variation import Factors


@dataclass(frozen=True)
class Conditions:
    """What some episodes were under.

    Attributes:
        factors: their values, at every step of every episode.
        starts: each episode's first state.
    """

    factors: Factors
    starts: np.ndarray | None

    @classmethod
    def of(cls, batches: Sequence[Trajectories], start_column: str | None) -> Conditions:
        labels = [factors_of(batch.episodes.columns) for batch in batches]
        factors = {key: np.concatenate([each[key][:] for each in labels]) for key in labels[0]}
        if start_column is None or start_column.removeprefix(CLEAN) not in batches[0]:
            return cls(factors, None)
        return cls(factors, np.concatenate([batch.true_values(start_column, np.arange(1))[:, 0] for batch in batches]))


def of_conditions(
    seen: Seen,
    conditions: Conditions,
    space: spaces.Dict,
    sees: bool,
    shifts: Sequence[ShiftSpec],
    reads: Sequence[str] | None,
) -> Novelty:
    """Appearance counts only for an agent that `sees` images, and only where it is drawn."""
    counted = {}
    for key, values in conditions.factors.items():
        leaf = space.leaves[key]
        if leaf.kind != "appearance" or (sees and _may_show(space, leaf, conditions.factors)):
            counted[key] = values
    return seen.novelty(counted, space, conditions.starts, [shift.to_dict() for shift in shifts], reads)


def _may_show(space: spaces.Dict, leaf: spaces.Factor, factors: Factors) -> bool:
    """False if a factor that it needs is left at a default which hides it."""
    for key, needed in leaf.needs.items():
        at_default = (factors[key] == space.leaves[key].init_value).all()
        if at_default and not (factors[key] == needed).all():
            return False
    return True


def of_contrast(seen: Seen, conditions: Conditions, space: spaces.Dict, changed: Collection[str]) -> Novelty:
    """Colours too alike to be drawn together were never seen together, though each is in range."""
    outside = {}
    for constraint in space.constraints:
        leaves = [space.leaves[key] for key in constraint.keys]
        about_appearance = all(leaf.kind == "appearance" and not leaf.needs for leaf in leaves)
        applies = about_appearance and not set(changed).isdisjoint(constraint.keys)
        was_drawn = any(len(seen.factors.get(key, ())) > 0 and key not in seen.pinned for key in constraint.keys)
        if applies and was_drawn and not np.all(constraint.holds(conditions.factors)):
            outside[" with ".join(constraint.keys)] = 0.0
    return Novelty(outside=outside)


def of_env(trained_in: WorldSettings | None, tested_in: WorldSettings) -> Novelty:
    """Other arguments, or an edited scene file, make another env."""
    if trained_in is None:
        return Novelty(unknown=("env",))
    if trained_in.scene is None and registry.is_scene_file(trained_in.env_name):
        return Novelty(unknown=("scene",))  # only its path was recorded
    return Novelty() if trained_in.same_env(tested_in) else Novelty(outside={"env": 0.0})

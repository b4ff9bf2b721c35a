"""The entries of an observation, with the spread by which standard shifts are sized.

The spread is measured in the env or the file, not taken from a model, so that all models meet the same shifts.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.episode import holds_images
from stable_worldmodel.evaluation.rollouts import Trajectories
from stable_worldmodel.evaluation.staging import Starts
from stable_worldmodel.shifts import is_image
from stable_worldmodel.world import World

_SAMPLE_EPISODES = 32
_SAMPLE_STEPS = 100


@dataclass(frozen=True)
class Entry:
    """Attributes: `std` is the median standard deviation of a vector's elements that vary."""

    key: str
    is_image: bool
    std: float = 1.0

    @classmethod
    def measured(cls, key: str, rows: np.ndarray) -> Entry:
        if holds_images(rows):
            return cls(key, is_image=True)
        values = rows.reshape(len(rows), -1).astype(float)
        stds = values.std(0)[np.ptp(values, axis=0) > 0]
        return cls(key, is_image=False, std=float(f"{np.median(stds):.2g}") if len(stds) else 1.0)


def sample_episodes(world: World) -> Trajectories:
    """A few episodes of the collection policy without pixels, the same at every call."""
    world.set_shifts([])
    starts = Starts(episode_seeds(0, range(_SAMPLE_EPISODES), test=True))
    return starts.play(world, world.envs.collection_policy(), _SAMPLE_STEPS)


def env_entries(world: World, keys: Sequence[str] | None = None) -> list[Entry]:
    """Those of `keys` that are no goals. By default, the cameras and what the env observes."""
    env = world.envs
    observed = world.single_observation_space
    if keys is None:
        keys = [key for key in observed if is_image(observed[key]) or key in env.default_observations]
    keys = [key for key in keys if key not in env.goal_keys]
    images = [key for key in keys if key in observed.spaces and is_image(observed[key])]
    entries = [Entry(key, is_image=True) for key in images]
    if len(images) < len(keys):
        columns = sample_episodes(world).episodes.columns
        entries += [Entry.measured(key, columns[key][:]) for key in keys if key in columns and key not in images]
    return entries

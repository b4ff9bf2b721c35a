"""The interface between a World and its envs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from stable_worldmodel import spaces
from stable_worldmodel._internal import checks
from stable_worldmodel.envs.recipe import Recipe
from stable_worldmodel.envs.views import MAIN_VIEW, View
from stable_worldmodel.episode import Arrays, is_earlier_frame, names_goal
from stable_worldmodel.policy import BasePolicy, exploration_policy
from stable_worldmodel.variation import OPTIONS, Factors, Variation
from stable_worldmodel.wrapper.default import flatten

Options = Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None
"""Reset options for all envs, or a list with each env's own."""

PairCondition = Callable[[np.ndarray, np.ndarray, Factors], np.ndarray]
"""From starts, goals and factors to the pairs that a suite keeps."""


class Outcome(NamedTuple):
    """What a step led to, per env.

    Attributes:
        success: None where the env defines none.
        diverged: the envs whose simulation became unstable; they stay as they were. None if there is none.
    """

    reward: np.ndarray
    terminated: np.ndarray
    success: np.ndarray | None = None
    truncated: np.ndarray | None = None
    diverged: np.ndarray | None = None


class Diverged(ValueError):
    """A simulation became unstable, usually under an extreme factor."""


class BatchEnv(ABC):
    """Episodes that run in lockstep. Each reset sets the batch size.

    An env replaces its arrays and never writes into one that it has handed out.

    Attributes:
        factors: the current value of every factor, per env.
        seeds: the current episodes' seeds.
        has_reward: whether its reward measures anything.
        has_success: whether its episodes report that they have succeeded.
        has_goal: whether models plan towards goals here and are scored by reaching them, rather than by return.
        has_task: whether its episodes have goals of their own, such as a block's place on a marker.
        policies: policy classes by name. `default` collects data.
        recipe: the settings that suit it.
        pairs: the kinds of start and goal that a suite can ask for by name.
        image_shape: the frame size of a World that names none; None means no pixels.
        renderer: what draws the frames, as recorded in datasets.
        picture_arguments: those of its arguments that change only the picture.
        styles: the values of its `style` argument, if it has one.
        cameras: their names, where it has several.
        view_kinds: what it draws from each camera.
        option_names: the reset options that it takes besides the variation options.
        bodies: what `push` can act on.
        batch_size: how many episodes to run at once when the caller is free to choose.
        steps_in_python: whether stepping holds the interpreter, so that threads gain nothing.
        frame_compression: by how much its frames shrink at least when they are packed.
    """

    single_action_space: gym.Space
    single_observation_space: gym.Space
    variation_space: spaces.Dict = spaces.Dict()
    factors: Factors
    seeds: np.ndarray
    num_envs = 1
    fps: float = 10

    has_reward: bool = True
    has_success: bool = False
    has_goal: bool = False
    has_task: bool = False
    policies: Mapping[str, type] = {}
    recipe = Recipe()
    pairs: Mapping[str, PairCondition] = {}

    image_shape: tuple[int, int] | None = None
    renderer = "env"
    picture_arguments: tuple[str, ...] = ("renderer", "camera", "cameras", "style", "backgrounds", "depth", "masks")
    styles: tuple[str, ...] = ()
    cameras: tuple[str, ...] = ()
    view_kinds: tuple[str, ...] = ("pixels",)

    option_names: tuple[str, ...] = ()
    bodies: tuple[str, ...] = ()
    batch_size = 256
    steps_in_python = False
    frame_compression = 1

    @abstractmethod
    def reset(self, seeds: np.ndarray, options: Options = None, pins: Factors | None = None) -> None:
        """Start one episode per seed. `pins` gives factors a value per env, whatever the options say."""

    @abstractmethod
    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        """Advance the envs where `active` is true; the others stay as they are."""

    @abstractmethod
    def observation(self) -> Arrays:
        """A dict observation's entries under dotted keys; any other observation under `observation`."""

    @abstractmethod
    def info(self) -> Arrays:
        """Further per-env arrays. The keys are the same at every step."""

    @abstractmethod
    def info_spaces(self) -> dict[str, gym.Space]:
        """The spaces of the entries of `info` that a shift may be asked to change."""

    @abstractmethod
    def frames(self, shape: tuple[int, int], view: View = MAIN_VIEW) -> np.ndarray:
        """The current picture of every env."""

    def prepare(self, max_steps: int, channels_last: bool, draws: bool) -> None:  # noqa: B027 (most know what they report)
        """Called once by a World: its episodes' length, the layout that it wants images in, and whether it draws."""

    def use_renderer(self, name: str) -> None:  # noqa: B027 (most envs have one)
        """Draw with the renderer that a file has recorded, if this env has one of that name."""

    def set_factors(self, changes: Factors) -> None:
        """Change factors within an episode, as dynamics shifts do."""
        self.factors = {**self.factors, **changes}

    def push(self, body: str, force: np.ndarray) -> None:
        """Hold an outside force, (envs, 3) newtons, on one of `bodies` until the next push or reset."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027 (most envs hold nothing to release)
        """Release what the env holds."""

    @property
    def reports_success(self) -> bool:
        """Whether the current episodes' outcomes have a `success`."""
        return self.has_success

    def divergence(self, row: int) -> Diverged:
        """The error for an env that has diverged. It names the episode and its unusual factors."""
        unusual = {
            key: self.factors[key][row].tolist()
            for key, factor in self.variation_space.leaves.items()
            if factor.kind in ("physics", "geometry") and np.any(self.factors[key][row] != factor.init_value)
        }
        return Diverged(
            f"The simulation diverged in the episode with seed {self.seeds[row]}, "
            f"under {unusual or 'default physics'}. Use milder factors, actions or pushes."
        )

    def collection_policy(self) -> BasePolicy:
        """The policy named `default`, or else the best way to explore without knowing the env."""
        if "default" in self.policies:
            return self.policies["default"]()
        return exploration_policy(self.single_action_space)

    def idle_action(self) -> np.ndarray:
        """For each env, the action that leaves things as they are: the nearest to zero, or the first."""
        space = self.single_action_space
        idle = np.clip(0, space.low, space.high) if isinstance(space, gym.spaces.Box) else getattr(space, "start", 0)
        return np.broadcast_to(idle, (len(self.seeds), *(space.shape or ())))

    @property
    def views(self) -> dict[str, View]:
        """The pictures that it draws, by column."""
        cameras = self.cameras if len(self.cameras) > 1 else (None,)
        views = [View(kind, camera) for kind in self.view_kinds for camera in cameras]
        return {view.column: view for view in views}

    @property
    def goal_images(self) -> dict[str, str]:
        """For each column of pixels, the entry that holds the same picture of the goal."""
        return {}

    @property
    def goal_keys(self) -> tuple[str, ...]:
        """The observation entries that state the goal rather than the scene."""
        own = [key for key in flatten(self.single_observation_space) if names_goal(key)]
        return (*own, *self.goal_images.values())

    @property
    def default_observations(self) -> tuple[str, ...]:
        """The env's own observation entries that a model reads unless it is told otherwise."""
        # Where there is no goal image to plan towards, the reward cannot be predicted without the desired goal.
        left_out = [key for key in self.goal_keys if self.has_goal or not key.startswith("desired_goal")]
        return tuple(
            key
            for key, space in flatten(self.single_observation_space).items()
            if space.shape is not None and key not in left_out and not is_earlier_frame(key)
        )

    def split_options(self, options: Any) -> tuple[Variation, dict[str, Any]]:
        """Check one mapping of reset options; returns its variation and the env's own options."""
        given = checks.entries("reset option", options, [*OPTIONS, *self.option_names])
        own = {name: given.pop(name) for name in self.option_names if name in given}
        return Variation(self.variation_space, given), own

    @staticmethod
    def groups(count: int, options: Options) -> list[tuple[slice, Any]]:
        """The (rows, options) of each group of envs that share their options."""
        if not isinstance(options, list | tuple):
            return [(slice(0, count), options)]
        if len(options) != count:
            raise ValueError(f"Got a list of {len(options)} reset options for {count} envs.")
        return [(slice(i, i + 1), given) for i, given in enumerate(options)]

    @property
    def unwrapped(self) -> BatchEnv:
        return self

    @property
    def single_variation_space(self) -> spaces.Dict:
        return self.variation_space

    @property
    def action_space(self) -> gym.Space:
        return self._batched("single_action_space")

    @property
    def observation_space(self) -> gym.Space:
        return self._batched("single_observation_space")

    def _batched(self, name: str) -> gym.Space:
        """Kept, since a space carries the generator that `sample` draws from."""
        kept = vars(self).setdefault("_batched_spaces", {})
        if (name, self.num_envs) not in kept:
            kept[name, self.num_envs] = batch_space(getattr(self, name), self.num_envs)
        return kept[name, self.num_envs]

"""The World: envs, shifts and a policy, run in lockstep."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.outputs import OutputFolder
from stable_worldmodel._internal.settings import ImageShape, Seed, between, convert, typed
from stable_worldmodel._internal.settings import image_shape as height_and_width
from stable_worldmodel._internal.streams import SeedCounter, episode_seeds
from stable_worldmodel.envs import registry
from stable_worldmodel.envs.batch import BatchEnv, Options
from stable_worldmodel.envs.making import make_batch, make_policy, recorded_arguments
from stable_worldmodel.envs.settings import StoredScene, WorldSettings
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.episode import Arrays, Episodes
from stable_worldmodel.policy import BasePolicy, Info
from stable_worldmodel.shifts import Pipeline, as_specs, stored_specs
from stable_worldmodel.variation import Factors
from stable_worldmodel.world import films, migration, rollouts
from stable_worldmodel.world.collection import EpisodeCount, collect_into
from stable_worldmodel.world.lockstep import Lockstep, Rules, observed_spaces
from stable_worldmodel.world.rollouts import FramePlan
from stable_worldmodel.world.scoring import score_episodes, summarize

MAX_ENVS = 100_000
MAX_STEPS = 1_000_000

EnvCount = Annotated[int, between(1, MAX_ENVS)]
StepCount = Annotated[int, between(1, MAX_STEPS)]


class World:
    """A batch of episodes. One that has ended stays as it ended, with reward 0, until the next reset.

    Args:
        env_name: an id from `swm envs`, that of any Gymnasium env, or the path of an MJCF or URDF file.
        num_envs: how many episodes run at once. It never changes an episode.
        image_shape: (height, width) of `pixels`, or None for no pixels. `'auto'` is the env's own choice.
        max_episode_steps: episodes are truncated here.
        shifts: ShiftSpecs, or mappings with their keys.
        terminate_on_success: False lets an episode run on after it has reached its goal.
        channels_last: False leaves the images that a Gymnasium env observes in the env's own layout.
        env_kwargs: passed to the env, as are any further keywords.
    """

    @typed
    def __init__(
        self,
        env_name: str | Path,
        num_envs: EnvCount = 1,
        image_shape: ImageShape | Literal["auto"] | None = "auto",
        max_episode_steps: StepCount = 100,
        shifts: Any = None,
        terminate_on_success: bool = True,
        *,
        channels_last: bool = True,
        env_kwargs: Mapping[str, Any] | None = None,
        **more_env_kwargs: Any,
    ) -> None:
        name = registry.resolve_typed(env_name)
        is_gymnasium = registry.registration_of(name) is None
        keywords, image_shape = migration.world_keywords(more_env_kwargs, image_shape, is_gymnasium)
        arguments = {**(env_kwargs or {}), **keywords}
        scene = StoredScene.read(name) if registry.is_scene_file(name) else None
        env = make_batch(name, **arguments)
        frame_size = _frame_size(image_shape, env)
        env.prepare(max_episode_steps, channels_last, draws=frame_size is not None)
        typed_module, _ = registry.split_module(str(env_name))
        settings = WorldSettings(
            env_name=name,
            env_kwargs=recorded_arguments(name, arguments),
            image_shape=frame_size,
            max_episode_steps=max_episode_steps,
            shifts=tuple(as_specs(shifts)),
            terminate_on_success=terminate_on_success,
            channels_last=channels_last,
            origin=typed_module or registry.origin_of(name),
            scene=scene,
        )
        self._set_up(env, settings, num_envs)

    @classmethod
    def from_settings(cls, settings: WorldSettings, num_envs: int = 1) -> World:
        """The World that a dataset or a model has recorded. It imports nothing that the record names."""
        num_envs = convert("num_envs", num_envs, EnvCount)
        convert("max_episode_steps", settings.max_episode_steps, StepCount)
        env = settings.make_env()
        world = cls.__new__(cls)
        world._set_up(env, replace(settings, image_shape=_frame_size(settings.image_shape, env)), num_envs)
        return world

    def _set_up(self, env: BatchEnv, settings: WorldSettings, num_envs: int) -> None:
        self._settings = replace(settings, folders=settings.folder_digests())
        self.envs = env
        self.num_envs = env.num_envs = num_envs
        self.env_name = settings.env_name
        self.env_kwargs = dict(settings.env_kwargs)
        self.image_shape = settings.image_shape
        self.max_episode_steps = settings.max_episode_steps
        self.terminate_on_success = settings.terminate_on_success
        self.infos: Arrays = {}
        self._seeds = SeedCounter()
        self.set_shifts([stored_specs([each])[0] if isinstance(each, Mapping) else each for each in settings.shifts])
        self.set_policy(env.collection_policy())

    def to_settings(self) -> WorldSettings:
        """What makes a World with the same episodes, the policy aside."""
        return replace(
            self._settings,
            image_shape=self.image_shape,
            max_episode_steps=self.max_episode_steps,
            shifts=tuple(spec.to_dict() for spec in self.pipeline.specs),
            terminate_on_success=self.terminate_on_success,
            renderer=self.envs.renderer,
        )

    def clone(self) -> World:
        """An independent World with a copy of the policy, for another thread."""
        settings = replace(self.to_settings(), shifts=tuple(self.pipeline.specs))
        world = World.from_settings(settings, self.num_envs)
        world.set_policy(copy.deepcopy(self.policy, {id(self.envs): world.envs}))
        return world

    def set_shifts(self, shifts: Any) -> None:
        """Replace the shifts. The next call must be a reset."""
        env = self.envs
        specs = as_specs(shifts)
        observed = observed_spaces(env, self.image_shape, specs)
        self.pipeline = Pipeline(specs, observed, env.single_action_space, env, goal_keys=env.goal_keys)
        self.single_observation_space = gym.spaces.Dict(list(self.pipeline.widen(observed).items()))
        self._batch: Lockstep | None = None

    def set_policy(self, policy: BasePolicy | Callable[[Info], np.ndarray] | str) -> None:
        """Replace the env's collection policy, by a policy, a function of the info, or a name such as `expert`."""
        self.policy = make_policy(self.envs, policy)
        self.policy.set_env(self.envs)
        if self._batch is None:
            return
        self.policy.reset(self._batch.progress["seed"].copy())
        if self.policy.reads_pixels:  # the last frames may be the user's now
            fresh = self._batch.draw()
            self._batch.shown |= {key: frames for key, frames in fresh.items() if key not in self.pipeline.keys}

    def reset(self, seed: int | Sequence[int] | None = None, options: Options = None) -> tuple[Arrays, Arrays]:
        """Start episodes 0, 1, ... of the run `seed`, or the next ones if it is None.

        A list gives each env's episode seed, as `info['seed']` and datasets hold them. An episode that is
        given a `state` but no goal reports success as usual, and keeps moving after it.
        """
        seeds = self._episode_seeds(seed)
        rules = Rules(self.max_episode_steps, self.terminate_on_success, self.image_shape, by_hand=True)
        self._batch = None
        batch = Lockstep(self.envs, self.pipeline, rules, seeds, options, pins={})
        self.policy.reset(seeds.copy())
        self._batch = batch
        return self._hand_out(batch)

    def _episode_seeds(self, seed: Any) -> np.ndarray:
        if np.ndim(seed) == 0:
            return self._seeds.take(self.num_envs, seed)
        seeds = np.array(convert("seed", seed, list[Seed]), np.int64)
        if len(seeds) != self.num_envs:
            raise ValueError(f"Got {len(seeds)} seeds for {self.num_envs} envs.")
        return seeds

    def step(self, actions: Any = None) -> tuple[Arrays, Arrays]:
        """Take one step with `actions`, (num_envs, ...), or with the policy's."""
        if self._batch is None:
            raise RuntimeError("Call reset() before step().")
        self._batch.step(rollouts.ask(self.policy, self._batch) if actions is None else actions)
        return self._hand_out(self._batch)

    def _hand_out(self, batch: Lockstep) -> tuple[Arrays, Arrays]:
        """The observation and the info, in arrays that nothing here will read or write again."""
        shifted = self.pipeline.keys
        unread = set() if self.policy.reads_pixels else {*batch.views, *batch.unscored_goals} - shifted
        shown = {key: values if key in unread else values.copy() for key, values in batch.shown.items()}
        self.infos = rollouts.copies(batch.truth)
        for key, values in batch.clean.items():
            self.infos[key] = values.copy() if key in shifted else shown[key]
        observed = self.single_observation_space.spaces
        return {key: values for key, values in shown.items() if key in observed}, self.infos

    @property
    def rewards(self) -> np.ndarray:
        return self.infos["reward"]

    @property
    def terminateds(self) -> np.ndarray:
        return self.infos["terminated"]

    @property
    def truncateds(self) -> np.ndarray:
        return self.infos["truncated"]

    def rollout(
        self,
        seeds: np.ndarray,
        options: Options = None,
        pixels: bool = True,
        pins: Factors | None = None,
        stride: int = 1,
        *,
        policy: BasePolicy | None = None,
        max_steps: int | None = None,
        allow_divergence: bool = False,
    ) -> Episodes:
        """Run the policy for one whole episode per episode seed, all in one batch.

        Args:
            pixels: whether the episodes get frames.
            pins: a value per episode for some factors.
            stride: the caller reads pixels only at multiples of this many steps; between, they may be stale.
            policy: replaces the World's for this call. It is told that there is one env per seed.
            max_steps: replaces `max_episode_steps` for this call.
            allow_divergence: an unstable simulation truncates its episode and marks it, instead of raising.
        """
        count = len(seeds)
        pixels = pixels and self.image_shape is not None
        self._batch = None
        try:
            if policy is not None:
                self.envs.num_envs = count
                policy.set_env(self.envs)
            elif not self.policy.portable:
                seeds = np.resize(seeds, max(count, self.num_envs))  # such a policy may rely on its batch size
            policy = self.policy if policy is None else policy
            plan = FramePlan.of(self.envs, self.pipeline, policy, pixels, stride)
            rules = Rules(
                max_steps=max_steps or self.max_episode_steps,
                terminate_on_success=self.terminate_on_success,
                image_shape=self.image_shape if plan.draw_every else None,
                draw_every=plan.draw_every,
                allow_divergence=allow_divergence,
                plays_on=policy.plays_on,
            )
            batch = Lockstep(self.envs, self.pipeline, rules, seeds, options, pins or {})
            episodes = rollouts.play(batch, policy, count, plan, stride)
        finally:
            self.envs.num_envs = self.num_envs
        if pixels and not plan.stores_live:
            assert isinstance(self.envs, Simulator) and self.image_shape
            return rollouts.with_lazy_frames(episodes, self.envs, self.image_shape)
        return episodes

    @property
    def draws_while_stepping(self) -> bool:
        """Whether a rollout holds all its frames in memory, rather than drawing them when they are read."""
        pixels = self.image_shape is not None
        return FramePlan.of(self.envs, self.pipeline, self.policy, pixels, stride=1).stores_live

    def collect(
        self,
        path: str | Path,
        episodes: int,
        seed: int | None = 0,
        options: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> None:
        """Store episodes 0 to `episodes` - 1 of the run `seed`; `collect_into` has the further arguments."""
        collect_into(self, path, episodes, seed, options, **migration.call_keywords(more))

    @typed
    def evaluate(
        self,
        episodes: EpisodeCount = 100,
        seed: Seed | None = None,
        options: Mapping[str, Any] | None = None,
        video: Path | None = None,
        **more: Any,
    ) -> dict[str, Any]:
        """Score the policy on episodes 0 to `episodes` - 1 of the run `seed`, or without one, of the test stream.

        Returns `seeds`, `episode_returns`, `episode_lengths` and `mean_return`; where the env defines success,
        also `episode_successes` and `success_rate`, in percent. If any diverge, `episode_diverged` says which.

        Args:
            video: a folder that gets a film of each episode.
        """
        checks.entries("argument of evaluate", migration.call_keywords(more), ("episodes", "seed", "options", "video"))
        if seed in self.policy.trained_on:
            raise ValueError(f"The policy was trained on episodes of seed {seed}; choose another seed, or none.")
        if video is not None:
            return self._evaluate_with_films(episodes, seed, options, video)
        batches = list(self._seed_batches(seed, episodes, self.envs.batch_size))
        played = (self.rollout(seeds, options, pixels=False, allow_divergence=True) for seeds in batches)
        return summarize(batches, [score_episodes(each) for each in played])

    def _evaluate_with_films(self, count: int, seed: int | None, options: Options, video: Path) -> dict[str, Any]:
        if self.image_shape is None and not isinstance(self.envs, Simulator):
            raise ValueError("A film of a Gymnasium env needs frames; give the World an image_shape.")
        names = films.film_names(count)
        batches = list(self._seed_batches(seed, count, films.AT_ONCE))
        scores = []
        with OutputFolder(video, names) as folder, folder.replacing() as drafts:
            paths = (drafts / name for name in names)
            for seeds in batches:
                played = self.rollout(seeds, options, allow_divergence=True)
                films.write_films(list(islice(paths, len(seeds))), played, self.envs)
                scores.append(score_episodes(played))
        return summarize(batches, scores)

    def _seed_batches(self, seed: int | None, count: int, preferred_size: int) -> Iterator[np.ndarray]:
        size = preferred_size if self.policy.portable else self.num_envs
        for first in range(0, count, size):
            yield episode_seeds(seed or 0, range(first, min(first + size, count)), test=seed is None)

    def close(self) -> None:
        self.envs.close()

    def __enter__(self) -> World:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _frame_size(image_shape: ImageShape | Literal["auto"] | None, env: BatchEnv) -> tuple[int, int] | None:
    shape = env.image_shape if image_shape == "auto" else image_shape
    return None if shape is None else height_and_width(shape)

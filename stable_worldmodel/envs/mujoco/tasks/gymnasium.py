"""Gymnasium's MuJoCo v5 tasks. They take its arguments, and start as it does for the same seed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from stable_worldmodel._internal.quiet import quiet
from stable_worldmodel._internal.settings import convert, typed
from stable_worldmodel.envs.base import Arrays, Outcome
from stable_worldmodel.envs.mujoco.base import ModelEnv, Picture
from stable_worldmodel.envs.mujoco.factors.physics import CURATED
from stable_worldmodel.envs.mujoco.parts import find_parts
from stable_worldmodel.envs.mujoco.settings import FrameSkip
from stable_worldmodel.envs.mujoco.tasks.hosted import Hosted, Kept, Step
from stable_worldmodel.envs.mujoco.visuals import DEFAULT_RENDERER, CameraSetting
from stable_worldmodel.envs.recipe import ModelRecipe, Recipe
from stable_worldmodel.envs.registry import make_gymnasium
from stable_worldmodel.policy import Info, ScriptedPolicy
from stable_worldmodel.variation import Factors


@dataclass(frozen=True)
class _Settings:
    """`lagging` is a field of MjData that the task reads before it steps."""

    camera: CameraSetting = None
    curated: Sequence[str] = CURATED
    without: Sequence[str] = ()
    lagging: str | None = None


_ARM = ("agent.mass", "agent.damping", "agent.strength")
_SKY = ("background.color",)
_SETTINGS = {
    "Swimmer-v5": _Settings(curated=("agent.mass", "agent.strength"), without=_SKY),
    "Ant-v5": _Settings(lagging="xpos"),
    "Humanoid-v5": _Settings(lagging="xipos"),
    "InvertedPendulum-v5": _Settings(camera={"lookat": (0, 0, 0.25), "distance": 2.0, "elevation": -15}),
    "InvertedDoublePendulum-v5": _Settings(camera={"lookat": (0, 0, 0.5), "distance": 3.0, "elevation": -15}),
    "Reacher-v5": _Settings(
        camera={"lookat": (0, 0, 0), "distance": 0.75, "elevation": -90}, curated=_ARM, without=_SKY
    ),
    "Pusher-v5": _Settings(
        camera={"lookat": (0.25, -0.25, -0.2), "distance": 1.8, "azimuth": -90, "elevation": -55}, curated=_ARM
    ),
}
_PLANAR = ("Hopper", "Walker", "HalfCheetah")
_RENDERING_ARGUMENTS = {"camera_id", "camera_name", "default_camera_config", "width", "height"}


def _checked(name: str, value: object) -> object:
    """Gymnasium would fail on a bad number only at the first step."""
    if name == "frame_skip":
        return convert(name, value, FrameSkip)
    if name.endswith(("_weight", "_reward", "_scale")):
        return convert(name, value, float)
    if name.endswith("_range"):
        ends = np.asarray(value)  # which may be infinite
        if ends.shape != (2,) or ends.dtype.kind not in "fi":
            raise ValueError(f"{name} must be (low, high), not {value!r}.")
    return value


class _GymnasiumTask(ModelEnv):
    image_shape = None
    has_success = False
    _env: Any

    def _open(self, task: str, arguments: dict[str, Any]) -> mujoco.MjSpec:
        """Make Gymnasium's env and take on its settings; returns the source of its model."""
        ours = sorted(arguments.keys() & _RENDERING_ARGUMENTS)
        if ours:
            raise ValueError(f"Use `camera` and `image_shape` in place of {ours}.")
        arguments = {name: _checked(name, value) for name, value in arguments.items()}
        with quiet():
            try:
                self._env = make_gymnasium(task, **arguments).unwrapped
            except OSError as error:
                raise ValueError(f"Cannot make {task}: {error}") from error
            spec = mujoco.MjSpec.from_file(self._env.fullpath)
        self._settings = _SETTINGS.get(task, _Settings())
        self.curated = self._settings.curated
        self.without = self._settings.without
        if getattr(self._env, "_exclude_current_positions_from_observation", False):
            self.unobserved = (0,) if task.startswith(_PLANAR) else (0, 1)
        self.single_action_space = self._env.action_space
        return spec

    def _picture_for(self, camera: CameraSetting, renderer: str, backgrounds: Path | None) -> Picture:
        return Picture(self._settings.camera if camera is None else camera, renderer, backgrounds)


class SwayPolicy(ScriptedPolicy):
    """Balances Hopper through random postures. Under uniform actions it falls within some 20 steps.

    Each episode draws how hard it pulls and how noisy it is, so that some stand to the end and some fall.
    """

    def reset(self, seeds: np.ndarray) -> None:
        super().reset(seeds)
        self._posture: np.ndarray | None = None

    def get_action(self, info: Info) -> np.ndarray:
        qpos = self.env.qpos(info["sim_state"])
        qvel = self.env.qvel(info["sim_state"])
        fresh = self.rng.uniform(low=(-0.5, -0.7, -0.4), high=(0, 0, 0.5), shape=(3,))
        if self._posture is None:
            self._posture = fresh
            self._style = self.rng.uniform(low=(0.4, 0.3), high=(2, 0.9), shape=(2,))
        changes = self.rng.uniform() < 0.05
        self._posture = np.where(changes[:, None], fresh, self._posture)
        pull = self._style[:, :1]
        noise = self._style[:, 1:]
        tilt = qpos[:, 2] - 0.3 * self._posture[:, 0]
        balance = np.column_stack([8 * tilt + 0.45 * qvel[:, 2], qvel[:, 0], 0.8 * qvel[:, 0]])
        action = pull * (self._posture - qpos[:, 3:]) - 0.13 * qvel[:, 3:] - balance
        return (action + noise * self.rng.normal(shape=(3,))).clip(-1, 1)


_HOPPER_RECIPE = Recipe(
    episodes=3000,
    frameskip=2,
    models=dict.fromkeys(
        ("parts", "keypoints"),
        ModelRecipe(arguments={"width": 128, "unroll": 3}, plan={"horizon": 5, "var_scale": 0.5}),
    ),
)


class Runner(_GymnasiumTask):
    """Hopper, Walker2d, HalfCheetah and Swimmer. Their rules read only qpos and qvel, so take batches."""

    batch_size = 1024

    @typed
    def __init__(
        self,
        task: str,
        camera: CameraSetting = None,
        renderer: str = DEFAULT_RENDERER,
        backgrounds: Path | None = None,
        **arguments: Any,
    ) -> None:
        spec = self._open(task, arguments)
        model = self._env.model
        picture = self._picture_for(camera, renderer, backgrounds)
        self.setup(spec, model, find_parts(model, {}), self._env.frame_skip, picture)
        self.single_observation_space = self._env.observation_space
        self._falls = hasattr(self._env, "is_healthy")
        self._gaussian_start = task.startswith("HalfCheetah")
        if task.startswith("Hopper") and (model.nq, model.nu) == (6, 3):
            self.policies = {"default": SwayPolicy}
            self.recipe = _HOPPER_RECIPE

    def initial(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        state = self.rest(len(seeds))
        noise = self._env._reset_noise_scale
        for qpos, qvel, seed in zip(self.qpos(state), self.qvel(state), seeds, strict=True):
            rng = np.random.default_rng(seed)
            qpos += rng.uniform(-noise, noise, len(qpos))
            if self._gaussian_start:
                qvel[:] = noise * rng.standard_normal(len(qvel))
            else:
                qvel[:] = rng.uniform(-noise, noise, len(qvel))
        return state

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        qvel = self.qvel(state).clip(-10, 10) if self._falls else self.qvel(state)
        return {"observation": np.hstack([self.qpos(state)[:, len(self.unobserved) :], qvel])}

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        env = self._env
        speed = (self.state[:, 0] - before[:, 0]) / env.dt
        reward = env._forward_reward_weight * speed
        terminated = np.zeros(len(before), bool)
        if self._falls:
            fallen = self._fallen()
            reward += np.where(fallen, 0, env._healthy_reward)
            if env._terminate_when_unhealthy:
                terminated = fallen
        return Outcome(reward - env._ctrl_cost_weight * np.square(action).sum(axis=1), terminated)

    def _fallen(self) -> np.ndarray:
        state = self.state[:, : self.state_sizes[0]]
        fallen = np.zeros(len(state), bool)
        for name, values in {"z": state[:, 1:2], "angle": state[:, 2:3], "state": state[:, 2:]}.items():
            low, high = getattr(self._env, f"_healthy_{name}_range", (-np.inf, np.inf))
            fallen |= ((values <= low) | (values >= high)).any(axis=1)
        return fallen


class Task(_GymnasiumTask, Hosted):
    """The other tasks, most of which read contact forces or body poses, run Gymnasium's own code."""

    batch_size = 64

    @typed
    def __init__(
        self,
        task: str,
        camera: CameraSetting = None,
        renderer: str = DEFAULT_RENDERER,
        backgrounds: Path | None = None,
        **arguments: Any,
    ) -> None:
        spec = self._open(task, arguments)
        env = self._env
        self.host(
            spec,
            env.model,
            env.data,
            frame_skip=env.frame_skip,
            picture=self._picture_for(camera, renderer, backgrounds),
            kept=[Kept(env.data, self._settings.lagging)] if self._settings.lagging else [],
        )
        self.single_observation_space = env.observation_space

    def begin(self, seed: int) -> np.ndarray:
        return self._env.reset(seed=seed)[0]

    def act(self, action: np.ndarray) -> Step:
        observation, reward, terminated, _, _ = self._env.step(action)
        return Step(observation, reward, terminated)

    def look(self) -> np.ndarray:
        return self._env._get_obs()

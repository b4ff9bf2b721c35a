"""Gymnasium's MuJoCo v5 tasks. They take its arguments, and start as it does for the same seed."""

from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel.envs import make_single
from stable_worldmodel.envs.base import Arrays, Outcome
from stable_worldmodel.envs.mujoco.env import MujocoEnv
from stable_worldmodel.envs.mujoco.hosted import Hosted, Kept, Step
from stable_worldmodel.envs.mujoco.quiet import quiet
from stable_worldmodel.policy import BasePolicy, Info, ScriptedPolicy
from stable_worldmodel.variation import Factors

_ARM = ("agent.mass", "agent.damping", "agent.strength")
_SETTINGS: dict[str, dict[str, Any]] = {
    "Swimmer-v5": {"curated": ("agent.mass", "agent.strength"), "without": ("background.color",)},
    "Ant-v5": {"lagging": "xpos"},
    "Humanoid-v5": {"lagging": "xipos"},
    "InvertedPendulum-v5": {"camera": {"lookat": (0, 0, 0.25), "distance": 2.0, "elevation": -15}},
    "InvertedDoublePendulum-v5": {"camera": {"lookat": (0, 0, 0.5), "distance": 3.0, "elevation": -15}},
    "Reacher-v5": {
        "camera": {"lookat": (0, 0, 0), "distance": 0.75, "elevation": -90},
        "curated": _ARM,
        "without": ("background.color",),
    },
    "Pusher-v5": {
        "camera": {"lookat": (0.25, -0.25, -0.2), "distance": 1.8, "azimuth": -90, "elevation": -55},
        "curated": _ARM,
    },
}


def _open(owner: MujocoEnv, task: str, camera: Any, arguments: dict[str, Any]) -> tuple[Any, mujoco.MjSpec, Any]:
    """Gymnasium's env, its model's source and the camera; gives `owner` the task's settings and spaces."""
    if ours := sorted(arguments.keys() & {"camera_id", "camera_name", "default_camera_config", "width", "height"}):
        raise ValueError(f"Use `camera` and `image_shape` in place of {ours}.")
    checks.whole("frame_skip", arguments.get("frame_skip", 1), 1)
    for name, value in arguments.items():  # Gymnasium would fail on these only at the first step
        if name.endswith(("_weight", "_reward", "_scale")):
            checks.number(name, value)
        elif name.endswith("_range") and (np.shape(value) != (2,) or np.asarray(value).dtype.kind not in "fi"):
            raise ValueError(f"{name} must be (low, high), not {value!r}.")
    with quiet():
        try:
            env: Any = make_single(task, **arguments).unwrapped
        except OSError as error:
            raise ValueError(f"Cannot make {task}: {error}") from error
        spec = mujoco.MjSpec.from_file(env.fullpath)
    settings = _SETTINGS.get(task, {})
    owner.curated, owner.without = settings.get("curated", owner.curated), settings.get("without", ())
    hidden = 1 if task.startswith(("Hopper", "Walker", "HalfCheetah")) else 2
    owner.unobserved = range(hidden * getattr(env, "_exclude_current_positions_from_observation", 0))
    owner.single_action_space = env.action_space
    return env, spec, settings.get("camera") if camera is None else camera


class Runner(MujocoEnv):
    """Hopper, Walker2d, HalfCheetah and Swimmer. Their rules read only qpos and qvel, so take batches."""

    image_shape = None
    batch_size = 1024

    def __init__(self, task: str, camera: Any = None, renderer: str = "warp", **arguments: Any) -> None:
        self._env, spec, camera = _open(self, task, camera, arguments)
        self._falls, self._gaussian = hasattr(self._env, "is_healthy"), task.startswith("HalfCheetah")
        self.setup(spec, self._env.model, self._env.frame_skip, camera, renderer, {})
        self.single_observation_space = self._env.observation_space

    def initial(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        state, noise, (nq, nv) = (
            self.rest(len(seeds)),
            self._env._reset_noise_scale,
            (self.model.nq, self.model.nv),
        )
        for row, seed in zip(state, seeds, strict=True):
            rng = np.random.default_rng(seed)
            row[:nq] += rng.uniform(-noise, noise, nq)
            row[nq : nq + nv] = noise * rng.standard_normal(nv) if self._gaussian else rng.uniform(-noise, noise, nv)
        return state

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        qvel = self.qvel(state).clip(-10, 10) if self._falls else self.qvel(state)
        return {"observation": np.hstack([self.qpos(state)[:, len(self.unobserved) :], qvel])}

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        env, state = self._env, self.state[:, : self.state_sizes[0]]
        reward = env._forward_reward_weight * ((state[:, 0] - before[:, 0]) / env.dt)
        fallen = np.zeros(len(state), bool)
        if self._falls:
            for name, values in (("z", state[:, 1:2]), ("angle", state[:, 2:3]), ("state", state[:, 2:])):
                low, high = getattr(env, f"_healthy_{name}_range", (-np.inf, np.inf))
                fallen |= ((values <= low) | (values >= high)).any(1)
            reward += env._healthy_reward * ~fallen
            fallen &= bool(env._terminate_when_unhealthy)
        return Outcome(reward - env._ctrl_cost_weight * np.square(action).sum(1), fallen)

    def collection_policy(self) -> BasePolicy:
        hopper = self._env.spec.name == "Hopper" and (self.model.nq, self.model.nu) == (6, 3)
        return SwayPolicy() if hopper else super().collection_policy()


class SwayPolicy(ScriptedPolicy):
    """Balances Hopper through random postures. Under uniform actions it falls within some 20 steps.

    Each episode draws how hard it pulls and how noisy it is, so that some stand to the end and some fall.
    """

    def get_action(self, info: Info) -> np.ndarray:
        qpos, qvel = info["sim_state"][:, :6], info["sim_state"][:, 6:12]
        fresh = self.rng.uniform((-0.5, -0.7, -0.4), (0, 0, 0.5), (3,))
        if not info["step_idx"].any():
            self._posture, self._style = fresh, self.rng.uniform((0.4, 0.3), (2, 0.9), (2,))
        self._posture = np.where((self.rng.uniform() < 0.05)[:, None], fresh, self._posture)
        pull, noise = self._style.T[..., None]
        tilt = qpos[:, 2] - 0.3 * self._posture[:, 0]
        balance = np.column_stack([8 * tilt + 0.45 * qvel[:, 2], qvel[:, 0], 0.8 * qvel[:, 0]])
        action = pull * (self._posture - qpos[:, 3:]) - 0.13 * qvel[:, 3:] - balance
        return (action + noise * self.rng.normal(shape=(3,))).clip(-1, 1)


class Task(Hosted):
    """The other tasks, most of which read contact forces or body poses, run Gymnasium's own code."""

    image_shape = None
    batch_size = 64

    def __init__(self, task: str, camera: Any = None, renderer: str = "warp", **arguments: Any) -> None:
        self._env, spec, camera = _open(self, task, camera, arguments)
        lagging = _SETTINGS.get(task, {}).get("lagging")
        kept = [Kept(self._env.data, lagging)] if lagging else []
        self.host(spec, self._env.model, self._env.data, self._env.frame_skip, camera, renderer, {}, kept)
        self.single_observation_space: gym.Space = self._env.observation_space

    def begin(self, seed: int) -> np.ndarray:
        return self._env.reset(seed=seed)[0]

    def act(self, action: np.ndarray) -> Step:
        return *self._env.step(action)[:3], False  # type: ignore[return-value]

    def look(self) -> np.ndarray:
        return self._env._get_obs()

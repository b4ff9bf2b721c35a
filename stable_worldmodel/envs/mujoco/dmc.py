"""Tasks of the DeepMind Control Suite (Tassa et al., 2018)."""

from contextlib import suppress
from typing import Any, NamedTuple
from unittest.mock import patch

import gymnasium as gym
import mujoco
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel.envs.mujoco.hosted import Hosted, Kept, Step
from stable_worldmodel.envs.mujoco.quiet import quiet


class _Domain(NamedTuple):
    """Attributes:
    moved: the kind, name and fields of the target that a reset places by writing to the model.
    idle: factors that could show no effect.
    """

    task: str
    unobserved: tuple[int, ...] = ()
    moved: tuple[str, str, tuple[str, ...]] | None = None
    idle: tuple[str, ...] = ()
    camera: int = 0


_SKY = "background.color"
_DOMAINS = {
    "acrobot": _Domain("swingup"),
    "ball_in_cup": _Domain("catch", idle=("floor.friction",)),
    "cartpole": _Domain("swingup"),
    "cheetah": _Domain("run", (0,)),
    "finger": _Domain("turn_hard", moved=("site", "target", ("pos",)), idle=("floor.friction",)),
    "hopper": _Domain("hop", (0,)),
    "humanoid": _Domain("walk", (0, 1), idle=(_SKY,)),
    "manipulator": _Domain("bring_ball", moved=("body", "target_ball", ("pos", "quat"))),
    "pendulum": _Domain("swingup"),
    "quadruped": _Domain("walk", (0, 1, 2), camera=2),
    "reacher": _Domain("hard", moved=("geom", "target", ("pos",)), idle=("geom.target.size", _SKY)),
    "walker": _Domain("walk", (1,)),
}


class DMControl(Hosted):
    """The observation is the task's entries end to end, and a step's reward the sum over its repeats."""

    def __init__(self, domain: str, action_repeat: int = 2, camera: Any = None, renderer: str = "warp") -> None:
        self._repeat = checks.whole("action_repeat", action_repeat, 1, 1000)
        task, self.unobserved, moved, self.without, usual = _DOMAINS[checks.choose("domain", domain, _DOMAINS)]
        with quiet():
            suite = checks.require("dm_control.suite", "dmc")
            self._unstable = suite.control.PhysicsError
            # Some tasks build their MJCF in code and keep only the compiled model.
            physics = getattr(suite, domain).Physics
            with patch.object(physics, "from_xml_string", wraps=physics.from_xml_string) as build:
                env = suite.load(domain, task)
            xml, assets = build.call_args.args
            text = xml.decode() if isinstance(xml, bytes) else xml
            spec = mujoco.MjSpec.from_string(text, include=dict(assets))
        self._task, self._physics, self._substeps = env.task, env.physics, env._n_sub_steps
        model, bounds = env.physics.model.ptr, env.action_spec()
        camera = usual if camera is None else camera
        kept, parts = [], {"background": "background"} if domain == "manipulator" else {}
        if moved:
            kind, parts["target"], fields = moved
            kept = [Kept(model, f"{kind}_{field}", getattr(model, kind)(parts["target"]).id) for field in fields]
        self.host(spec, model, env.physics.data.ptr, self._substeps * self._repeat, camera, renderer, parts, kept)
        self.single_action_space = gym.spaces.Box(*np.array([bounds.minimum, bounds.maximum], np.float32))

    def begin(self, seed: int) -> np.ndarray:
        self._task.random.seed(seed if seed < 2**32 else divmod(seed, 2**32))
        with suppress(self._unstable), self._physics.reset_context():  # the caller reads the warnings
            self._task.initialize_episode(self._physics)
        return self.look()

    def act(self, action: np.ndarray) -> Step:
        physics, reward = self._physics, 0.0
        with suppress(self._unstable):
            mujoco.mj_step1(self._live, self._data)  # the suite's step begins where this ends
            for _ in range(self._repeat):
                self._task.before_step(action, physics)
                physics.step(self._substeps)
                reward += self._task.get_reward(physics)
        return self.look(), reward, False, False

    def look(self) -> np.ndarray:
        return np.concatenate([np.ravel(part) for part in self._task.get_observation(self._physics).values()])

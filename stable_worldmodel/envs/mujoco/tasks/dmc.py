"""Tasks of the DeepMind Control Suite (Tassa et al., 2018)."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Annotated

import gymnasium as gym
import mujoco
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.quiet import quiet
from stable_worldmodel._internal.settings import between, typed
from stable_worldmodel.envs.base import Outcome
from stable_worldmodel.envs.mujoco.base import Picture
from stable_worldmodel.envs.mujoco.exploration import ExplorePolicy
from stable_worldmodel.envs.mujoco.tasks.hosted import Hosted, Kept, Step
from stable_worldmodel.envs.mujoco.visuals import DEFAULT_RENDERER, CameraSetting
from stable_worldmodel.envs.recipe import ModelRecipe, Recipe
from stable_worldmodel.policy import Info, NoisyPolicy
from stable_worldmodel.variation import Factors

Repeats = Annotated[int, between(1, 1000)]


@dataclass(frozen=True)
class _Target:
    """The element that a reset places by writing these fields of the model."""

    kind: str
    name: str
    fields: tuple[str, ...] = ("pos",)


@dataclass(frozen=True)
class _Domain:
    """`idle` are factors that could show no effect."""

    task: str
    unobserved: tuple[int, ...] = ()
    target: _Target | None = None
    idle: tuple[str, ...] = ()
    camera: int = 0


_SKY = ("background.color",)
_DOMAINS = {
    "acrobot": _Domain("swingup"),
    "ball_in_cup": _Domain("catch", idle=("floor.friction",)),
    "cartpole": _Domain("swingup"),
    "cheetah": _Domain("run", unobserved=(0,)),
    "finger": _Domain("turn_hard", target=_Target("site", "target"), idle=("floor.friction",)),
    "hopper": _Domain("hop", unobserved=(0,)),
    "humanoid": _Domain("walk", unobserved=(0, 1), idle=_SKY),
    "manipulator": _Domain("bring_ball", target=_Target("body", "target_ball", fields=("pos", "quat"))),
    "pendulum": _Domain("swingup"),
    "quadruped": _Domain("walk", unobserved=(0, 1, 2), camera=2),
    "reacher": _Domain("hard", target=_Target("geom", "target"), idle=("geom.target.size", *_SKY)),
    "walker": _Domain("walk", unobserved=(1,)),
}


def _source(suite: ModuleType, domain: str) -> mujoco.MjSpec:
    """The MJCF of a domain's task. Two domains build theirs in code, and the suite keeps only the compiled model."""
    module = getattr(suite, domain)
    if domain == "quadruped":
        xml = module.make_model(floor_size=module._DEFAULT_TIME_LIMIT * module._WALK_SPEED)
    elif domain == "manipulator":
        xml, _ = module.make_model(use_peg=False, insert=False)
    else:
        xml, _ = module.get_model_and_assets()
    text = xml.decode() if isinstance(xml, bytes) else xml
    return mujoco.MjSpec.from_string(text, include=dict(module.common.ASSETS))


class DMControl(Hosted):
    """The observation is the task's entries end to end, and a step's reward the sum over its repeats."""

    has_success = False
    hidden: tuple[str, ...] = ()

    @typed
    def __init__(
        self,
        domain: str,
        action_repeat: Repeats = 2,
        camera: CameraSetting = None,
        renderer: str = DEFAULT_RENDERER,
        backgrounds: Path | None = None,
    ) -> None:
        domain = checks.choose("domain", domain, _DOMAINS)
        settings = _DOMAINS[domain]
        with quiet():
            suite = checks.require("dm_control.suite", "dmc")
            env = suite.load(domain, settings.task)
            spec = _source(suite, domain)
        self.unobserved = settings.unobserved
        self.without = settings.idle
        self._unstable = suite.control.PhysicsError
        self._task = env.task
        self._physics = env.physics
        self._repeats = action_repeat
        self._substeps = round(env.control_timestep() / env.physics.timestep())

        model = env.physics.model.ptr
        parts = {"background": "background"} if domain == "manipulator" else {}
        kept = []
        if target := settings.target:
            parts["target"] = target.name
            element = getattr(model, target.kind)(target.name).id
            kept = [Kept(model, f"{target.kind}_{field}", element) for field in target.fields]
        self.host(
            spec,
            model,
            env.physics.data.ptr,
            frame_skip=self._substeps * action_repeat,
            picture=Picture(settings.camera if camera is None else camera, renderer, backgrounds, self.hidden),
            parts=parts,
            kept=kept,
        )
        bounds = env.action_spec()
        self.single_action_space = gym.spaces.Box(np.float32(bounds.minimum), np.float32(bounds.maximum))

    def begin(self, seed: int) -> np.ndarray:
        self._task.random.seed(seed if seed < 2**32 else divmod(seed, 2**32))
        with suppress(self._unstable), self._physics.reset_context():  # the caller reads the warnings
            self._task.initialize_episode(self._physics)
        return self.look()

    def act(self, action: np.ndarray) -> Step:
        reward = 0.0
        with suppress(self._unstable):
            mujoco.mj_step1(self.live_model, self.live_data)  # the suite's step begins where this ends
            for _ in range(self._repeats):
                self._task.before_step(action, self._physics)
                self._physics.step(self._substeps)
                reward += self._task.get_reward(self._physics)
        return Step(self.look(), reward)

    def look(self) -> np.ndarray:
        return np.concatenate([np.ravel(part) for part in self._task.get_observation(self._physics).values()])


class ReacherExpert(NoisyPolicy):
    """A PD controller that turns both joints towards the goal, the shoulder by the shorter way."""

    def get_action(self, info: Info) -> np.ndarray:
        state = info["sim_state"]
        way = self.env.qpos(self.env.goal) - self.env.qpos(state)
        way[:, 0] = (way[:, 0] + np.pi) % (2 * np.pi) - np.pi
        return self.noisy((2 * way - 0.1 * self.env.qvel(state)).clip(-1, 1))


class DMReacher(DMControl):
    """The suite's Reacher, with poses as goals. Its own goal is a pose with the finger on the target.

    Args:
        show_target: draw the target, which gives that goal away.
    """

    tolerance = dict.fromkeys(("shoulder", "wrist"), 2 * np.sin(0.05 / 2))  # the chord of 0.05 rad
    objects = ("shoulder", "wrist")
    policies = {"default": ExplorePolicy, "expert": ReacherExpert}  # noqa: RUF012
    has_success = True
    recipe = Recipe(
        warmup=40,
        models={
            "parts": ModelRecipe(
                arguments={"encoder_steps": 2000, "dynamics_steps": 5000, "width": 128, "depth": 2},
                heads=("proposal", "decoder"),
            )
        },
    )
    _LINK = 0.12

    @typed
    def __init__(
        self,
        action_repeat: Repeats = 2,
        camera: CameraSetting = None,
        renderer: str = DEFAULT_RENDERER,
        backgrounds: Path | None = None,
        show_target: bool = False,
    ) -> None:
        self.hidden = () if show_target else ("target",)
        super().__init__("reacher", action_repeat, camera, renderer, backgrounds)

    def task_goal(self, start: np.ndarray, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        x, y, _ = start[:, self.layout["geom_pos"]].T
        half_bend = np.arccos(np.hypot(x, y) / (2 * self._LINK))
        half_bend *= np.where(self.qpos(start)[:, 1] < 0, -1, 1)
        goal = start.copy()
        self.qpos(goal)[:] = np.column_stack([np.arctan2(y, x) - half_bend, 2 * half_bend])
        self.qvel(goal)[:] = 0
        return self.observed_anew(goal, factors)

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        assert self.goal is not None
        return super().score(before, action)._replace(success=self.reached(self.state, self.goal, self.factors))

"""TwoRoom's task."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal.settings import typed
from stable_worldmodel.envs.base import Arrays, ModelRecipe, Outcome, Recipe
from stable_worldmodel.envs.batch import PairCondition
from stable_worldmodel.envs.flat import GALILAI_SHAPE, STYLES, FlatSimulator, Style
from stable_worldmodel.envs.two_room import geometry, pictures
from stable_worldmodel.envs.two_room.factors import ALWAYS_DRAWN, constraints, declarations
from stable_worldmodel.envs.two_room.geometry import CENTRE, MAX_DOORS, SIZE, SUCCESS_DISTANCE
from stable_worldmodel.envs.two_room.policies import ExpertPolicy, WanderPolicy
from stable_worldmodel.rendering.flat import Scene
from stable_worldmodel.variation import Factors, Variation


def _across_wall(start: np.ndarray, goal: np.ndarray, factors: Factors) -> np.ndarray:
    on_other_side = (start < CENTRE) != (goal < CENTRE)
    return np.where(factors["wall.axis"] == 1, on_other_side[:, 0], on_other_side[:, 1])


def _fixed_points(factors: Factors) -> np.ndarray:
    """The observation, with the agent left at zero. A door that does not exist is at zero too."""
    upright = factors["wall.axis"][:, None] == 1
    points = np.zeros((len(upright), 2 + MAX_DOORS, 2), np.float32)
    points[:, 1] = factors["target.position"]
    doors = points[:, 2:]
    doors[..., 0] = np.where(upright, CENTRE, factors["door.position"])
    doors[..., 1] = np.where(upright, factors["door.position"], CENTRE)
    doors[np.arange(MAX_DOORS) >= factors["door.number"][:, None]] = 0
    return points.reshape(-1, 10)


class TwoRoom(FlatSimulator):
    """The state is the agent's (x, y) in a 224 x 224 arena, y down; an action is its velocity over its speed.

    Args:
        render_target: whether the target is drawn by default.
        style: `galilai` draws as galilai-group/stable-worldmodel does.
        backgrounds: a folder of images or videos for `background.image`.
    """

    state_sizes = (2,)
    styles = STYLES
    has_reward = False
    batch_size = 512
    option_names = ("state", "goal_state", "target_state")
    mask_names = ("distractor", "door", "wall", "border", "target", "agent")
    markers = ("door", "target")
    textured = ("wall", "agent")
    policies: Mapping[str, type] = {"default": WanderPolicy, "expert": ExpertPolicy}
    pairs: Mapping[str, PairCondition] = {"across_wall": _across_wall}
    recipe = Recipe(
        episodes=6000,
        episode_length=60,
        # All but the switch that draws the target, which in random colours looks like a second agent.
        variation=("background", "wall", "door", "agent", "target", "task"),
        variation_mix=True,
        models={
            "parts": ModelRecipe(
                arguments={"encoder_steps": 600, "dynamics_steps": 2000, "width": 96, "depth": 2},
                heads=("temporal", "decoder"),
                # The temporal cost already knows the way round; longer plans only find the model's errors at the wall.
                plan={"cost": "temporal", "horizon": 2, "reduce": "mean", "num_samples": 32, "n_steps": 3, "topk": 4},
            ),
            "keypoints": ModelRecipe(
                arguments={
                    "encoder_steps": 1500,
                    "dynamics_steps": 800,
                    "policy_steps": 3500,
                    "width": 128,
                    "depth": 2,
                    "reach": 60,
                },
                heads=("decoder",),
                plan={"solver": "none"},
                frameskip=2,
            ),
        },
    )

    @typed
    def __init__(self, render_target: bool = False, style: Style = "swm", backgrounds: Path | None = None) -> None:
        self.style = style
        if style == "galilai":
            self.image_shape = GALILAI_SHAPE
        rules = constraints() + self.distractor_contrast("background.color", "agent.color")
        self.declare(declarations(render_target), rules, ALWAYS_DRAWN, backgrounds)
        self.single_action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.single_observation_space = gym.spaces.Box(0, SIZE, (10,), np.float32)

    def split_options(self, options: Any) -> tuple[Variation, dict[str, Any]]:
        variation, own = super().split_options(options)
        if "target_state" in own:
            if "goal_state" in own:
                raise ValueError("goal_state and target_state are two names for one option; give one.")
            own["goal_state"] = own.pop("target_state")
        return variation, own

    def initial(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        return factors["agent.position"].astype(float)

    def initial_goal(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        return factors["target.position"].astype(float)

    def valid(self, state: np.ndarray, factors: Factors) -> np.ndarray:
        return geometry.can_stand(geometry.layouts(factors), np.array(state, float, order="C"))

    def labels_for(self, option: str, state: np.ndarray) -> Factors:
        return {"agent.position" if option == "state" else "target.position": state}

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        action = action.clip(-1, 1).astype(float)
        return geometry.moved(self.derived(geometry.layouts, factors), state.copy(), action).astype(float)

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        """The points of agent, target and doors."""
        observation = self.derived(_fixed_points, factors).copy()
        observation[:, :2] = state
        return {"observation": observation}

    def describe(self, state: np.ndarray) -> Arrays:
        return {"state": state.astype(np.float32), "proprio": state.astype(np.float32)}

    def reached(self, state: np.ndarray, goal: np.ndarray, factors: Factors) -> np.ndarray:
        return ((state - goal) ** 2).sum(1) < SUCCESS_DISTANCE**2

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        assert self.goal is not None
        success = self.reached(self.state, self.goal, self.factors)
        return Outcome(reward=np.zeros(len(success)), terminated=success, success=success)

    def scene(self, state: np.ndarray, factors: Factors) -> Scene:
        scene = pictures.empty_scene(factors)
        self.add_distractors(scene, factors)
        pictures.add_walls(scene, factors)
        pictures.add_bodies(scene, state, factors)
        return scene

    def render(self, state: np.ndarray, factors: Factors, shape: tuple[int, int]) -> np.ndarray:
        if self.style == "swm":
            return super().render(state, factors, shape)
        return self.in_galilai_size(self._render_galilai, state, factors, shape)

    def _render_galilai(self, state: np.ndarray, factors: Factors) -> np.ndarray:
        scene = pictures.empty_scene(factors)
        self.add_distractors(scene, factors)
        pictures.add_galilai_walls(scene, factors)
        pictures.add_bodies(scene, state, factors, as_blobs=True)
        return self.draw(scene, factors, GALILAI_SHAPE)

"""PushT's task."""

from collections.abc import Mapping
from pathlib import Path

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal.settings import typed
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.envs.base import Arrays, ModelRecipe, Outcome, Recipe
from stable_worldmodel.envs.flat import GALILAI_SHAPE, STYLES, FlatSimulator, Style
from stable_worldmodel.envs.pusht import pictures, shapes
from stable_worldmodel.envs.pusht.factors import (
    ALWAYS_DRAWN,
    agent_at,
    block_at,
    constraints,
    declarations,
    goal_block,
    matches,
    start_block,
)
from stable_worldmodel.envs.pusht.physics import MAX_SPEED, STATE_SIZE, Physics, settings_of
from stable_worldmodel.envs.pusht.policies import ExpertPolicy, PusherPolicy
from stable_worldmodel.envs.pusht.shapes import ARENA, INSIDE
from stable_worldmodel.rendering.flat import Scene
from stable_worldmodel.variation import Factors

MIN_PUSH = 25
"""An evaluation keeps the start/goal pairs whose block moves at least this far."""

_PROPRIO = np.array([0, 1, 5, 6])
_HEADING_ARM = 45
_PARKING_GAP = 5
_USUAL_MISS = (30, 30, 0.6)  # px, px and radians
_FASTEST = 4 * MAX_SPEED  # a block that is struck off-centre outruns the agent


class PushT(FlatSimulator):
    """A 512 x 512 arena, y down. An action sets the controller's target, 100 px away at full length.

    An ordinary episode succeeds when the block lies on the marker. With `options['goal_state']`, agent and
    block must both reach that state.

    Args:
        with_target: whether the marker is drawn by default.
        style: `galilai` draws as galilai-group/stable-worldmodel does.
        backgrounds: a folder of images or videos for `background.image`.
    """

    state_sizes = (7, STATE_SIZE)
    styles = STYLES
    mask_names = ("wall", "distractor", "goal", "block", "agent")
    markers = ("goal",)
    textured = ("block", "agent")
    policies: Mapping[str, type] = {"default": PusherPolicy, "expert": ExpertPolicy}
    recipe = Recipe(
        episodes=32_000,
        episode_length=50,  # later on, the block mostly lies jammed against a wall
        task_budget=300,
        variation_mix=True,
        models={
            "parts": ModelRecipe(
                arguments={"encoder_steps": 8000, "dynamics_steps": 25_000},
                heads=("proposal", "decoder"),
                plan={"n_steps": 6, "var_scale": 0.35},
            ),
            "keypoints": ModelRecipe(
                arguments={
                    "encoder_steps": 16_000,
                    "dynamics_steps": 24_000,
                    "policy_steps": 0,
                    "pushing_steps": 10_000,
                    "history": 3,
                },
                plan={"horizon": 4, "n_steps": 2, "var_scale": 0.25},
                steps={"proposal": 12_000},
            ),
        },
    )

    @typed
    def __init__(self, with_target: bool = True, style: Style = "swm", backgrounds: Path | None = None) -> None:
        self.style = style
        if style == "galilai":
            self.image_shape = GALILAI_SHAPE
        self.declare(declarations(with_target), constraints(), ALWAYS_DRAWN, backgrounds)
        self.single_action_space = self.actions()
        # A block that is squeezed against a wall sinks into it, so its origin may pass the arena's edge.
        low = self.describe(np.array([[0, 0, -ARENA, -ARENA, 0, -MAX_SPEED, -MAX_SPEED]]))
        high = self.describe(np.array([[ARENA, ARENA, 2 * ARENA, 2 * ARENA, 2 * np.pi, MAX_SPEED, MAX_SPEED]]))
        self.single_observation_space = gym.spaces.Dict(
            {name: gym.spaces.Box(low[name][0], high[name][0], dtype=np.float64) for name in low}
        )
        self._physics = Physics()

    def actions(self) -> gym.Space:
        return gym.spaces.Box(-1, 1, (2,), np.float32)

    def action_for(self, offset: np.ndarray) -> np.ndarray:
        """The action that comes nearest to putting the controller's target at an offset, in units of 100 px."""
        return offset

    @staticmethod
    def _at_rest(agent_position: np.ndarray, block: np.ndarray) -> np.ndarray:
        state = np.zeros((len(block), STATE_SIZE))
        state[:, :2] = agent_position
        state[:, 2:4] = block[:, shapes.X : shapes.Y + 1]
        state[:, 4] = block[:, shapes.ANGLE] % (2 * np.pi)
        return state

    def initial(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        state = self._at_rest(factors["agent.start_position"], start_block(factors))
        state[:, 5:7] = factors["agent.velocity"]
        return state

    def initial_goal(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        """The block on the marker, and the agent beside it on the side where there is most room."""
        block = goal_block(factors)
        centre = shapes.centres(block)
        agent_reach = shapes.REACH_FROM_ORIGIN[factors["agent.shape"]] * factors["agent.scale"]
        block_reach = shapes.REACH[factors["block.shape"]] * factors["block.scale"]
        distance = (agent_reach + block_reach)[:, None] + _PARKING_GAP
        diagonal = np.where(centre < ARENA / 2, 1, -1)
        beside = centre + diagonal * distance / np.sqrt(2)
        return self._at_rest(beside.clip(*INSIDE), block)

    def near_goal(self, state: np.ndarray, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        """Block and agent are moved as one. In a quarter of the scenes, the block lies exactly on the marker."""
        rng = Streams(seeds, "near_goal")
        miss = rng.uniform(-1 / 3, 1, shape=(1,)).clip(min=0) * rng.normal(0, _USUAL_MISS, shape=(3,))
        block = goal_block(factors)
        block[:, [shapes.X, shapes.Y, shapes.ANGLE]] += miss
        to_agent = (state[:, :2] - state[:, 2:4]) @ (1, 1j) * np.exp(1j * (block[:, shapes.ANGLE] - state[:, 4]))
        agent = block[:, [shapes.X, shapes.Y]] + np.column_stack([to_agent.real, to_agent.imag])
        return self._at_rest(agent.clip(*INSIDE), block)

    def valid(self, state: np.ndarray, factors: Factors) -> np.ndarray:
        agent = agent_at(state[:, :2], factors)
        block = block_at(state[:, 2:4], state[:, 4], factors)
        slow_enough = (np.abs(state[:, 5:]) <= _FASTEST).all(1)
        return shapes.possible(agent, block) & slow_enough

    def labels_for(self, option: str, state: np.ndarray) -> Factors:
        if option == "goal_state":
            return {}
        return {
            "agent.start_position": state[:, :2],
            "block.start_position": state[:, 2:4],
            "block.angle": state[:, 4],
            "agent.velocity": state[:, 5:7],
        }

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        return self._physics.step(state, action, self.derived(settings_of, factors), active)

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        return self.describe(state)

    def describe(self, state: np.ndarray) -> Arrays:
        return {"state": state[:, :7], "proprio": state.take(_PROPRIO, axis=1)}

    def positions(self, state: np.ndarray) -> np.ndarray:
        """Agent and block positions, and the block's heading as a point 45 px from its origin."""
        angle = state[:, 4]
        return np.column_stack([state[:, :4], _HEADING_ARM * np.cos(angle), _HEADING_ARM * np.sin(angle)])

    def reached(self, state: np.ndarray, goal: np.ndarray, factors: Factors) -> np.ndarray:
        return matches(state[:, :4] - goal[:, :4], state[:, 4] - goal[:, 4], factors)

    def worth_planning(self, start: np.ndarray, goal: np.ndarray, factors: Factors) -> np.ndarray:
        return np.linalg.norm(start[:, 2:4] - goal[:, 2:4], axis=1) >= MIN_PUSH

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        assert self.goal is not None
        error = self.state[:, :7] - self.goal[:, :7]
        on_marker = matches(error[:, 2:4], error[:, 4], self.factors)
        return Outcome(reward=-np.sqrt((error**2).sum(1)), terminated=on_marker, success=on_marker)

    def scene(self, state: np.ndarray, factors: Factors) -> Scene:
        scene = pictures.empty_scene(factors)
        pictures.add_walls(scene)
        self.add_distractors(scene, factors)
        pictures.add_bodies(scene, state, factors)
        return scene

    def distractor_looks(self, scene: Scene, factors: Factors) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Here they have the bodies' shapes, and scales and positions in pixels."""
        outline = pictures.OUTLINE_OF_SHAPE[factors["distractor.shape"]]
        return outline, factors["distractor.scale"], factors["distractor.position"] / ARENA

    def render(self, state: np.ndarray, factors: Factors, shape: tuple[int, int]) -> np.ndarray:
        if self.style == "swm":
            return super().render(state, factors, shape)
        return self.in_galilai_size(self._render_galilai, state, factors, shape)

    def _render_galilai(self, state: np.ndarray, factors: Factors) -> np.ndarray:
        scene = pictures.empty_scene(factors)
        self.add_distractors(scene, factors)
        pictures.add_galilai_bodies(scene, state, factors)
        return pictures.resampled(self.draw(scene, factors, (ARENA, ARENA), smooth=False), GALILAI_SHAPE[0])


class DiscretePushT(PushT):
    """An action is two whole numbers from 0 to 15: the distance of the controller's target, and its direction.

    Each stands for the middle of its bin. The direction turns from +x towards +y.
    """

    BINS = 16

    def actions(self) -> gym.Space:
        return gym.spaces.MultiDiscrete([self.BINS, self.BINS])

    def action_for(self, offset: np.ndarray) -> np.ndarray:
        distance = np.hypot(offset[:, 0], offset[:, 1])
        turns = np.arctan2(offset[:, 1], offset[:, 0]) / (2 * np.pi) % 1
        return np.minimum(np.column_stack([distance, turns]) * self.BINS, self.BINS - 1).astype(np.int64)

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        distance, turns = ((action + 0.5) / self.BINS).T
        angle = 2 * np.pi * turns
        offset = distance[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
        return super().advance(state, offset, factors, active)

"""TwoRoom: a disc moves between two rooms through doors in a wall."""

from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel.envs import rooms
from stable_worldmodel.envs.base import Arrays, Outcome, Simulator
from stable_worldmodel.envs.rooms import CENTRE, MARGIN, SIZE, SLOWEST, SUCCESS_DISTANCE
from stable_worldmodel.policy import BasePolicy, Info, NoisyPolicy
from stable_worldmodel.rendering.flat import BOX, DISC, Outlines, Scene, rectangles
from stable_worldmodel.spaces import Box, Dict, Discrete, MultiDiscrete, RGBBox
from stable_worldmodel.variation import Constraint, Factors, Variation, contrast

# Each border line is an outline of its own: one frame-shaped outline would span the whole image.
_OUTLINES = Outlines(*(rectangles(box) for a in (10, 210) for box in ((a, 0, a + 4, SIZE), (0, a, SIZE, a + 4))))


def _factors(render_target: bool) -> Dict:
    shown = {"rendering.render_target": 1}
    leaves = {
        "background.color": RGBBox(init_value=(255, 255, 255)),
        "wall.color": RGBBox(init_value=(0, 0, 0)),
        "wall.border_color": RGBBox(init_value=(0, 0, 0)),
        "wall.thickness": Discrete(35, 10, start=7, limits=(2, 80), kind="geometry"),
        "wall.axis": Discrete(2, 1, kind="geometry"),
        "agent.color": RGBBox(init_value=(255, 0, 0)),
        "agent.radius": Box(7, 14, (1,), 7, limits=(2, 24), kind="geometry"),
        "agent.position": Box(14, 209, (2,), (60, 112), kind="start"),
        "agent.speed": Box(SLOWEST, 10.5, (1,), 5, limits=(0.5, 25)),
        "door.color": RGBBox(init_value=(255, 255, 255)),
        "door.number": Discrete(3, 1, start=1, kind="geometry", needs={"door.position": (49, 112, 175)}),
        "door.size": MultiDiscrete([21] * 3, [14] * 3, start=1, limits=(1, 60), kind="geometry"),
        "door.position": MultiDiscrete([SIZE] * 3, [49] * 3, kind="geometry"),
        "task.min_steps": Discrete(100, 25, start=15, limits=(0, 120), kind="start"),
        "target.color": RGBBox(init_value=(0, 255, 0), needs=shown),
        "target.radius": Box(7, 14, (1,), 7, limits=(2, 24), kind="appearance", needs=shown),
        "target.position": Box(14, 209, (2,), (164, 112), kind="start"),
        "rendering.render_target": Discrete(2, int(render_target), kind="appearance"),
    }
    wall, doors = (
        ("agent.radius", "wall.thickness", "wall.axis"),
        ("door.position", "door.size", "door.number"),
    )
    ends = ("target.position", "agent.position")
    constraints = [
        _rule(rooms.DOOR_FITS, (*doors, "agent.radius"), "a door must fit the agent", 2),
        _rule(rooms.OUTSIDE_WALL, (ends[1], *wall, *doors), "the agent cannot start in the wall", 1),
        _rule(rooms.END_IN_ROOM, (ends[0], *wall), "it must lie in a room"),
        _rule(rooms.START_IN_ROOM, (ends[1], *wall), "it must lie in a room"),
        _rule(rooms.FAR_ENOUGH, (*ends, "task.min_steps", *doors, *wall), "the target must be far enough away"),
        _rule(rooms.REACHABLE, (*ends, *doors, *wall), "the agent must be able to reach the target", 2),
        *contrast("agent.color", "background.color", "door.color", "wall.color"),
        *contrast("target.color", "background.color", "agent.color"),
        *contrast("door.color", "wall.color"),
        *contrast("wall.color", "background.color"),
        *contrast("wall.border_color", "background.color"),
    ]
    return Dict(leaves, constraints, always=ends)


def _rule(column: int, keys: tuple[str, ...], words: str, refused_pins: int | None = None) -> Constraint:
    def holds(f: Factors) -> np.ndarray:
        start, end, steps = (f[key].astype(float) for key in ("agent.position", "target.position", "task.min_steps"))
        return rooms.verdicts(rooms.layouts(f), start, end, steps)[:, column]

    return Constraint(keys, holds, words, refused_pins)


class TwoRoom(Simulator):
    """The state is the agent's (x, y) in a 224 x 224 arena, y down; an action is its velocity over its speed."""

    state_sizes = (2,)
    image_shape = (64, 64)
    renderer = "swm-2d"
    has_goal = has_success = True
    batch_size = 512
    option_names = ("state", "goal_state", "target_state")

    def __init__(self, render_target: bool = False) -> None:
        self.variation_space = _factors(render_target)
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

    def labels_for(self, option: str, state: np.ndarray) -> Factors:
        if (np.abs(state - CENTRE) > CENTRE).any():
            raise ValueError(f"options[{option!r}] must lie in the arena, 0 to {SIZE}, not {state.tolist()}.")
        return {"agent.position" if option == "state" else "target.position": state}

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        return rooms.moved(rooms.layouts(factors), state.copy(), action.clip(-1, 1).astype(float)).astype(float)

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        observation = np.empty((len(state), 5, 2), np.float32)
        observation[:, 0], observation[:, 1] = state, factors["target.position"]
        upright, active = factors["wall.axis"][:, None] == 1, np.arange(3) < factors["door.number"][:, None]
        observation[:, 2:, 0] = np.where(upright, CENTRE, factors["door.position"]) * active
        observation[:, 2:, 1] = np.where(upright, factors["door.position"], CENTRE) * active
        return {"observation": observation.reshape(-1, 10)}

    def describe(self, state: np.ndarray) -> Arrays:
        return {"state": state.astype(np.float32), "proprio": state.astype(np.float32)}

    def reached(self, state: np.ndarray, goal: np.ndarray, factors: Factors) -> np.ndarray:
        return ((state - goal) ** 2).sum(1) < SUCCESS_DISTANCE**2

    @staticmethod
    def pairs_across_wall(start: np.ndarray, goal: np.ndarray, factors: Factors) -> np.ndarray:
        """What a suite's `pairs: across_wall` keeps."""
        apart = (start < CENTRE) != (goal < CENTRE)
        return np.where(factors["wall.axis"] == 1, apart[:, 0], apart[:, 1])

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        assert self.goal is not None
        success = self.reached(self.state, self.goal, self.factors)
        return Outcome(np.zeros(len(success)), success, success)

    def render(self, state: np.ndarray, factors: Factors, shape: tuple[int, int]) -> np.ndarray:
        scene = Scene(factors["background.color"], (0, 0, SIZE, SIZE), _OUTLINES)
        for k, piece in enumerate(rooms.wall_pieces(rooms.layouts(factors))):
            color = factors["door.color" if k < 3 else "wall.color"]
            scene.add(BOX, color, piece[:, :2], piece[:, 2], height=piece[:, 3])
        for line in range(4):
            scene.add(Outlines.FIRST + line, factors["wall.border_color"], 0, 1)
        target_radius = factors["target.radius"][:, 0] * factors["rendering.render_target"]
        scene.add(DISC, factors["target.color"], factors["target.position"], target_radius)
        scene.backdrop()
        scene.add(DISC, factors["agent.color"], state, factors["agent.radius"][:, 0])
        return scene.draw(shape)

    def collection_policy(self) -> BasePolicy:
        return WanderPolicy()


class ExpertPolicy(NoisyPolicy):
    """Heads for the target, through the best door if it is in the other room."""

    def get_action(self, info: Info) -> np.ndarray:
        return self._towards(info["sim_state"], self.env.goal)

    def _towards(self, position: np.ndarray, target: np.ndarray) -> np.ndarray:
        return self.noisy(rooms.towards(rooms.layouts(self.env.factors), position, target))


class WanderPolicy(ExpertPolicy):
    """Visits random points of both rooms, noisily enough to bump into walls on the way."""

    def __init__(self, action_noise: float = 0.5, seed: int | None = None) -> None:
        super().__init__(action_noise, seed)

    def reset(self, seeds: np.ndarray) -> None:
        super().reset(seeds)
        self._waypoint: Any = None

    def get_action(self, info: Info) -> np.ndarray:
        # Waypoints lean towards the edges, since the ways between them lean towards the middle.
        fresh = CENTRE + (CENTRE - MARGIN - 7) * np.sin(self.rng.uniform(-np.pi / 2, np.pi / 2, (2,)))
        position = info["sim_state"]
        if self._waypoint is None:
            self._waypoint = fresh
        arrived = ((position - self._waypoint) ** 2).sum(1) < 10**2
        bored = self.rng.uniform() < 0.02
        self._waypoint = np.where((arrived | bored)[:, None], fresh, self._waypoint)
        return self._towards(position, self._waypoint)

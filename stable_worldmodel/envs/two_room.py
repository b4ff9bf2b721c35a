"""TwoRoom: a disc moves between two rooms through doors in a wall."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel.envs.base import Arrays, Outcome, Simulator
from stable_worldmodel.envs.drawing import BOX, DISC, Outlines, Scene, rectangles
from stable_worldmodel.policy import BasePolicy, Info, NoisyPolicy
from stable_worldmodel.spaces import Box, Dict, Discrete, MultiDiscrete, RGBBox
from stable_worldmodel.variation import Constraint, Factors, Variation, contrast

SIZE, CENTRE, MARGIN = 224, 112, 14
DOOR_SLACK = 1.75
SLOWEST = 1.75
SUCCESS_DISTANCE = 16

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
        Constraint((*doors, "agent.radius"), lambda f: _fitting_doors(f).any(1), "a door must fit the agent", 2),
        Constraint((ends[1], *wall, *doors), _outside_wall, "the agent cannot start in the wall", 1),
        *(Constraint((key, *wall), partial(_in_a_room, key), "it must lie in a room") for key in ends),
        Constraint((*ends, "task.min_steps", *doors, *wall), _far_enough, "the target must be far enough away"),
        Constraint((*ends, *doors, *wall), _reachable, "the agent must be able to reach the target", 2),
        *contrast("agent.color", "background.color", "door.color", "wall.color"),
        *contrast("target.color", "background.color", "agent.color"),
        *contrast("door.color", "wall.color"),
        *contrast("wall.color", "background.color"),
        *contrast("wall.border_color", "background.color"),
    ]
    return Dict(leaves, constraints, always=ends)


def _wall_frame(points: np.ndarray, factors: Factors) -> np.ndarray:
    """(x, y) to (across the wall, along it), and back."""
    return np.where(factors["wall.axis"][:, None] == 1, points, points[:, ::-1])


def _clearance(factors: Factors) -> np.ndarray:
    """How near the agent's centre may come to the wall's centre line."""
    return factors["wall.thickness"] // 2 + factors["agent.radius"][:, 0]


def _active_doors(factors: Factors) -> np.ndarray:
    return np.arange(3) < factors["door.number"][:, None]


def _fitting_doors(factors: Factors) -> np.ndarray:
    radius = factors["agent.radius"]
    in_reach = np.abs(factors["door.position"] - CENTRE) <= CENTRE - MARGIN - radius
    return _active_doors(factors) & in_reach & (factors["door.size"] >= 1.1 * radius)


def _at_a_door(along: np.ndarray, factors: Factors) -> np.ndarray:
    near = np.abs(along[:, None] - factors["door.position"]) <= factors["door.size"] + DOOR_SLACK
    return (near & _active_doors(factors)).any(1)


def _outside_wall(factors: Factors) -> np.ndarray:
    across, along = _wall_frame(factors["agent.position"], factors).T
    return (np.abs(across - CENTRE) >= _clearance(factors)) | _at_a_door(along, factors)


def _in_a_room(key: str, factors: Factors) -> np.ndarray:
    points = factors[key]
    inside = (np.abs(points - CENTRE) <= CENTRE - MARGIN - factors["agent.radius"]).all(1)
    return inside & (np.abs(_wall_frame(points, factors)[:, 0] - CENTRE) >= _clearance(factors))


def _best_door(start: np.ndarray, end: np.ndarray, factors: Factors) -> tuple[np.ndarray, np.ndarray]:
    """For points in the wall's frame: the door on the shortest way through the wall, and that way's length."""
    doors = factors["door.position"]
    lengths = sum(np.sqrt((p[:, :1] - CENTRE) ** 2 + (p[:, 1:] - doors) ** 2) for p in (start, end))
    passable = np.abs(doors - CENTRE) - factors["door.size"] <= CENTRE - MARGIN - factors["agent.radius"]
    lengths = np.where(_active_doors(factors) & passable, lengths, np.inf)
    door = (lengths + 1000 * ~_fitting_doors(factors)).argmin(1)
    return door, lengths[np.arange(len(door)), door]


def _reachable(factors: Factors) -> np.ndarray:
    start, end = (_wall_frame(factors[key], factors) for key in ("agent.position", "target.position"))
    depth = (_clearance(factors) - np.abs(end[:, 0] - CENTRE)) * ~_at_a_door(end[:, 1], factors)
    same_room = (start[:, 0] < CENTRE) == (end[:, 0] < CENTRE)
    return (depth < SUCCESS_DISTANCE) & (same_room | np.isfinite(_best_door(start, end, factors)[1]))


def _far_enough(factors: Factors) -> np.ndarray:
    """The target is `task.min_steps` steps away at the slowest training speed."""
    start, end = (_wall_frame(factors[key], factors) for key in ("agent.position", "target.position"))
    straight = np.linalg.norm(start - end, axis=1)
    way = np.where((start[:, 0] < CENTRE) == (end[:, 0] < CENTRE), straight, _best_door(start, end, factors)[1])
    return (straight >= SUCCESS_DISTANCE) & (way >= SLOWEST * factors["task.min_steps"])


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
        radius = factors["agent.radius"]
        moved = state + action.clip(-1, 1).astype(float) * factors["agent.speed"]
        moved = _wall_frame(moved.clip(MARGIN + radius, SIZE - MARGIN - radius), factors)
        side = np.where(_wall_frame(state, factors)[:, 0] < CENTRE, -1, 1)
        clearance = _clearance(factors)
        blocked = (side * (moved[:, 0] - CENTRE) < clearance) & ~_at_a_door(moved[:, 1], factors)
        moved[:, 0] = np.where(blocked, CENTRE + side * (clearance + 0.5), moved[:, 0])
        # Rounded to float32 so that the `state` column replays exactly.
        return _wall_frame(moved, factors).astype(np.float32).astype(float)

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        observation = np.empty((len(state), 5, 2), np.float32)
        observation[:, 0], observation[:, 1] = state, factors["target.position"]
        upright, active = factors["wall.axis"][:, None] == 1, _active_doors(factors)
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
        return (_wall_frame(start, factors)[:, 0] < CENTRE) != (_wall_frame(goal, factors)[:, 0] < CENTRE)

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        assert self.goal is not None
        success = self.reached(self.state, self.goal, self.factors)
        return Outcome(np.zeros(len(success)), success, success)

    def render(self, state: np.ndarray, factors: Factors, shape: tuple[int, int]) -> np.ndarray:
        scene = Scene(factors["background.color"], (0, 0, SIZE, SIZE), _OUTLINES)
        upright, half = factors["wall.axis"] == 1, factors["wall.thickness"] // 2

        def stretch(color: str, start: np.ndarray, end: Any) -> None:
            middle, reach = (start + end) / 2, np.maximum(end - start, 0) / 2
            centre = _wall_frame(np.column_stack([np.full(len(middle), CENTRE), middle]), factors)
            width, height = np.where(upright, half, reach), np.where(upright, reach, half)
            scene.add(BOX, factors[color], centre, width * (reach > 0), height=height)

        # The wall is drawn in pieces: under a door its soft edge would show as a line.
        doors, sizes, active = factors["door.position"], factors["door.size"], _active_doors(factors)
        starts, ends = (np.sort(np.where(active, edge, SIZE), axis=1).T for edge in (doors - sizes, doors + sizes))
        for start, end in zip(starts, ends, strict=True):
            stretch("door.color", start, end)
        for start, end in zip([0 * half, *ends], [*starts, SIZE], strict=True):
            stretch("wall.color", start, end)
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
        factors = self.env.factors
        here, aim = _wall_frame(position, factors), _wall_frame(target, factors)
        side, clearance = np.where(here[:, 0] < CENTRE, -1, 1), _clearance(factors)
        crossing = side * (aim[:, 0] - CENTRE) < 0
        in_doorway = np.abs(here[:, 0] - CENTRE) < clearance
        door = np.arange(len(here)), _best_door(here, np.where(in_doorway[:, None], here, aim), factors)[0]
        centre = factors["door.position"][door]
        lined_up = np.abs(here[:, 1] - centre) < factors["door.size"][door]
        mouth = CENTRE + np.where(crossing & (lined_up | in_doorway), -side, side) * (clearance + 2)
        aim = np.where((crossing | in_doorway)[:, None], np.stack([mouth, centre], axis=1), aim)
        way = _wall_frame(aim - here, factors) / factors["agent.speed"]
        action = way / np.maximum(np.abs(way).max(1, keepdims=True), 1)
        return self.noisy(action)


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

"""PushT's factors, task, picture and collection policy."""

from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel.envs.base import Arrays, Outcome, Simulator
from stable_worldmodel.envs.pusht import shapes
from stable_worldmodel.envs.pusht.physics import ACTION_REACH, MAX_SPEED, STATE_SIZE, Physics
from stable_worldmodel.envs.pusht.shapes import ARENA, INSIDE
from stable_worldmodel.policy import BasePolicy, Info, NoisyPolicy
from stable_worldmodel.rendering.flat import BOX, Outlines, Scene
from stable_worldmodel.spaces import Box, Dict, Discrete, RGBBox
from stable_worldmodel.variation import Constraint, Factors, contrast

SUCCESS_DISTANCE, SUCCESS_ANGLE = 20, np.pi / 9
MIN_PUSH = 25
"""An evaluation keeps the start/goal pairs whose block moves at least this far."""

_WALL_COLOR = (211, 211, 211)
_GOAL_SCALE = 40  # the `goal.scale` at which the marker is the size of the block
_SETTINGS = (
    *("agent.shape", "agent.scale", "agent.angle", "block.shape", "block.scale"),
    *("physics.kp", "physics.kv", "physics.friction", "physics.damping"),
)


def _factors(with_target: bool) -> Dict:
    def scale(default: float, kind: str = "geometry", **more: Any) -> Box:
        return Box(20, 60, (), default, limits=(5, 100), kind=kind, **more)

    def angle(default: float, kind: str, **more: Any) -> Box:
        return Box(-2 * np.pi, 2 * np.pi, (), default, np.float64, kind=kind, **more)

    def place(margin: float, default: object, kind: str, **more: Any) -> Box:
        return Box(margin, 500 - margin, None, default, np.float64, limits=(0, ARENA), kind=kind, **more)

    shown = {"distractor.number": 3}
    leaves = {
        "background.color": RGBBox(init_value=(255, 255, 255)),
        "goal.color": RGBBox(init_value=(144, 238, 144)),
        "goal.scale": scale(_GOAL_SCALE, "appearance"),
        "goal.angle": angle(np.pi / 4, "geometry"),
        "goal.position": place(50, (256, 256), "geometry"),
        "block.color": RGBBox(init_value=(119, 136, 153)),
        "block.scale": scale(30),
        "block.shape": Discrete(7, shapes.TEE, start=1, kind="geometry"),
        "block.angle": angle(0, "start"),
        "block.start_position": place(100, (400, 100), "start"),
        "agent.color": RGBBox(init_value=(65, 105, 225)),
        "agent.scale": scale(40),
        "agent.shape": Discrete(8, shapes.CIRCLE, kind="geometry"),
        "agent.angle": angle(0, "geometry", needs={"agent.shape": shapes.TEE}),
        "agent.start_position": place(50, (256, 400), "start"),
        "agent.velocity": Box(0, 512, (2,), (0, 0), np.float64, limits=(-1024, 1024), kind="start"),
        "physics.friction": Box(0, 1, (), 0, limits=(0, 4)),
        "physics.damping": Box(0, 0.1, (), 0, limits=(0, 1)),
        "physics.kp": Box(60, 140, (), 100, limits=(5, 600)),
        "physics.kv": Box(14, 26, (), 20, limits=(2, 100)),
        "distractor.number": Discrete(4, 0, kind="appearance"),
        "distractor.color": RGBBox(init_value=(255, 140, 0), needs=shown),
        "distractor.shape": Discrete(8, 4, kind="appearance", needs=shown),
        "distractor.scale": Box(10, 25, (), 16, limits=(2, 100), kind="appearance", needs=shown),
        "distractor.position": place(50, ((70, 70), (430, 430), (70, 430)), "appearance", needs=shown),
        "rendering.render_goal": Discrete(2, int(with_target), kind="appearance"),
    }
    start = ("agent.start_position", "block.start_position", "block.angle")
    agent, block = ("agent.scale", "agent.angle", "agent.shape"), ("block.scale", "block.shape")
    goal = ("goal.position", "goal.angle")
    constraints = [
        Constraint((*goal, *block), lambda f: shapes.in_arena(_marker(f)), "the goal must lie in the arena", 2),
        Constraint((*start[1:], *block), lambda f: shapes.in_arena(_block(f)), "the block must lie in the arena", 1),
        Constraint((start[0], *agent), lambda f: shapes.in_arena(_agent(f)), "the agent must lie in the arena", 1),
        Constraint((*start, *agent, *block), lambda f: shapes.apart(_agent(f), _block(f)), "bodies cannot overlap", 1),
        Constraint((*start[1:], *goal, "block.shape"), _unsolved, "the goal must not be met at the start"),
        *contrast("agent.color", "background.color", "block.color", "goal.color"),
        *contrast("block.color", "background.color", "goal.color"),
        *contrast("goal.color", "background.color"),
        *contrast("distractor.color", "background.color", "agent.color", "block.color"),
    ]
    return Dict(leaves, constraints, always=start)


def _agent(f: Factors) -> np.ndarray:
    return shapes.bodies(f["agent.shape"], f["agent.scale"], f["agent.start_position"], f["agent.angle"])


def _block(f: Factors) -> np.ndarray:
    return shapes.bodies(f["block.shape"], f["block.scale"], f["block.start_position"], f["block.angle"])


def _marker(f: Factors) -> np.ndarray:
    return shapes.bodies(f["block.shape"], f["block.scale"], f["goal.position"], f["goal.angle"])


def _matches(offsets: np.ndarray, turn: np.ndarray, factors: Factors) -> np.ndarray:
    """The success rule, for position offsets and an angle difference."""
    period = shapes.SYMMETRY[factors["block.shape"]]
    turn = np.abs((turn + period / 2) % period - period / 2)
    return ((offsets**2).sum(1) < SUCCESS_DISTANCE**2) & (turn < SUCCESS_ANGLE)


def _unsolved(f: Factors) -> np.ndarray:
    return ~_matches(f["block.start_position"] - f["goal.position"], f["block.angle"] - f["goal.angle"], f)


class PushT(Simulator):
    """A 512 x 512 arena, y down. An action sets the controller's target, 100 px away at full length.

    An ordinary episode succeeds when the block lies on the marker. With `options['goal_state']`, agent and
    block must both reach that state.
    """

    state_sizes = (7, STATE_SIZE)
    image_shape = (64, 64)
    renderer = "swm-2d"
    has_goal = has_success = True

    def __init__(self, with_target: bool = True) -> None:
        self.variation_space = _factors(with_target)
        self.single_action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        # A block that is squeezed against a wall sinks into it, so its origin may pass the arena's edge.
        low = np.array([0, 0, -ARENA, -ARENA, 0, -MAX_SPEED, -MAX_SPEED])
        high = np.array([ARENA, ARENA, 2 * ARENA, 2 * ARENA, 2 * np.pi, MAX_SPEED, MAX_SPEED])
        lows, highs = self.describe(low[None]), self.describe(high[None])
        self.single_observation_space = gym.spaces.Dict(
            {name: gym.spaces.Box(lows[name][0], highs[name][0], dtype=np.float64) for name in lows}
        )
        self._physics = Physics()

    @staticmethod
    def _state(agent: np.ndarray, block: np.ndarray) -> np.ndarray:
        state = np.zeros((len(block), STATE_SIZE))
        state[:, :2], state[:, 2:4], state[:, 4] = agent, block[:, 2:4], block[:, 4] % (2 * np.pi)
        return state

    def initial(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        state = self._state(factors["agent.start_position"], _block(factors))
        state[:, 5:7] = factors["agent.velocity"]
        return state

    def initial_goal(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        """The block on the marker, and the agent beside it on the side where there is most room."""
        marker = _marker(factors)
        centre = shapes.centres(marker)
        agent_reach = (shapes.REACH + np.linalg.norm(shapes.CENTRES, axis=1))[factors["agent.shape"]]
        gap = agent_reach * factors["agent.scale"] + shapes.REACH[factors["block.shape"]] * factors["block.scale"]
        beside = centre + np.where(centre < ARENA / 2, 1, -1) * (gap[:, None] + 5) / np.sqrt(2)
        return self._state(beside.clip(*INSIDE), marker)

    def labels_for(self, option: str, state: np.ndarray) -> Factors:
        if (np.abs(state[:, :4] - ARENA / 2) > ARENA * np.array([0.5, 0.5, 1.5, 1.5])).any():
            raise ValueError(f"options[{option!r}] must lie in the arena, 0 to {ARENA}, not {state.tolist()}.")
        if option == "goal_state":
            return {}
        return {
            "agent.start_position": state[:, :2],
            "block.start_position": state[:, 2:4],
            "block.angle": state[:, 4],
            "agent.velocity": state[:, 5:7],
        }

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        settings = np.array([factors[key] for key in _SETTINGS], float).T.copy()
        return self._physics.step(state, action, settings, active)

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        return self.describe(state)

    def describe(self, state: np.ndarray) -> Arrays:
        return {"state": state[:, :7], "proprio": state[:, [0, 1, 5, 6]]}

    def positions(self, state: np.ndarray) -> np.ndarray:
        """Agent and block positions, and the block's heading as a point 45 px from its origin."""
        return np.column_stack([state[:, :4], 45 * np.cos(state[:, 4]), 45 * np.sin(state[:, 4])])

    def reached(self, state: np.ndarray, goal: np.ndarray, factors: Factors) -> np.ndarray:
        return _matches(state[:, :4] - goal[:, :4], state[:, 4] - goal[:, 4], factors)

    def worth_planning(self, start: np.ndarray, goal: np.ndarray, factors: Factors) -> np.ndarray:
        return np.linalg.norm(start[:, 2:4] - goal[:, 2:4], axis=1) >= MIN_PUSH

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        assert self.goal is not None
        judged = self.state.copy()
        judged[:, :2] = np.where(self.goal_given[:, None], self.state[:, :2], self.goal[:, :2])
        success = self.reached(judged, self.goal, self.factors)
        return Outcome(-np.sqrt(((self.state[:, :7] - self.goal[:, :7]) ** 2).sum(1)), success, success)

    def render(self, state: np.ndarray, factors: Factors, shape: tuple[int, int]) -> np.ndarray:
        f = factors
        scene = Scene(f["background.color"], (0, 0, ARENA, ARENA), shapes.OUTLINES)
        for at in (INSIDE[0] - 2, INSIDE[1] + 2):
            scene.add(BOX, _WALL_COLOR, (at, 255.5), 2, height=252.5)
            scene.add(BOX, _WALL_COLOR, (255.5, at), 252.5, height=2)
        for k in range(f["distractor.number"].max(initial=0)):
            size = f["distractor.scale"] * (k < f["distractor.number"])
            scene.add(
                Outlines.FIRST + f["distractor.shape"],
                f["distractor.color"],
                f["distractor.position"][:, k],
                size,
            )
        block = Outlines.FIRST + f["block.shape"]
        size = f["block.scale"] * (f["goal.scale"] / _GOAL_SCALE) * f["rendering.render_goal"]
        scene.add(block, f["goal.color"], f["goal.position"], size, f["goal.angle"])
        scene.backdrop()
        scene.add(block, f["block.color"], state[:, 2:4], f["block.scale"], state[:, 4])
        heading = f["agent.angle"] * (f["agent.shape"] != shapes.CIRCLE)
        scene.add(Outlines.FIRST + f["agent.shape"], f["agent.color"], state[:, :2], f["agent.scale"], heading)
        return scene.draw(shape)

    def collection_policy(self) -> BasePolicy:
        return PusherPolicy()


class PusherPolicy(NoisyPolicy):
    """Heads for a fresh point on or near the block every `period` steps, each time at another pace."""

    def __init__(self, period: int = 8, action_noise: float = 0.1, seed: int | None = None) -> None:
        super().__init__(action_noise, seed)
        self.period = checks.whole("period", period, 1)

    def reset(self, seeds: np.ndarray) -> None:
        super().reset(seeds)
        self._point: Any = None

    def get_action(self, info: Info) -> np.ndarray:
        state, factors = info["sim_state"], self.env.factors
        if self._point is None or info["step_idx"].max() % self.period == 0:
            shape, scale = factors["block.shape"], factors["block.scale"]
            centre = shapes.centres(shapes.bodies(shape, scale, state[:, 2:4], state[:, 4]))
            reach = (shapes.REACH[shape] * scale + 20)[:, None]
            self._point = (centre + reach * self.rng.uniform(-1.0, 1.0, (2,))).clip(*INSIDE)
            self._pace = self.rng.uniform(0.3, 1.0, (1,))
        way = (self._point - state[:, :2]) / ACTION_REACH
        way *= self._pace / np.maximum(np.sqrt((way**2).sum(1, keepdims=True)), self._pace)
        return self.noisy(way)

"""PushT's factors, what makes a scene valid, and its rule of success."""

from typing import Any

import numpy as np

from stable_worldmodel.envs.flat import HELD_OUT_DISTRACTOR_OUTLINES
from stable_worldmodel.envs.pusht import shapes
from stable_worldmodel.envs.pusht.shapes import ARENA
from stable_worldmodel.rendering import scenery
from stable_worldmodel.spaces import Box, Discrete, Factor, RGBBox
from stable_worldmodel.variation import Constraint, Factors, contrast

SUCCESS_DISTANCE = 20
SUCCESS_ANGLE = np.pi / 9
GOAL_SCALE = 40
"""The `goal.scale` at which the marker is the size of the block."""

ALWAYS_DRAWN = ("agent.start_position", "block.start_position", "block.angle")

_GOAL_POSITION = (256, 256)


def _scale(default: float, kind: str = "geometry") -> Box:
    return Box(20, 60, shape=(), init_value=default, limits=(5, 100), kind=kind)


def _angle(default: float, **declaration: Any) -> Box:
    return Box(-2 * np.pi, 2 * np.pi, shape=(), init_value=default, dtype=np.float64, **declaration)


def _position(default: object, margin: float, **declaration: Any) -> Box:
    return Box(margin, 500 - margin, init_value=default, dtype=np.float64, limits=(0, ARENA), **declaration)


def declarations(with_target: bool) -> dict[str, Factor]:
    distractor: dict[str, Any] = {"kind": "appearance", "needs": {"distractor.number": scenery.TRAINING_DISTRACTORS}}
    last_distractor_shape = shapes.COUNT + len(HELD_OUT_DISTRACTOR_OUTLINES) - 1
    return {
        "background.color": RGBBox(init_value=(255, 255, 255)),
        "goal.color": RGBBox(init_value=(144, 238, 144)),
        "goal.scale": _scale(GOAL_SCALE, kind="appearance"),
        "goal.angle": _angle(np.pi / 4, kind="geometry"),
        "goal.position": _position(_GOAL_POSITION, margin=50, kind="geometry"),
        "block.color": RGBBox(init_value=(119, 136, 153)),
        "block.scale": _scale(30),
        "block.shape": Discrete(shapes.COUNT - 1, start=1, init_value=shapes.TEE, kind="geometry"),
        "block.angle": _angle(0, kind="start"),
        "block.start_position": _position((400, 100), margin=100, kind="start"),
        "agent.color": RGBBox(init_value=(65, 105, 225)),
        "agent.scale": _scale(40),
        "agent.shape": Discrete(shapes.COUNT, init_value=shapes.CIRCLE, kind="geometry"),
        "agent.angle": _angle(0, kind="geometry", needs={"agent.shape": shapes.TEE}),
        "agent.start_position": _position((256, 400), margin=50, kind="start"),
        "agent.velocity": Box(0, 512, init_value=(0, 0), dtype=np.float64, limits=(-1024, 1024), kind="start"),
        "physics.friction": Box(0, 1, shape=(), init_value=0, limits=(0, 4)),
        "physics.damping": Box(0, 0.1, shape=(), init_value=0, limits=(0, 1)),
        "physics.kp": Box(60, 140, shape=(), init_value=100, limits=(5, 600)),
        "physics.kv": Box(14, 26, shape=(), init_value=20, limits=(2, 100)),
        "distractor.number": scenery.distractor_number(),
        "distractor.color": RGBBox(init_value=(255, 140, 0), **distractor),
        "distractor.shape": Discrete(
            shapes.COUNT, init_value=shapes.SQUARE, limits=(0, last_distractor_shape), categorical=True, **distractor
        ),
        "distractor.scale": Box(10, 25, shape=(), init_value=16, limits=(2, 100), **distractor),
        "distractor.position": _position(((70, 70), (430, 430), (70, 430)), margin=50, **distractor),
        "rendering.render_goal": Discrete(2, init_value=int(with_target), kind="appearance"),
    }


def constraints() -> list[Constraint]:
    agent = ("agent.scale", "agent.angle", "agent.shape")
    block = ("block.scale", "block.shape")
    block_pose = ("block.start_position", "block.angle")
    goal = ("goal.position", "goal.angle")
    return [
        Constraint((*goal, *block), _marker_in_arena, "the goal must lie in the arena", refused_pins=2),
        Constraint((*goal, *block), _moved_marker_in_arena, "the goal must lie in the arena", refused_pins=1),
        Constraint((*block_pose, *block), _block_in_arena, "the block must lie in the arena", refused_pins=1),
        Constraint(
            ("agent.start_position", *agent), _agent_in_arena, "the agent must lie in the arena", refused_pins=1
        ),
        Constraint((*ALWAYS_DRAWN, *agent, *block), _bodies_apart, "bodies cannot overlap", refused_pins=1),
        Constraint((*block_pose, *goal, "block.shape"), _unsolved, "the goal must not be met at the start"),
        *contrast("agent.color", "background.color", "block.color", "goal.color"),
        *contrast("block.color", "background.color", "goal.color"),
        *contrast("goal.color", "background.color"),
        *contrast("distractor.color", "background.color", "agent.color", "block.color"),
    ]


def agent_at(position: np.ndarray, factors: Factors) -> np.ndarray:
    return shapes.bodies(factors["agent.shape"], factors["agent.scale"], position, factors["agent.angle"])


def block_at(position: np.ndarray, angle: np.ndarray, factors: Factors) -> np.ndarray:
    return shapes.bodies(factors["block.shape"], factors["block.scale"], position, angle)


def start_block(factors: Factors) -> np.ndarray:
    return block_at(factors["block.start_position"], factors["block.angle"], factors)


def goal_block(factors: Factors) -> np.ndarray:
    return block_at(factors["goal.position"], factors["goal.angle"], factors)


def matches(offsets: np.ndarray, turn: np.ndarray, factors: Factors) -> np.ndarray:
    """The success rule, for offsets of positions and a difference of the block's angle."""
    period = shapes.SYMMETRY[factors["block.shape"]]
    smallest_turn = np.abs((turn + period / 2) % period - period / 2)
    return ((offsets**2).sum(1) < SUCCESS_DISTANCE**2) & (smallest_turn < SUCCESS_ANGLE)


def _marker_in_arena(factors: Factors) -> np.ndarray:
    return shapes.in_arena(goal_block(factors))


def _moved_marker_in_arena(factors: Factors) -> np.ndarray:
    """A very large block may overhang the marker's usual place, but a place that the user chose must fit."""
    in_usual_place = (factors["goal.position"] == _GOAL_POSITION).all(1)
    return in_usual_place if in_usual_place.all() else in_usual_place | _marker_in_arena(factors)


def _block_in_arena(factors: Factors) -> np.ndarray:
    return shapes.in_arena(start_block(factors))


def _agent_in_arena(factors: Factors) -> np.ndarray:
    return shapes.in_arena(agent_at(factors["agent.start_position"], factors))


def _bodies_apart(factors: Factors) -> np.ndarray:
    return shapes.apart(agent_at(factors["agent.start_position"], factors), start_block(factors))


def _unsolved(factors: Factors) -> np.ndarray:
    offset = factors["block.start_position"] - factors["goal.position"]
    return ~matches(offset, factors["block.angle"] - factors["goal.angle"], factors)

"""Scripted Fetch controllers. An expert heads for the episode's goal, and play for one random target after another."""

from abc import abstractmethod

import numpy as np

from stable_worldmodel.policy import Info, NoisyPolicy

_STEP = 0.05  # the metres by which an action of 1 moves the gripper's target
_UP = np.array([0.0, 0.0, 1.0])
_LEVEL = np.array([1.0, 1.0, 0.0])
_OPEN = 1.0
_CLOSED = -1.0


def length(vectors: np.ndarray) -> np.ndarray:
    """(rows, 1)"""
    return np.linalg.norm(vectors, axis=1, keepdims=True)


def direction(vectors: np.ndarray) -> np.ndarray:
    return vectors / length(vectors).clip(1e-9)


def _action(move: np.ndarray, speed: np.ndarray | float, fingers: np.ndarray | float = 0.0) -> np.ndarray:
    """Go straight along `move`, in metres, at no more than `speed`."""
    velocity = direction(move) * np.minimum(length(move) / _STEP, speed)
    return np.hstack([velocity, np.broadcast_to(fingers, (len(move), 1))])


class _Expert(NoisyPolicy):
    def get_action(self, info: Info) -> np.ndarray:
        target = self.env.positions(self.env.goal)[:, -3:]
        return self.noisy(self.steer(info["sim_state"], target, speed=1.0))

    @abstractmethod
    def steer(self, state: np.ndarray, target: np.ndarray, speed: np.ndarray | float) -> np.ndarray:
        """The action that brings the object, or without one the gripper, nearer to `target`."""


class _Play(_Expert):
    """Draws a new target on arriving at one, or after `patience` steps."""

    patience = 40

    def __init__(self, action_noise: float = 0.15, seed: int | None = None) -> None:
        super().__init__(action_noise, seed)

    def reset(self, seeds: np.ndarray) -> None:
        super().reset(seeds)
        self._target = self.draw_target()
        self._speed = self._draw_speed()
        self._steps = np.zeros((len(seeds), 1))

    def _draw_speed(self) -> np.ndarray:
        return self.rng.uniform(low=0.5, high=1.0, shape=(1,))

    def draw_target(self) -> np.ndarray:
        """A place on the table, round the gripper's start."""
        target = self.env.home + self.rng.uniform(low=-0.15, high=0.15, shape=(3,))
        target[:, 2] = self.env.table_height
        return target

    def get_action(self, info: Info) -> np.ndarray:
        state = info["sim_state"]
        arrived = length(self.env.positions(state)[:, -3:] - self._target) < 0.03
        done = arrived | (self._steps >= self.patience)
        self._target = np.where(done, self.draw_target(), self._target)
        self._speed = np.where(done, self._draw_speed(), self._speed)
        self._steps = np.where(done, 0, self._steps + 1)
        return self.noisy(self.steer(state, self._target, self._speed))


class ReachExpert(_Expert):
    def steer(self, state: np.ndarray, target: np.ndarray, speed: np.ndarray | float) -> np.ndarray:
        return _action(target - self.env.positions(state), speed)


class ReachPlay(_Play, ReachExpert):
    def draw_target(self) -> np.ndarray:
        return self.env.home + self.rng.uniform(low=(-0.17, -0.17, -0.13), high=0.17, shape=(3,))


class PushExpert(_Expert):
    """Gets behind the object, over the top if it is in the way, and pushes."""

    behind = 0.065

    def steer(self, state: np.ndarray, target: np.ndarray, speed: np.ndarray | float) -> np.ndarray:
        gripper, block = np.split(self.env.positions(state), 2, axis=1)
        way = (target - block) * _LEVEL
        forward = direction(way)
        to_block = (block - gripper) * _LEVEL
        ahead = (to_block * forward).sum(axis=1, keepdims=True)
        aside = to_block - ahead * forward
        height = gripper[:, 2:] - self.env.table_height

        is_behind = (ahead > 0.02) & (length(aside) < 0.6 * ahead)
        is_clear = (length(to_block) > 0.05) & (ahead > 0.03)
        wanted_height = np.where(is_behind | is_clear, 0.0, 0.075)
        approach = to_block - self.behind * forward
        must_rise = ~is_behind & ~is_clear & (height < 0.045) & (length(to_block) < 0.09)
        approach = np.where(must_rise, 0.0, approach) + (wanted_height - height) * _UP

        lined_up = is_behind & (length(aside) < 0.02) & (ahead < self.behind + 0.02) & (height < 0.025)
        push = self.stroke(length(way), ahead) * forward + 1.5 * aside - height * _UP
        move = np.where(lined_up, push, approach)
        return _action(np.where(length(way) < 0.015, 0.0, move), speed)

    def stroke(self, distance: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        """How far to move along the way, with the object `ahead` of the gripper and `distance` from its target."""
        return np.minimum(0.012 + 0.3 * distance, 0.03)


class PushPlay(_Play, PushExpert):
    pass


class SlideExpert(PushExpert):
    """Pushes the puck as fast as lets it glide to its target."""

    glide = 0.06

    def stroke(self, distance: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        return self.glide * np.sqrt(distance)


class SlidePlay(_Play, SlideExpert):
    """Keeps the puck within reach for a while, and now and then sends it down the table."""

    def draw_target(self) -> np.ndarray:
        far = self.rng.uniform(shape=(1,)) < 0.08
        down_the_table = self.rng.uniform(low=(0.1, -0.15, 0), high=(0.55, 0.15, 0), shape=(3,))
        return super().draw_target() + np.where(far, down_the_table, 0.0)


class PickExpert(_Expert):
    """Comes down on the block with open fingers, closes them, and carries it."""

    def steer(self, state: np.ndarray, target: np.ndarray, speed: np.ndarray | float) -> np.ndarray:
        gripper, block = np.split(self.env.positions(state), 2, axis=1)
        opening = state[:, self.env.layout["observation"]][:, 9:11].sum(axis=1, keepdims=True)
        to_block = block - gripper
        is_over = length(to_block * _LEVEL) < 0.02
        approach = to_block + np.where(is_over, 0.0, 0.07) * _UP
        must_rise = ~is_over & (to_block[:, 2:] > -0.045) & (length(to_block) < 0.09)
        approach = np.where(must_rise, approach * _UP, approach)
        is_round = length(to_block) < 0.022
        holds = is_round & (opening < 0.072) & (opening > 0.03)
        missed = opening <= 0.03
        fingers = np.where(is_round & ~missed, _CLOSED, _OPEN)
        return _action(np.where(holds, target - block, approach), speed, fingers)


class PickPlay(_Play, PickExpert):
    """Half of the targets are in the air. After some of the others it lets go, and picks the block up again."""

    def reset(self, seeds: np.ndarray) -> None:
        super().reset(seeds)
        self._away = np.zeros((len(seeds), 1))

    def draw_target(self) -> np.ndarray:
        in_the_air = self.rng.uniform(shape=(1,)) < 0.5
        lift = self.rng.uniform(low=0.0, high=0.4, shape=(1,))
        return super().draw_target() + np.where(in_the_air, lift, 0.0) * _UP

    def steer(self, state: np.ndarray, target: np.ndarray, speed: np.ndarray | float) -> np.ndarray:
        on_the_table = self.env.positions(state)[:, 5:] < self.env.table_height + 0.03
        lets_go = (self._steps == 0) & on_the_table & (self.rng.uniform(shape=(1,)) < 0.6)
        self._away = np.where(lets_go, 5, self._away - 1)
        retreat = _action((target - self.env.positions(state)[:, :3]) * _LEVEL * 0.05 + _STEP * _UP, speed, _OPEN)
        return np.where(self._away > 0, retreat, super().steer(state, target, speed))


POLICIES: dict[str, dict[str, type]] = {
    "Reach": {"default": ReachPlay, "expert": ReachExpert},
    "Push": {"default": PushPlay, "expert": PushExpert},
    "Slide": {"default": SlidePlay, "expert": SlideExpert},
    "PickAndPlace": {"default": PickPlay, "expert": PickExpert},
}

"""Shortest paths through a maze of square cells, and the policies that follow them."""

from collections import deque
from typing import Protocol

import mujoco
import numpy as np

from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.policy import Info, NoisyPolicy, SmoothNoise

_NEIGHBOURS = ((0, 1), (1, 0), (0, -1), (-1, 0))
_SMALLEST_BALL = 5 / 64  # of the picture's width


class Maze:
    """Args:
    walls: (rows, columns), true where a cell is filled.
    first: the (x, y) of the centre of cell (0, 0).
    spacing: how x changes from one column to the next, and y from one row to the next.
    """

    def __init__(self, walls: np.ndarray, first: tuple[float, float], spacing: tuple[float, float]) -> None:
        self.cell_size = abs(spacing[0])
        self._walls = walls
        self._first = np.array(first)
        self._spacing = np.array(spacing)
        cells = np.argwhere(~walls)
        self.centres = self._first + cells[:, ::-1] * self._spacing
        self._next = _next_cells([(row, column) for row, column in cells.tolist()])

    @property
    def width(self) -> float:
        """Of the part that a picture has to show: the free cells and a rim of wall."""
        return np.ptp(self.centres, axis=0).max() + 1.4 * self.cell_size

    def camera(self, model: mujoco.MjModel) -> dict[str, object]:
        """From straight above."""
        x, y = (self.centres.min(axis=0) + self.centres.max(axis=0)) / 2
        distance = self.width / 2 / np.tan(np.radians(model.vis.global_.fovy / 2))
        return {"lookat": (x, y, 0.0), "distance": distance, "azimuth": 90, "elevation": -90}

    def visible_radius(self, radius: float) -> float:
        """The radius at which to draw a ball, so that it shows in a 64 px frame of the whole maze."""
        return max(radius, _SMALLEST_BALL * self.width / 2)

    def is_free(self, places: np.ndarray) -> np.ndarray:
        column, row = np.rint((places - self._first) / self._spacing).astype(int).T
        inside = (row >= 0) & (row < self._walls.shape[0]) & (column >= 0) & (column < self._walls.shape[1])
        return inside & ~self._walls[np.where(inside, row, 0), np.where(inside, column, 0)]

    def random_places(self, rng: Streams) -> np.ndarray:
        """Each near the centre of a free cell."""
        cells = rng.integers(0, len(self.centres) - 1)
        return self.centres[cells] + self.cell_size * rng.uniform(low=-0.25, high=0.25, shape=(2,))

    def waypoints(self, places: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The centre of the next cell on the shortest path, or the target once that cell is its own."""
        last = self._cells(targets)
        following = self._next[self._cells(places), last]
        return np.where((following == last)[:, None], targets, self.centres[following])

    def _cells(self, places: np.ndarray) -> np.ndarray:
        return np.square(places[:, None] - self.centres).sum(axis=2).argmin(axis=1)


def _next_cells(cells: list[tuple[int, int]]) -> np.ndarray:
    """[here, target]: the cell to go to next, by a breadth-first search from each target."""
    numbers = {cell: number for number, cell in enumerate(cells)}
    following = np.full((len(cells), len(cells)), -1)
    for target, cell in enumerate(cells):
        following[target, target] = target
        frontier = deque([cell])
        while frontier:
            row, column = frontier.popleft()
            for down, right in _NEIGHBOURS:
                neighbour = (row + down, column + right)
                if neighbour in numbers and following[numbers[neighbour], target] < 0:
                    following[numbers[neighbour], target] = numbers[row, column]
                    frontier.append(neighbour)
    cut_off = following < 0
    return np.where(cut_off, np.arange(len(cells))[:, None], following)


class MazeEnv(Protocol):
    """What the policies need of an env. Its states begin with the agent's (x, y)."""

    maze: Maze
    goal: np.ndarray

    def steer(self, state: np.ndarray, way: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The action that moves the agent along `way`, (rows, 2), at each episode's step `steps`."""


class PathExpert(NoisyPolicy):
    """Takes the shortest path to the goal."""

    env: MazeEnv

    def get_action(self, info: Info) -> np.ndarray:
        state = info["sim_state"]
        way = self.env.maze.waypoints(state[:, :2], self.env.goal[:, :2]) - state[:, :2]
        return self.noisy(self.env.steer(state, way, info["step_idx"]))


class PathPlay(NoisyPolicy):
    """Takes the shortest path to one random cell after another, and sways from side to side on the way."""

    env: MazeEnv
    plays_on = True

    def __init__(self, action_noise: float = 0.2, seed: int | None = None) -> None:
        super().__init__(action_noise, seed)

    def reset(self, seeds: np.ndarray) -> None:
        super().reset(seeds)
        self._target = self.env.maze.random_places(self.rng)
        self._sway = SmoothNoise(self.rng, (2,))

    def get_action(self, info: Info) -> np.ndarray:
        maze = self.env.maze
        state = info["sim_state"]
        arrived = np.linalg.norm(state[:, :2] - self._target, axis=1) < 0.3 * maze.cell_size
        self._target = np.where(arrived[:, None], maze.random_places(self.rng), self._target)
        way = maze.waypoints(state[:, :2], self._target) - state[:, :2]
        return self.noisy(self.env.steer(state, way + 0.25 * maze.cell_size * self._sway(), info["step_idx"]))

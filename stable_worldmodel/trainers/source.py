"""What a dataset offers a model: its env, its signals, its split and the factor values that it covers."""

import base64
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel.data import load_dataset
from stable_worldmodel.data.provenance import env_arguments
from stable_worldmodel.envs import make_batch
from stable_worldmodel.envs.base import BatchEnv, Simulator
from stable_worldmodel.episode import CLEAN, factors_of, holds_images
from stable_worldmodel.models import Spec
from stable_worldmodel.world.replay import fingerprints, require_same_picture

_VECTORS = ("observation", "state", "proprio")
_FEW_VALUES = 8
_MEMORY = 2**31


class Source:
    """A dataset split by episode.

    Attributes:
        env: the env that made the data, if the file says which.
        simulator: that env, if the rows also hold its state.
        factors: each factor's value per training episode.
    """

    def __init__(self, path: str | Path, validation: float, seed: int) -> None:
        self.whole = load_dataset(path)
        count = len(self.whole.lengths)
        if count < 2:
            raise ValueError(f"{path} has {count} episodes; training and validation need one each.")
        held = min(max(round(checks.number("validation", validation, 0, 1) * count), 1), count - 1)
        order = np.random.default_rng(seed).permutation(count)
        # Even one validation episode must be long enough for a clip.
        order = np.roll(order, -np.argmax(self.whole.lengths[order] >= np.median(self.whole.lengths)))
        # Left in random order, so that a cache which holds only the first episodes holds a fair sample.
        self.split = {"train": order[held:], "validation": order[:held]}
        self.parts = {name: load_dataset(path, episodes=episodes) for name, episodes in self.split.items()}
        self.train = self.parts["train"]
        self.columns = self.train.store.need(["action"]) and self.train.column_names
        self.world: dict[str, Any] = self.train.provenance.get("world", {})
        self.env: BatchEnv | None = (
            make_batch(self.world["env_name"], **env_arguments(self.world)) if self.world else None
        )
        self.simulator = self.env if isinstance(self.env, Simulator) and "sim_state" in self.columns else None
        self.factors = self.factors_in(self.train)

    def keep_in_memory(self, names: Sequence[str]) -> None:
        """Training reads these at random rows; unpacking a chunk for each would cost more than the step."""
        names = [name for name in dict.fromkeys(names) if name in self.columns]
        if sum(self.train.read(name, [0]).nbytes for name in names) * int(self.whole.lengths.sum()) <= _MEMORY:
            self.parts = {
                name: load_dataset(self.whole.path, episodes=episodes, keys_to_cache=names)
                for name, episodes in self.split.items()
            }
            self.train = self.parts["train"]

    def close(self) -> None:
        for dataset in (self.whole, *self.parts.values()):
            dataset.close()
        if self.env:
            self.env.close()

    def factors_in(self, part: Any) -> dict[str, np.ndarray]:
        return factors_of({name: part.read(name, part.offsets) for name in self.columns if factors_of({name: None})})

    def spec(self, observations: Sequence[str] | None, prefer_image: bool = True) -> Spec:
        rows = {name: self.train.read(name, []) for name in self.columns}
        images = [name for name, row in rows.items() if holds_images(row)]
        if observations is None:
            known = self.train.provenance.get("observations") or [name for name in _VECTORS if name in rows][:1]
            known = [name for name in known if "goal" not in name or name == "desired_goal"]
            pictures = [name for name in ("pixels", *known, *images) if name in images and prefer_image]
            observations = pictures[:1] or [name for name in known if name not in images]
        keys = [checks.choose("observation column", name, rows) for name in observations]
        chosen = [key for key in keys if key in images]
        if not keys or len(chosen) > 1:
            raise ValueError(f"Name one image, vectors, or both in `observations`. Columns: {', '.join(rows)}.")

        size, discrete = int(np.prod(rows["action"].shape[1:])), rows["action"].dtype.kind != "f"
        if discrete and size > 1:
            raise ValueError("Models take continuous actions or one discrete action, not several discrete ones.")
        if discrete:
            space = self.env.single_action_space if self.env else None
            size = int(
                space.start + space.n if isinstance(space, gym.spaces.Discrete) else self.real_actions().max() + 1
            )
            if self.real_actions().min() < 0:
                raise ValueError("Discrete actions must be numbered from 0 or above.")
        return Spec(
            image=chosen[0] if chosen else None,
            image_shape=list(rows[chosen[0]].shape[1:]) if chosen else [],
            vectors={key: int(np.prod(rows[key].shape[1:])) for key in keys if key not in chosen},
            action_size=size,
            discrete=discrete,
            has_reward="reward" in rows,
            has_goal=self.simulator.has_goal if self.simulator else self.env is None and "goal_state" in rows,
        )

    def real_actions(self) -> np.ndarray:
        return np.delete(self.train.get_col_data("action"), self.train.offsets + self.train.lengths - 1, axis=0)

    @property
    def state_column(self) -> str | None:
        """The column of true states that predictions are scored against."""
        names = (
            ["sim_state"]
            if self.simulator
            else [prefix + name for name in ("state", *_VECTORS) for prefix in (CLEAN, "")]
        )
        return next((name for name in names if name in self.columns and self.train.read(name, []).ndim <= 2), None)

    def positions(self, part: Any, rows: np.ndarray) -> np.ndarray:
        values = part.read(self.state_column, rows.ravel()).reshape(rows.size, -1)
        return (self.simulator.positions(values) if self.simulator else values).reshape(*rows.shape, -1)

    def redraws(self, spec: Spec) -> bool:
        """Whether the model's image is the simulator's own picture of the stored states."""
        shifted = any(shift["target"] == "observation" for shift in self.world.get("shifts", ()))
        return self.simulator is not None and spec.image == "pixels" and not shifted

    def reference(self, spec: Spec) -> dict[str, Any] | None:
        """A stored frame and what it shows, which lets any later renderer be checked against this one."""
        if not self.redraws(spec):
            return None
        assert self.simulator is not None
        frame, state = self.train.read("pixels", [0]), self.train.read("sim_state", [0])
        factors = {key: values[:1] for key, values in self.factors.items()}
        require_same_picture(self.simulator, state, factors, frame, str(self.train.path))
        leaves = self.simulator.variation_space.leaves
        return {
            "state": state[0].tolist(),
            "factors": {k: v[0].tolist() for k, v in factors.items() if not np.array_equal(v[0], leaves[k].init_value)},
            "frame": base64.b64encode(zlib.compress(frame.tobytes())).decode(),
        }

    def coverage(self) -> dict[str, list[list[Any]]]:
        """Per factor, the [low, high] boxes that the training episodes were drawn from or pinned to."""
        runs = [run.get("variation", {}).get("ranges", {}) for run in self.train.provenance.get("runs", [])]
        return {key: _boxes(values, [run[key] for run in runs if key in run]) for key, values in self.factors.items()}

    def record(self) -> dict[str, Any]:
        return {
            **{name: np.sort(episodes).tolist() for name, episodes in self.split.items()},
            "fingerprints": fingerprints(self.train).tolist(),
        }


def _boxes(values: np.ndarray, declared: list[list[Any]]) -> list[list[Any]]:
    boxes, left = [], np.ones(len(values), bool)
    for low, high in ([np.array(end, float) for end in box] for box in declared):
        inside = left & ((values >= low) & (values <= high)).reshape(len(values), -1).all(1)
        if inside.any():
            # Episodes may have been selected since. A gap that draws would hardly leave is not covered.
            gap = (high - low) * (1 - 1e-6 ** (1 / inside.sum()))
            least, most = values[inside].min(0), values[inside].max(0)
            boxes.append([np.where(least - low > gap, least, low), np.where(high - most > gap, most, high)])
            left &= ~inside
    rest = np.unique(values[left], axis=0)
    boxes += [[value, value] for value in rest] if len(rest) <= _FEW_VALUES else [[rest.min(0), rest.max(0)]]
    return [[np.asarray(end).astype(values.dtype).tolist() for end in box] for box in boxes]

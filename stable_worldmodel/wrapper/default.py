"""How observations, actions and factors become the flat, named arrays of an info."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from stable_worldmodel import spaces
from stable_worldmodel._internal import settings
from stable_worldmodel.episode import ACTIONS, CLEAN, LABEL, padding

_FILE_COLUMNS = ("ep_len", "ep_offset", "ep_idx", "episode_id")
_RESERVED = {*ACTIONS, "reward", "terminated", "truncated", "success", "step_idx", "seed", *_FILE_COLUMNS}


def labels(factors: Mapping[str, Any]) -> dict[str, Any]:
    """Every factor as a `variation.<key>` entry."""
    return {LABEL + key: values for key, values in factors.items()}


def flatten(tree: Any, name: str = "") -> dict[str, Any]:
    """The leaves of an observation, or of its space, under dotted keys. A bare one is `observation`."""
    if isinstance(tree, np.ndarray):
        return {name or "observation": tree}
    if isinstance(tree, Mapping | gym.spaces.Dict):
        children = {f"{name}.{key}" if name else str(key): child for key, child in tree.items()}
    elif isinstance(tree, tuple | gym.spaces.Tuple):
        children = {f"{name or 'observation'}.{index}": child for index, child in enumerate(tree)}
    else:
        return {name or "observation": tree}
    return {key: leaf for path, child in children.items() for key, leaf in flatten(child, path).items()}


def is_reserved(key: str) -> bool:
    """Whether infos and datasets have an entry of their own by this name."""
    return key in _RESERVED or key.startswith((LABEL, CLEAN))


def observation_column(key: str) -> str:
    """The name of an observation entry in infos and datasets: its own, unless that is taken."""
    return f"observation.{key}" if is_reserved(key) else key


def nest(flat: Mapping[str, Any], like: Any, name: str = "") -> Any:
    """Undo `flatten`, into the structure of an observation, or of a space if the leaves are spaces."""
    of_spaces = isinstance(next(iter(flat.values()), None), gym.Space)
    if isinstance(like, Mapping | gym.spaces.Dict):
        pairs = [(key, nest(flat, child, f"{name}.{key}" if name else str(key))) for key, child in like.items()]
        return gym.spaces.Dict(pairs) if of_spaces else dict(pairs)
    if isinstance(like, tuple | gym.spaces.Tuple):
        children = tuple(nest(flat, child, f"{name or 'observation'}.{i}") for i, child in enumerate(like))
        return gym.spaces.Tuple(children) if of_spaces else children
    return flat[name or "observation"]


def as_actions(actions: Any, space: Any, count: int) -> np.ndarray:
    """A new (count, ...) array in the action space's dtype, or a ValueError that says what is wrong."""
    given = np.asarray(actions.detach().cpu() if hasattr(actions, "detach") else actions)
    shape = (count, *space.shape)
    fits = given.shape == shape or given.squeeze().shape == tuple(side for side in shape if side != 1)
    if not fits or given.dtype.kind not in "fiub":
        raise ValueError(f"Expected actions of shape {shape}, got {given.dtype} of shape {given.shape}.")
    if not all_finite(given):
        raise ValueError(f"Actions must be finite, got {given.tolist()}.")
    result = given.astype(space.dtype).reshape(shape)
    if space.dtype.kind != "f":
        is_whole = np.array_equal(result.ravel(), given.ravel())
        if not is_whole or not _all_within(result, space):
            raise ValueError(f"Actions must lie in {space}, got {given.tolist()}.")
    return result


def all_finite(values: np.ndarray) -> bool:
    return np.count_nonzero(np.isfinite(values)) == values.size  # for a few values, three times as quick as `all`


def _all_within(actions: np.ndarray, space: gym.Space) -> bool:
    if isinstance(space, gym.spaces.Discrete):
        return bool(space.start <= actions.min() and actions.max() < space.start + space.n)
    return all(map(space.contains, actions))


def resize(frame: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """As colour bytes, also from grey, from floats up to 1 and from a picture with alpha."""
    if frame.dtype.kind == "f":
        frame = np.rint(255 * frame if frame.max() <= 1 else frame)
    if frame.ndim == 3 and frame.shape[2] == 1:
        frame = frame[..., 0]
    picture = Image.fromarray(frame.astype(np.uint8, copy=False))
    if picture.mode != "RGB":
        picture = picture.convert("RGB")
    return np.array(picture.resize(shape[::-1], Image.Resampling.BILINEAR))


def frame_of(env: gym.Env, shape: tuple[int, int]) -> np.ndarray:
    """An env's picture: drawn at the size where it has `render_at(shape)`, else resized."""
    if env.has_wrapper_attr("render_at"):
        return env.get_wrapper_attr("render_at")(shape)
    try:
        frame: Any = env.render()
    except gym.error.DependencyNotInstalled as error:
        raise ImportError(f"{env.unwrapped} cannot draw pixels: {error}") from error
    if not isinstance(frame, np.ndarray):
        raise ValueError(f"{env.unwrapped} gives no pixels. Use render_mode='rgb_array' or image_shape=None.")
    return resize(frame, shape)


def change_factors(env: gym.Env, changes: Mapping[str, np.ndarray]) -> None:
    """Give an env with a `variation_space` new values, as a batch of one, within an episode."""
    env.get_wrapper_attr("variation_space").show(changes)
    if env.has_wrapper_attr("set_factors"):
        env.get_wrapper_attr("set_factors")(changes)


def bodies_of(env: gym.Env) -> tuple[str, ...]:
    """What the env's `push` can act on."""
    return env.get_wrapper_attr("bodies") if env.has_wrapper_attr("push") else ()


class AddPixelsWrapper(gym.Wrapper):
    """Puts the env's picture into `info['pixels']`."""

    def __init__(self, env: gym.Env, image_shape: tuple[int, int]) -> None:
        super().__init__(env)
        self.image_shape = settings.image_shape(image_shape)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, {**info, "pixels": frame_of(self.env, self.image_shape)}

    def step(self, action: Any) -> Any:
        *result, info = self.env.step(action)
        return *result, {**info, "pixels": frame_of(self.env, self.image_shape)}


class EverythingToInfoWrapper(gym.Wrapper):
    """Puts observation, action, reward, flags, step index and every factor's label into the info.

    If the env has a `variation_space`, its factors get their values before the env's own reset runs.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        declared = env.has_wrapper_attr("variation_space")
        self.variation_space = env.get_wrapper_attr("variation_space") if declared else spaces.Dict()
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        spaces.reset_variation_space(self.variation_space, seed, options)
        observation, info = self.env.reset(seed=seed, options=options)
        self._steps = 0
        action = padding(self.action_space.shape or (), self.action_space.dtype)
        return observation, self._everything(observation, info, action, reward=np.nan)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        info = self._everything(observation, info, np.array(action), reward, terminated, truncated)
        return observation, reward, terminated, truncated, info

    def _everything(
        self, observation: Any, info: dict, action: Any, reward: Any, terminated: Any = False, truncated: Any = False
    ) -> dict[str, Any]:
        observed = {observation_column(key): np.array(value) for key, value in flatten(observation).items()}
        return {
            **info,
            **observed,
            **labels({key: leaf.value.copy() for key, leaf in self.variation_space.leaves.items()}),
            "action": action,
            "reward": float(reward),
            "terminated": bool(terminated),
            "truncated": bool(truncated),
            "step_idx": self._steps,
        }


class MegaWrapper(gym.Wrapper):
    """`EverythingToInfoWrapper`, with pixels if `image_shape` is given."""

    def __init__(self, env: gym.Env, image_shape: tuple[int, int] | None = None) -> None:
        labelled = EverythingToInfoWrapper(env)
        super().__init__(labelled if image_shape is None else AddPixelsWrapper(labelled, image_shape))

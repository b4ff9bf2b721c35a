"""The envs that a World can run, by id."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym

from stable_worldmodel import checks

if TYPE_CHECKING:
    from stable_worldmodel.envs.base import BatchEnv


class Entry(NamedTuple):
    """`factory` is a `module:name` whose call, with `arguments` and the user's own, gives a BatchEnv."""

    factory: str
    about: str
    arguments: dict[str, Any]


REGISTRY: dict[str, Entry] = {}
_MUJOCO = f"{__name__}.mujoco"
_ROBOTICS = ("pointmaze", "antmaze", "fetch", "hand", "adroit", "franka")


def register(env_id: str, factory: str, about: str = "", **arguments: Any) -> None:
    """Make a BatchEnv available to World, and an `swm/` id to `gym.make` too."""
    REGISTRY[env_id] = Entry(factory, about, arguments)
    if env_id.startswith("swm/"):
        gym.register(env_id, f"{__name__}.single:SingleEnv", kwargs={"env_id": env_id})


def make_batch(env_id: str, **arguments: Any) -> "BatchEnv":
    """A registered batch env, or copies of any other Gymnasium env."""
    env_id = resolve(env_id)
    if env_id not in REGISTRY:
        return import_module(f"{__name__}.gymnasium_batch").GymnasiumBatch(env_id, **arguments)
    entry = REGISTRY[env_id]
    module, name = entry.factory.split(":")
    return checks.call(
        f"argument of {env_id}", getattr(import_module(module), name), entry.arguments | arguments
    )


def make_single(env_id: str, **arguments: Any) -> gym.Env:
    """`gym.make`, with the extras' envs registered and errors that name their cause."""
    env_id = resolve(env_id)
    try:
        return gym.make(env_id, **arguments)
    except (TypeError, gym.error.Error) as error:
        raise ValueError(f"Cannot make {env_id}: {error}") from error


def with_factors(env: gym.Env) -> gym.Env:
    """`env`, wrapped if that gives it a `variation_space`. Dynamics shifts on a single env act on the result.

    They reset it with `variation_values`, and use its `set_factors`, `push` and `bodies`, as a BatchEnv
    of one has them, where they exist.
    """
    if not env.has_wrapper_attr("variation_space"):
        raise ValueError(
            f"{env.unwrapped} has no variation_space, so no factor for a dynamics shift to change."
        )
    return env


def resolve(env_id: str) -> str:
    """The id as registered. Gymnasium's `module:id` form imports the module that registers it."""
    if isinstance(env_id, str) and ":" in env_id:
        module, name = env_id.split(":", 1)
        import_module(module)
        return f"{module}:{checks.choose('env', name, gym.registry)}"
    if str(env_id).casefold().startswith(_ROBOTICS):
        checks.require("gymnasium_robotics", "robotics")
    return checks.choose("env", env_id, dict.fromkeys([*REGISTRY, *gym.registry]))


register("swm/PushT-v1", f"{__name__}.pusht:PushT", "Push a block onto a marker (pymunk)")
register("swm/TwoRoom-v1", f"{__name__}.two_room:TwoRoom", "Cross a wall through its doors")
register("swm/Reacher-v1", f"{_MUJOCO}.reacher:Reacher", "Bring a two-link arm into a goal pose (MuJoCo)")

for _name in ("Hopper", "Walker2d", "HalfCheetah", "Swimmer"):
    _id = f"{_name}-v5"
    register(_id, f"{_MUJOCO}.gymnasium_tasks:Runner", "Gymnasium's MuJoCo task", task=_id)
for _name in (
    "Ant",
    "Humanoid",
    "HumanoidStandup",
    "InvertedPendulum",
    "InvertedDoublePendulum",
    "Reacher",
    "Pusher",
):
    _id = f"{_name}-v5"
    register(_id, f"{_MUJOCO}.gymnasium_tasks:Task", "Gymnasium's MuJoCo task", task=_id)

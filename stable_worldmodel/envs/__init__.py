"""The envs that a World can run, by id."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym

from stable_worldmodel._internal import checks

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
    """A registered batch env, the model in an MJCF file, or copies of any other Gymnasium env."""
    env_id = resolve(env_id)
    if is_mjcf(env_id):
        return checks.call("argument of an MJCF env", import_module(_MUJOCO).MujocoEnv, {**arguments, "xml": env_id})
    if env_id not in REGISTRY:
        return import_module(f"{__name__}.gymnasium_batch").GymnasiumBatch(env_id, **arguments)
    entry = REGISTRY[env_id]
    module, name = entry.factory.split(":")
    return checks.call(f"argument of {env_id}", getattr(import_module(module), name), entry.arguments | arguments)


def make_single(env_id: str, **arguments: Any) -> gym.Env:
    """`gym.make`, with the extras' envs registered and errors that name their cause."""
    env_id = resolve(env_id)
    if is_mjcf(env_id):
        return import_module(f"{__name__}.single").SingleEnv(env_id, **arguments)
    try:
        return gym.make(env_id, **arguments)
    except (TypeError, KeyError, AssertionError, gym.error.Error) as error:
        raise ValueError(f"Cannot make {env_id}: {error}") from error


def with_factors(env: gym.Env) -> gym.Env:
    """`env`, wrapped if that gives it a `variation_space`. Dynamics shifts on a single env act on the result.

    They reset it with `variation_values`, and use its `set_factors`, `push` and `bodies`, as a BatchEnv
    of one has them, where they exist.
    """
    env = with_mujoco_factors(env)
    if not env.has_wrapper_attr("variation_space"):
        raise ValueError(f"{env.unwrapped} has no variation_space, so no factor for a dynamics shift to change.")
    return env


def with_mujoco_factors(env: gym.Env) -> gym.Env:
    """`env`, with factors derived from its model if it steps one with MuJoCo and declares none."""
    try:
        steps_mujoco = type(getattr(env.unwrapped, "data", None)).__name__ == "MjData"
    except ValueError:  # it builds its model at reset
        steps_mujoco = False
    if steps_mujoco and not env.has_wrapper_attr("variation_space"):
        return import_module(f"{_MUJOCO}.wrapper").MujocoFactors(env)
    return env


def is_mjcf(env_id: object) -> bool:
    return isinstance(env_id, str | Path) and Path(env_id).suffix.casefold() in (".xml", ".mjcf")


def resolve(env_id: str) -> str:
    """The id as registered, or an MJCF file's absolute path.

    Gymnasium's `module:id` form imports the module that registers it.
    """
    if is_mjcf(env_id):
        return str(Path(env_id).expanduser().resolve())
    if isinstance(env_id, str) and ":" in env_id:
        module, name = env_id.split(":", 1)
        import_module(module)
        return f"{module}:{checks.choose('env', name, gym.registry)}"
    if str(env_id).casefold().startswith(_ROBOTICS):
        import_module(f"{_MUJOCO}.robotics").load_robotics()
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

for _id in ("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"):
    _name, _version = _id.split("-")
    register(f"swm/{_name}Control-{_version}", f"{__name__}.classic:{_name}", f"Gymnasium's {_id}, with factors")
for _name in (
    *("acrobot", "ball_in_cup", "cartpole", "cheetah", "finger", "hopper"),
    *("humanoid", "manipulator", "pendulum", "quadruped", "reacher", "walker"),
):
    _id = f"swm/{_name.title().replace('_', '')}DMControl-v0"
    register(_id, f"{_MUJOCO}.dmc:DMControl", "DeepMind Control Suite (extra dmc)", domain=_name)
for _name in ("FetchReach", "FetchPush", "FetchSlide", "FetchPickAndPlace"):
    _fetch, _about = f"{_MUJOCO}.robotics:Fetch", "Fetch arm, {} (extra robotics)"
    register(f"{_name}-v4", _fetch, _about.format("as Gymnasium-Robotics has it"), task=f"{_name}-v4")
    for _kind, _how in {"": "sparse reward", "Dense": "dense reward", "Dict": "dict observation"}.items():
        _task = f"{_name}{_kind.removesuffix('Dict')}-v4"
        register(
            f"swm/{_name}{_kind}-v3",
            _fetch,
            _about.format(_how),
            task=_task,
            flat=_kind != "Dict",
            pixels=True,
        )
for _name in ("Open", "UMaze", "Medium", "Large"):
    _id = f"PointMaze_{_name}-v3"
    register(_id, f"{_MUJOCO}.robotics:PointMaze", "A ball in a maze (extra robotics)", task=_id)
register("swm/OGBCube-v0", f"{_MUJOCO}.ogbench:Cube", "An arm moves a cube (extra ogbench)")
register("swm/OGBScene-v0", f"{_MUJOCO}.ogbench:Scene", "Cube, buttons, drawer and window (extra ogbench)")

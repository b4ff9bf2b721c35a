"""Which env a name stands for. Only `resolve_typed` imports the module that a name spells."""

import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.registry import Registry, import_named, load_plugins, module_of, not_imported
from stable_worldmodel._internal.settings import annotations_of, foreign_arguments
from stable_worldmodel.envs.recipe import Recipe

BACKGROUNDS = "backgrounds"
"""The argument by which an env takes a folder of pictures."""

_SINGLE_ENV = "stable_worldmodel.envs.single:SingleEnv"


@dataclass(frozen=True)
class Registration:
    """What `register` was told about an env."""

    factory: Callable[..., Any] | str
    about: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    recipe: Recipe | None = None
    policies: Mapping[str, type] = field(default_factory=dict)
    former_defaults: Mapping[str, Any] = field(default_factory=dict)

    def load(self) -> Callable[..., Any]:
        return pkgutil.resolve_name(self.factory) if isinstance(self.factory, str) else self.factory


@dataclass(frozen=True)
class SceneFormat:
    """A kind of file that describes an env. The env's class takes the file's path as its first argument."""

    registration: Registration
    scene_class: str


REGISTRY: Registry[Registration] = Registry("env")
_SCENE_FORMATS: dict[str, SceneFormat] = {}
_SUITES: dict[tuple[str, ...], str] = {}


def register(
    env_id: str = "",
    factory: Callable[..., Any] | str = "",
    about: str = "",
    *,
    recipe: Recipe | None = None,
    policies: Mapping[str, type] | None = None,
    former_defaults: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> None:
    """Give a Simulator an id for `World` and the command line, and for `gym.make` if it starts with `swm/`.

    Args:
        factory: its class, or `module:Class`, which is imported when the env is first made.
        about: one line for `swm envs`.
        recipe: replaces the class's, where one class serves several ids.
        policies: added to the class's.
        former_defaults: the arguments under which the env is what files of release 0.2.0 mean by this id.
        arguments: of the class. The user's overrule them.
    """
    env_id = env_id or arguments.pop("id", "")
    if "entry_point" in arguments:  # as galilai-group's library registers a Gymnasium env
        arguments.pop("discrete", None)
        gym.register(env_id, **arguments)
        return
    if not env_id or not factory:
        raise ValueError("register takes an id and a class, as in register('swm/Mine-v0', Mine).")
    if isinstance(factory, type) and issubclass(factory, gym.Env):
        gym.register(env_id, factory, kwargs=arguments)  # type: ignore[arg-type]
        return
    registration = Registration(factory, about, arguments, recipe, policies or {}, former_defaults or {})
    caller = sys._getframe(1).f_globals.get("__name__", "")
    REGISTRY.add(env_id, registration, origin=caller)
    if env_id.startswith("swm/"):
        gym.registry.pop(env_id, None)
        gym.register(env_id, _SINGLE_ENV, kwargs={"env_id": env_id})


def register_scene_files(
    suffixes: Iterable[str], factory: str, scene_class: str, former_defaults: Mapping[str, Any] | None = None
) -> None:
    """Let the path of such a file stand for an env. `scene_class` reads, packs and writes its content."""
    registration = Registration(factory, former_defaults=former_defaults or {})
    for suffix in suffixes:
        _SCENE_FORMATS[suffix] = SceneFormat(registration, scene_class)


def register_suite(prefixes: Iterable[str], loader: str) -> None:
    """Call `module:function` before looking up an id that starts with one of these lower-case prefixes."""
    _SUITES[tuple(prefixes)] = loader


def registered() -> Mapping[str, Registration]:
    """Every id that `register` was given, those of installed plugins included."""
    load_plugins()
    return REGISTRY


def is_scene_file(name: object) -> bool:
    return isinstance(name, str | Path) and Path(name).suffix.casefold() in _SCENE_FORMATS


def scene_format(path: str | Path) -> SceneFormat:
    return _SCENE_FORMATS[Path(path).suffix.casefold()]


def registration_of(name: str) -> Registration | None:
    """For a resolved name. None for a plain Gymnasium env."""
    if is_scene_file(name):
        return scene_format(name).registration
    return REGISTRY.get(name)


def split_module(name: str) -> tuple[str | None, str]:
    """The module and the id of Gymnasium's `module:id` form."""
    has_module = isinstance(name, str) and ":" in name and not is_scene_file(name)
    if has_module and module_of(name):
        return module_of(name), name.partition(":")[2]
    return None, name


def resolve(name: str | Path, origin: str | None = None) -> str:
    """The id as it is registered, or a scene file's absolute path.

    Args:
        origin: the module that a file says the id came from, for the message.
    """
    if is_scene_file(name):
        return str(Path(name).expanduser().resolve())
    module, env_id = split_module(str(name))
    for prefixes, loader in _SUITES.items():
        if env_id.casefold().startswith(prefixes):
            pkgutil.resolve_name(loader)()
    found = checks.find(env_id, _all_ids())
    if found is None:
        load_plugins()
        found = checks.find(env_id, _all_ids())
    if found is not None:
        return found
    module = module or origin
    if module and (module == "__main__" or module not in sys.modules):
        raise not_imported(f"The env {env_id!r}", module)
    if Path(env_id).is_file():
        raise ValueError(f"{env_id} is no MJCF or URDF file: their names end in {', '.join(_SCENE_FORMATS)}.")
    raise ValueError(
        f"{checks.unknown('env', env_id, _all_ids())} "
        "For an env of your own, pass `--import MODULE`, or import its module first in Python."
    )


def resolve_typed(name: str | Path) -> str:
    """`resolve` for a name that the user has passed as an argument: `module:id` imports that module first."""
    module, _ = split_module(str(name))
    if module:
        import_named(name)
    return resolve(name)


def origin_of(name: str) -> str | None:
    """The module that a user must import to have this resolved name. None where there is no need."""
    if is_scene_file(name):
        return None
    if name in REGISTRY:
        return REGISTRY.origin(name)
    creator = gym.registry[name].entry_point
    module = creator.partition(":")[0] if isinstance(creator, str) else getattr(creator, "__module__", None)
    return None if not module or module.partition(".")[0] == "gymnasium" else module


def _all_ids() -> list[str]:
    return list(dict.fromkeys([*REGISTRY, *gym.registry]))


def gymnasium_arguments(env_id: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """With `no` as false. The id has been resolved."""
    creator: Any = gym.spec(env_id).entry_point
    if isinstance(creator, str):
        creator = gym.envs.registration.load_env_creator(creator)
    of_make = {name: value for name, value in arguments.items() if name in annotations_of(gym.make)}
    typed = foreign_arguments(creator, arguments) if creator else dict(arguments)
    return typed | foreign_arguments(gym.make, of_make)


def make_gymnasium(env_id: str, /, **arguments: Any) -> gym.Env:
    """`gym.make`, with `no` as false and with errors that name their cause."""
    env_id = resolve(env_id)
    try:
        return gym.make(env_id, **gymnasium_arguments(env_id, arguments))
    except (TypeError, KeyError, AssertionError, gym.error.Error) as error:
        raise ValueError(f"Cannot make {env_id}: {error}") from error

"""Envs and policies from their names."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stable_worldmodel._internal import checks, settings
from stable_worldmodel._internal.registry import already_imported, import_named, module_of, not_imported
from stable_worldmodel.envs.batch import BatchEnv
from stable_worldmodel.envs.gymnasium_batch import GymnasiumBatch
from stable_worldmodel.envs.registry import (
    BACKGROUNDS,
    gymnasium_arguments,
    is_scene_file,
    registered,
    registration_of,
    resolve,
)
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.policy import POLICIES, BasePolicy, as_policy

_VIEW_FLAGS = {"depth": "depth", "masks": "mask"}


def make_batch(env_id: str | Path, /, **arguments: Any) -> BatchEnv:
    """A registered env, the model in a scene file, or copies of any other Gymnasium env."""
    env_id = resolve(env_id)
    registration = registration_of(env_id)
    if registration is None:
        return GymnasiumBatch(env_id, arguments)

    factory = registration.load()
    own_names = list(settings.annotations_of(factory))
    flags = {name: arguments.pop(name) for name in _VIEW_FLAGS if name in arguments and name not in own_names}
    if is_scene_file(env_id):
        arguments = {**arguments, own_names[0]: env_id}
    what = f"argument of {Path(env_id).name if is_scene_file(env_id) else env_id}"
    given = settings.arguments_for(factory, arguments, what)
    env = settings.call(factory, {**registration.arguments, **given}, what)
    if not isinstance(env, BatchEnv):
        raise ValueError(f"{env_id} must be a Simulator. Register a Gymnasium env with gym.register.")

    for name in ("single_action_space", "state_sizes") if isinstance(env, Simulator) else ():
        if not hasattr(env, name):
            raise ValueError(f"{type(env).__name__} must set `{name}`.")

    if registration.recipe is not None:
        env.recipe = registration.recipe
    env.policies = {**env.policies, **registration.policies}
    for name, value in flags.items():
        if settings.convert(name, value, bool):
            if not isinstance(env, Simulator):
                raise ValueError(f"{env_id} is no Simulator, so it cannot draw {name}.")
            env.add_view(_VIEW_FLAGS[name])
    return env


def recorded_arguments(name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """An env's arguments in one spelling, so that records of one env agree, from whatever folder they are read."""
    registration = registration_of(name)
    if registration is None:
        return gymnasium_arguments(name, arguments)
    factory = registration.load()
    known = [*settings.annotations_of(factory), *_VIEW_FLAGS]
    recorded = {checks.find(key, known) or key: value for key, value in arguments.items()}
    recorded = settings.foreign_arguments(factory, recorded)
    for flag in recorded.keys() & _VIEW_FLAGS.keys() - settings.annotations_of(factory).keys():
        recorded[flag] = settings.convert(flag, recorded[flag], bool)
    if recorded.get(BACKGROUNDS) is not None:
        recorded[BACKGROUNDS] = os.path.abspath(settings.convert(BACKGROUNDS, recorded[BACKGROUNDS], Path).expanduser())
    return recorded


def make_policy(env: BatchEnv, policy: Any = "default", arguments: Mapping[str, Any] | None = None) -> BasePolicy:
    """A policy for `env`.

    Args:
        policy: `default`, one of the env's or the registered policies' names, a `module.Name` that the user
            has typed, or a class, function or policy itself.
        arguments: of the policy's class.
    """
    found = _find_policy(env, policy) if isinstance(policy, str) else policy
    is_default = isinstance(policy, str) and isinstance(found, BasePolicy) and module_of(policy) is None
    if is_default and arguments:
        found = type(found)
    if isinstance(found, type):
        return as_policy(settings.call(found, arguments, "policy argument"))
    if arguments:
        raise ValueError(f"policy_kwargs are for a policy class, which {policy!r} is not.")
    return as_policy(found)


def _find_policy(env: BatchEnv, name: str) -> Any:
    registered()  # plugins may bring policies
    known = list(dict.fromkeys(["default", *env.policies, *POLICIES]))
    module = module_of(name)
    if module is None or checks.find(name, known):
        name = checks.choose("policy", name, known)
        if name == "default":
            return env.collection_policy()
        return env.policies[name] if name in env.policies else POLICIES[name]
    import_named(name)
    found = already_imported(name)
    if found is None and already_imported(f"{module}.__name__") is None:
        raise not_imported(f"The policy {name!r}", module)
    if found is None:
        raise ValueError(f"Cannot import the policy {name!r}: {module} has no such name.")
    return found

"""Factors and seeds for a single Gymnasium env."""

from typing import Any

import gymnasium as gym

_SMALL_SEEDS = 2**31


def with_factors(env: gym.Env) -> gym.Env:
    """`env`, wrapped if that gives it a `variation_space`. Dynamics shifts on a single env act on the result.

    They reset it with `variation_values`, and use its `set_factors`, `push` and `bodies`, as a BatchEnv
    of one has them, where they exist.
    """
    env = with_derived_factors(env)
    if not env.has_wrapper_attr("variation_space"):
        raise ValueError(f"{env.unwrapped} has no variation_space, so no factor for a dynamics shift to change.")
    return env


def with_derived_factors(env: gym.Env) -> gym.Env:
    """`env`, with factors derived from its model if it steps one with MuJoCo and declares none."""
    try:
        steps_mujoco = type(getattr(env.unwrapped, "data", None)).__name__ == "MjData"
    except ValueError:  # it builds its model at reset
        steps_mujoco = False
    if not steps_mujoco or env.has_wrapper_attr("variation_space"):
        return env
    from stable_worldmodel.envs.mujoco.wrapper import MujocoFactors  # other envs need no MuJoCo

    return MujocoFactors(env)


def reset_with_seed(env: gym.Env, seed: int | None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
    """`env.reset`. An env that refuses a large seed, as `np.random.RandomState` does, gets its low 31 bits."""
    try:
        return env.reset(seed=seed, options=options)
    except ValueError, OverflowError, TypeError, AssertionError, RuntimeError:
        if seed is None or seed < _SMALL_SEEDS:
            raise
    return env.reset(seed=seed % _SMALL_SEEDS, options=options)

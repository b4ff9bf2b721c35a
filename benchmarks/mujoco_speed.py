"""MuJoCo envs beside Gymnasium's own: frames collected per CPU-second, and steps per wall second.

`rendering.py` times the renderers alone.
"""

import os
import sys
import tempfile
from pathlib import Path

if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "egl")  # for Gymnasium's renderer

import gymnasium as gym
import h5py
import mujoco
import numpy as np
from common import parser, print_table, timed

import stable_worldmodel as swm
from stable_worldmodel._internal.parallel import cores
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.envs import make_single

STEPS = 200
ALL = {"variation": ["all"]}


def gymnasium_frames(env_id: str, side: int, frames: int = 100) -> float:
    """Step and render, with shadows, reflections, the sky and multisampling off; nothing is varied or stored."""
    env = make_single(env_id, render_mode="rgb_array", width=side, height=side)
    model = env.unwrapped.model
    model.vis.quality.offsamples = 0
    model.light_castshadow[:] = False
    model.mat_reflectance[:] = 0
    env.reset(seed=0)
    env.render()
    env.unwrapped.mujoco_renderer.viewer.scn.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = False
    with timed() as spent:
        for _ in range(frames):
            _, _, terminated, truncated, _ = env.step(env.action_space.sample())
            if terminated or truncated:
                env.reset()
            env.render()
    env.close()
    return frames / spent["cpu"]


def our_frames(env_id: str, side: int, episodes: int) -> float:
    """Every curated factor drawn, to a file. Only compiling the kernels is left out."""
    with tempfile.TemporaryDirectory() as folder, swm.World(env_id, image_shape=side) as world:
        world.collect(Path(folder) / "first.h5", 1, options=ALL, progress=False)
        with timed() as spent:
            world.collect(Path(folder) / "data.h5", episodes, options=ALL, progress=False)
        with h5py.File(Path(folder) / "data.h5") as file:
            return len(file["pixels"]) / spent["cpu"]


def pixels() -> None:
    rows = []
    for env_id, episodes in {"Hopper-v5": 100, "FetchPush-v4": 32}.items():
        for side in (64, 224):
            theirs = gymnasium_frames(env_id, side)
            ours = our_frames(env_id, side, episodes)
            rows.append([env_id, side, theirs, ours, ours / theirs])
    print_table(["Env", "px", "Gymnasium, tuned, frames per CPU-s", "Ours, frames per CPU-s", "Ratio"], rows)


def states(repeats: int = 3) -> None:
    """Uniform actions on both sides, which take turns; medians. Resets take time and count as no step."""

    def theirs(**arguments: bool) -> float:
        vector = {"autoreset_mode": "SameStep"}
        envs = gym.make_vec("Hopper-v5", 64, "sync", vector_kwargs=vector, **arguments)
        envs.reset(seed=0)
        with timed() as spent:
            for _ in range(STEPS):
                envs.step(envs.action_space.sample())
        return 64 * STEPS / spent["wall"]

    world = swm.World("Hopper-v5")
    world.set_policy(swm.policy.RandomPolicy())
    world.reset(seed=0)
    world.step()

    def rollout() -> float:
        with timed() as spent:
            waves = [world.rollout(episode_seeds(seed, range(world.envs.batch_size))) for seed in range(3)]
        return sum((wave.lengths - 1).sum() for wave in waves) / spent["wall"]

    def stepped() -> float:
        with swm.World("Hopper-v5", 64, terminate_when_unhealthy=False, max_episode_steps=STEPS) as alive:
            alive.reset(seed=0)
            with timed() as spent:
                for _ in range(STEPS):
                    alive.step(alive.envs.action_space.sample())
        return 64 * STEPS / spent["wall"]

    def collect() -> float:
        with tempfile.TemporaryDirectory() as folder:
            with timed() as spent:
                world.collect(Path(folder) / "data.h5", 4096, options=ALL, progress=False)
            with h5py.File(Path(folder) / "data.h5") as file:
                return (len(file["action"]) - 4096) / spent["wall"]

    pairs = {
        "World.rollout": (theirs, rollout),
        "World.collect, randomized, to HDF5": (theirs, collect),
        "World.step, 64 envs, neither side terminating": (
            lambda: theirs(terminate_when_unhealthy=False),
            stepped,
        ),
    }
    rows = []
    for name, (baseline, ours) in pairs.items():
        before, after = np.median([(baseline(), ours()) for _ in range(repeats)], axis=0).tolist()
        rows.append([name, before, after, after / before])
    print_table([f"Hopper-v5, {cores()} cores", "SyncVectorEnv, steps per s", "Ours, steps per s", "Ratio"], rows)


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("part", nargs="?", choices=["pixels", "states"], help="both by default")
    chosen = flags.parse_args().part
    for part in (pixels, states):
        if chosen in (None, part.__name__):
            part()

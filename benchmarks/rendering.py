"""From states to frames, per CPU-second: the rasterizer beside the ray tracer and tuned OpenGL.

All three pose the model and draw the env's default look. OpenGL is MuJoCo's own renderer, called directly, with
shadows, reflections, the sky and multisampling off. It needs every extra.
"""

import argparse
import copy
import os
import sys
from collections.abc import Callable

if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "egl")

import mujoco
import numpy as np
from common import milliseconds, print_table

from stable_worldmodel import envs
from stable_worldmodel.envs.mujoco.base import ModelEnv
from stable_worldmodel.variation import take

SIDES = (64, 224)
ROWS = {"raster": (128, 32), "smooth": (64, 8), "warp": (32, 3)}
"""For each side, how many frames a call draws. The ray tracer is no faster with more."""
OPENGL_ROWS = 4
SAME_PICTURE = ("Dense-v3", "Dict-v3", "-v4")
QUICK = (
    *("swm/Reacher-v1", "Hopper-v5", "Humanoid-v5", "swm/CartpoleDMControl-v0"),
    *("swm/FetchPush-v3", "PointMaze_Large-v3", "swm/OGBCube-v0"),
)


def mujoco_env_ids() -> list[str]:
    """One id for each scene."""
    ours = [name for name, entry in envs.registered().items() if ".mujoco." in str(entry.factory)]
    return [name for name in ours if not name.endswith(SAME_PICTURE)]


def rate(draw: Callable[[], object], frames: int) -> float:
    return 1000 * frames / milliseconds(draw, at_least=0.08)["cpu"]


def tuned_opengl(env: ModelEnv, side: int) -> float:
    stage = env._visuals._stage  # the env's model with the env's camera
    model = copy.copy(stage.model)
    model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
    model.vis.global_.offwidth = model.vis.global_.offheight = side
    data = mujoco.MjData(model)
    with mujoco.Renderer(model, side, side) as renderer:
        for flag in ("SHADOW", "REFLECTION", "SKYBOX", "HAZE"):
            renderer.scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{flag}")] = False

        def draw() -> None:
            for qpos in env.qpos(env.state[:OPENGL_ROWS]):
                data.qpos = qpos
                for step in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
                    step(model, data)
                renderer.update_scene(data, stage.cameras[0].id)
                renderer.render()

        return rate(draw, OPENGL_ROWS)


def rows_of(env_id: str) -> list[list]:
    env = envs.make_batch(env_id)
    env.reset(np.arange(16))
    rates = {side: {"opengl": tuned_opengl(env, side)} for side in SIDES}
    for renderer, counts in ROWS.items():
        env.use_renderer(renderer)
        for side, count in zip(SIDES, counts, strict=True):
            rows = np.arange(count) % len(env.state)
            state = env.state[rows]
            factors = take(env.factors, rows)
            rates[side][renderer] = rate(lambda: env.render(state, factors, (side, side)), count)  # noqa: B023
    env.close()
    return [
        [env_id, side, of["raster"], of["smooth"], of["warp"], of["opengl"]]
        + [of["raster"] / of[other] for other in ("warp", "opengl")]
        for side, of in rates.items()
    ]


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("envs", nargs="*", help="env ids; every MuJoCo scene by default")
    flags.add_argument("--quick", action="store_true", help=f"only {len(QUICK)} scenes")
    arguments = flags.parse_args()
    if hasattr(os, "sched_setaffinity"):  # on one core, no renderer's threads spin while they wait
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    env_ids = arguments.envs or (QUICK if arguments.quick else mujoco_env_ids())
    rows = [row for env_id in env_ids for row in rows_of(env_id)]
    numbers = np.array([row[2:] for row in rows])
    rows.append(["Geometric mean", "", *np.exp(np.log(numbers).mean(axis=0)).tolist()])
    rows.append(["Worst", "", *[None] * 4, *numbers[:, -2:].min(axis=0).tolist()])
    rates = ["`raster`", "`smooth`", "`warp`", "Tuned OpenGL"]
    print_table(["Env", "px", *rates, "`raster` / `warp`", "`raster` / OpenGL"], rows)


if __name__ == "__main__":
    main()

"""The rasterizer's part masks beside MuJoCo's own segmentation, at 224 px. It needs OpenGL and every extra.

A part's IoU is over all its pixels in several frames. The table gives each scene's moving parts together, and its
worst part among those that cover at least 100 pixels a frame.
"""

import argparse
import copy
import os
import sys
from importlib.util import find_spec
from pathlib import Path

if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "egl")

import mujoco
import numpy as np
from common import print_table
from PIL import Image, ImageDraw
from rendering import mujoco_env_ids

from stable_worldmodel import envs
from stable_worldmodel.envs.mujoco import framing
from stable_worldmodel.envs.mujoco.parts import Parts, find_parts
from stable_worldmodel.envs.mujoco.visuals import Snapshot, Visuals
from stable_worldmodel.rendering.mujoco.stage import FreeCamera

SIDE = 224
FRAMES = 4
LEAST_PIXELS = 100
OTHER_ROBOTS = {
    "Shadow hand": "gymnasium_robotics/envs/assets/hand/manipulate_block.xml",
    "Adroit hand and door": "gymnasium_robotics/envs/assets/adroit_hand/adroit_door.xml",
    "Franka kitchen": "gymnasium_robotics/envs/assets/kitchen_franka/kitchen_assets/kitchen_env_model.xml",
    "Dog": "dm_control/suite/dog.xml",
    "Fish": "dm_control/suite/fish.xml",
    "Rodent": "dm_control/locomotion/walkers/assets/rodent.xml",
    "Fruit fly": "dm_control/locomotion/walkers/assets/fruitfly_v2/fruitfly.xml",
    "CMU humanoid": "dm_control/locomotion/walkers/assets/humanoid_CMU_V2020.xml",
    "Shadow hand and pen": "gymnasium_robotics/envs/assets/hand/manipulate_pen.xml",
    "Stacker": "dm_control/suite/stacker.xml",
    "ALOHA": "mujoco_warp/test_data/aloha_pot/scene.xml",
    "Jaco hand": "dm_control/third_party/kinova/jaco_hand.xml",
    "Jaco arm": "dm_control/third_party/kinova/jaco_arm.xml",
}


def viewer_camera(model: mujoco.MjModel, setting: int | str | dict) -> mujoco.MjvCamera | int | str:
    if not isinstance(setting, dict):
        return setting
    camera = mujoco.MjvCamera()
    mujoco.mjv_defaultFreeCamera(model, camera)
    for name, value in setting.items():
        setattr(camera, name, value)
    return camera


def mujocos_own(
    model: mujoco.MjModel, parts: Parts, snapshot: Snapshot, camera: int | str | dict
) -> tuple[np.ndarray, np.ndarray]:
    """The name of the part at each pixel of each frame, and the last frame's picture, from `mujoco.Renderer`."""
    model = copy.copy(model)
    model.vis.quality.offsamples = 0
    model.vis.global_.offwidth = model.vis.global_.offheight = SIDE
    data = mujoco.MjData(model)
    owners = {
        mujoco.mjtObj.mjOBJ_GEOM: parts.geoms,
        mujoco.mjtObj.mjOBJ_SITE: parts.sites,
        mujoco.mjtObj.mjOBJ_SKIN: parts.bodies[model.skin_bonebodyid[model.skin_boneadr]],
    }
    names = np.full((len(snapshot.qpos), SIDE, SIDE), "", object)
    options = mujoco.MjvOption()
    options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
    with mujoco.Renderer(model, SIDE, SIDE) as renderer:
        renderer.enable_segmentation_rendering()
        for row, frame in enumerate(names):
            for name, values in snapshot.edits.items():
                setattr(model, name, values[row])
            for name in ("qpos", "mocap_pos", "mocap_quat"):
                if getattr(snapshot, name) is not None:
                    getattr(data, name).flat = getattr(snapshot, name)[row]
            mujoco.mj_fwdPosition(model, data)
            renderer.update_scene(data, viewer_camera(model, camera), options)
            numbers, kinds = np.moveaxis(renderer.render(), -1, 0)
            for kind, of_kind in owners.items():
                frame[kinds == int(kind)] = of_kind[numbers[kinds == int(kind)]]
        renderer.disable_segmentation_rendering()
        return names, renderer.render()


def compare(
    name: str, spec: mujoco.MjSpec, model: mujoco.MjModel, parts: Parts, snapshot: Snapshot, camera: int | str | dict
) -> tuple[list, np.ndarray]:
    """A row of the table, and our picture beside MuJoCo's."""
    visuals = Visuals(spec, model, parts, camera)
    ours = np.array(["", *visuals.part_names], object)[visuals.masks(snapshot, {}, (SIDE, SIDE))]
    theirs, picture = mujocos_own(model, parts, snapshot, camera)
    moving = set(parts.geoms[framing.can_move(model)[model.geom_bodyid]]) - {""}
    agreed = {part: ((ours == part) & (theirs == part)).sum() for part in visuals.part_names}
    either = {part: ((ours == part) | (theirs == part)).sum() for part in visuals.part_names}
    together = sum(agreed.get(part, 0) for part in moving) / sum(either.get(part, 0) for part in moving)
    large = {part: agreed[part] / either[part] for part in either if either[part] >= LEAST_PIXELS * len(ours)}
    worst = min(large, key=large.get)
    pair = np.hstack([visuals.render(snapshot, {}, (SIDE, SIDE))[-1], picture])
    return [name, float(together), float(large[worst]), worst], pair


def of_env(env_id: str) -> tuple[list, np.ndarray]:
    env = envs.make_batch(env_id)
    env.reset(np.arange(FRAMES))
    env.single_action_space.seed(0)
    for _ in range(10):
        env.step(np.array([env.single_action_space.sample() for _ in range(FRAMES)]), np.ones(FRAMES, bool))
    camera = 0 if env._picture.camera is None else env._picture.camera
    return compare(env_id, env._spec, env.model, env.parts, env._snapshot(env.state, env.factors), camera)


def of_robot(name: str) -> tuple[list, np.ndarray]:
    package, path = OTHER_ROBOTS[name].split("/", 1)
    spec = mujoco.MjSpec.from_file(str(Path(find_spec(package).origin).parent / path))
    model = spec.compile()
    parts = find_parts(model, {})
    qpos = np.tile(model.qpos0, (FRAMES, 1))
    hinges = model.jnt_qposadr[model.jnt_type == int(mujoco.mjtJoint.mjJNT_HINGE)]
    qpos[:, hinges] += np.random.default_rng(0).uniform(-0.2, 0.2, (FRAMES, len(hinges)))
    camera = framing.default_camera(model, is_agent=parts.bodies == "agent")
    if isinstance(camera, FreeCamera):
        camera = {key: value for key, value in vars(camera).items() if value is not None}
    return compare(name, spec, model, parts, Snapshot(qpos), camera)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("names", nargs="*", help="env ids and names of other robots; all by default")
    flags.add_argument("--picture", type=Path, help="also write each scene beside its OpenGL picture to this file")
    arguments = flags.parse_args()
    names = arguments.names or [*mujoco_env_ids(), *OTHER_ROBOTS]
    results = [of_robot(name) if name in OTHER_ROBOTS else of_env(name) for name in names]
    print_table(["Scene", "IoU of what moves", "Worst part's IoU", "That part"], [row for row, _ in results])
    if arguments.picture:
        columns = 4
        sheet = Image.new("RGB", (columns * 2 * SIDE, -(-len(results) // columns) * SIDE))
        for place, (row, pair) in enumerate(results):
            corner = (place % columns * 2 * SIDE, place // columns * SIDE)
            sheet.paste(Image.fromarray(pair), corner)
            ImageDraw.Draw(sheet).text(corner, row[0], "yellow")
        sheet.save(arguments.picture)


if __name__ == "__main__":
    main()

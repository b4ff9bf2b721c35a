"""The MuJoCo tasks with goals: how good their data is, what it looks like, and what collecting it costs.

`quality` is a table of shares and floors, `sheets` draws a contact sheet of each task, and `speed` sets OGBCube's
collection beside its bare physics.
"""

import argparse
import re
import tempfile
from pathlib import Path

import mujoco
import numpy as np
from common import print_table, timed
from PIL import Image, ImageDraw

import stable_worldmodel as swm
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.envs.base import View
from stable_worldmodel.episode import Episodes
from stable_worldmodel.evaluation import Suite, TestSet
from stable_worldmodel.policy import BasePolicy, DoNothingPolicy, RandomPolicy, ReplayPolicy
from stable_worldmodel.world.scoring import score_episodes

TUTORIAL = Path(__file__).parents[1] / "docs" / "mujoco-task.md"
TASKS = {  # and the part that must show in the picture
    "swm/OGBCube-v0": "cube",
    "swm/OGBScene-v0": "cube",
    "swm/FetchReach-v3": "agent",
    "swm/FetchPush-v3": "object",
    "swm/FetchPickAndPlace-v3": "object",
    "swm/FetchSlide-v3": "object",
    "PointMaze_Open-v3": "agent",
    "PointMaze_UMaze-v3": "agent",
    "PointMaze_Medium-v3": "agent",
    "PointMaze_Large-v3": "agent",
    "swm/OGBPointMaze-v0": "agent",
    "swm/OGBAntMaze-v0": "agent",
    "swm/ReacherDMControl-v0": "agent",
    "push.xml": "puck",
}
SHAPE = (64, 64)


def make_world(name: str, folder: Path) -> swm.World:
    if name == "push.xml":
        (scene,) = re.findall(r"```xml\n(.*?)```", TUTORIAL.read_text("utf-8"), re.DOTALL)
        (folder / name).write_text(scene)
        name = str(folder / name)
    return swm.World(name, image_shape=SHAPE)


def play(world: swm.World, episodes: int) -> np.ndarray:
    """The states of the collection policy, (episodes, steps + 1, entries)."""
    seeds = episode_seeds(0, range(episodes))
    played = world.rollout(seeds, pixels=False, max_steps=world.envs.recipe.episode_length)
    rows = played.offsets[:, None] + np.minimum(np.arange(played.lengths.max()), played.lengths[:, None] - 1)
    return played.columns["sim_state"][:][rows]


def success(episodes: Episodes) -> float:
    return 100 * float(score_episodes(episodes).success.mean())


def quality(name: str, world: swm.World, episodes: int) -> list[object]:
    env = world.envs
    states = play(world, episodes)
    factors = env.variation_space.defaults(episodes)
    moves = np.any([env.worth_planning(states[:, 0], later, factors) for later in states.swapaxes(0, 1)], axis=0)

    tests = TestSet.draw(Suite(world.env_name, episodes=episodes))
    pairs = {name: tests.scenes[name][0] for name in ("state", "goal_state")}
    seeds = tests.seeds

    def on_pairs(policy: BasePolicy) -> float:
        return success(world.rollout(seeds, pairs, pixels=False, policy=policy, max_steps=tests.suite.budget))

    expert = None
    if "expert" in env.policies:
        policy = env.policies["expert"]()
        expert = success(world.rollout(seeds, pixels=False, policy=policy, max_steps=env.recipe.task_budget))

    masks = env.render_view(states[:, 0], factors, SHAPE, View("mask"))
    shown = masks == env.mask_names.index(TASKS[name]) + 1
    across = np.maximum(shown.any(axis=1).sum(axis=1), shown.any(axis=2).sum(axis=1))
    scores = [on_pairs(policy) for policy in (ReplayPolicy(tests.actions), RandomPolicy(), DoNothingPolicy())]
    return [f"`{name}`", 100 * float(moves.mean()), *scores, expert, float(np.median(across))]


def sheet(name: str, world: swm.World, episodes: int = 2, frames: int = 11) -> Image.Image:
    """A row per episode of play at 64 px. The last picture is the goal of the episode's own task."""
    env = world.envs
    states = play(world, episodes)
    moments = np.linspace(0, states.shape[1] - 1, frames).astype(int)
    shown = np.concatenate([states[:, moments], env.goal[:, None]], axis=1).reshape(-1, states.shape[2])
    pictures = env.render(shown, env.variation_space.defaults(len(shown)), SHAPE)
    pictures = np.pad(pictures, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=255)
    grid = np.vstack([np.hstack(row) for row in np.split(pictures, episodes)])
    image = Image.fromarray(np.pad(grid, [(14, 0), (0, 0), (0, 0)], constant_values=255))
    ImageDraw.Draw(image).text((2, 1), name, fill="black")
    return image


def speed(episodes: int, folder: Path) -> None:
    """CPU time per env step on one thread. The bare side steps the same states under the same controls."""
    world = swm.World("swm/OGBCube-v0", image_shape=SHAPE)
    env = world.envs
    world.collect(folder / "warm.h5", episodes=1, workers=1, progress=False)
    with timed() as collecting:
        world.collect(folder / "cube.h5", episodes=episodes, workers=1, progress=False)
    dataset = swm.data.load_dataset(folder / "cube.h5")
    steps = int((dataset.lengths - 1).sum())

    stepped = np.delete(np.arange(dataset.lengths.sum()), dataset.offsets + dataset.lengths - 1)
    states = dataset.get_col_data("sim_state")[stepped]
    actions = dataset.get_col_data("action")[stepped]
    controls = env.arm.controls(actions, env.qpos(states), env.gripper(states), env.gripper_yaw(states))
    bare = 0.0
    for state, control in zip(states, controls, strict=True):
        env.load_data(state)
        env.live_data.ctrl = control
        with timed() as stepping:
            mujoco.mj_step(env.live_model, env.live_data, env.frame_skip)
        bare += stepping["cpu"]
    row = [1e6 * bare / steps, 1e6 * collecting["cpu"] / steps, collecting["cpu"] / bare]
    print_table(["Bare `mj_step`, µs", "`collect` with 64 px frames, µs", "Ratio"], [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["quality", "sheets", "speed"])
    parser.add_argument("--envs", nargs="+", default=list(TASKS), choices=list(TASKS), metavar="ENV")
    parser.add_argument("--episodes", type=int, default=40)
    parser.add_argument("--out", default="docs/images/tasks.jpg", help="where `sheets` writes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        worlds = ((name, make_world(name, folder)) for name in arguments.envs)
        if arguments.mode == "speed":
            speed(arguments.episodes, folder)
        elif arguments.mode == "sheets":
            sheets = [np.asarray(sheet(name, world)) for name, world in worlds]
            Image.fromarray(np.vstack(sheets)).save(arguments.out, quality=90)
        else:
            header = ["Env", "Object moves", "Replayed", "Random", "Do nothing", "Expert", "Object, px"]
            print_table(header, (quality(name, world, arguments.episodes) for name, world in worlds))


if __name__ == "__main__":
    main()

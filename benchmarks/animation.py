"""Films `models/cube` doing its whole task in held-out colours, for the README."""

import argparse
from pathlib import Path

import numpy as np
from common import REFERENCE
from PIL import Image

import stable_worldmodel as swm

HELD_OUT = ["floor.color", "agent.color", "cube.color"]
EPISODES = 5
SIDE = 160
STEPS = 200
GOAL_SIDE = 52


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--out", type=Path, default=Path("docs/images/cube.gif"))
    given = flags.parse_args()

    world = swm.World("swm/OGBCube-v0", EPISODES, max_episode_steps=STEPS, renderer="raster")
    world.set_policy(swm.WorldModelPolicy(REFERENCE / "cube"))
    _, info = world.reset(seed=1, options={"variation_held_out": HELD_OUT})
    env = world.envs
    goals = env.goal_frames((GOAL_SIDE, GOAL_SIDE))
    pictures = []
    for step in range(STEPS):
        if step % 3 == 0:
            frames = env.frames((SIDE, SIDE))
            frames[:, : GOAL_SIDE + 1, : GOAL_SIDE + 1] = 255
            frames[:, :GOAL_SIDE, :GOAL_SIDE] = goals
            pictures.append(Image.fromarray(np.hstack(list(frames))))
        *_, info = world.step(world.policy.get_action(info))
    palette = pictures[0].quantize(128)
    first, *rest = (picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures)
    first.save(given.out, save_all=True, append_images=rest, duration=100, loop=0)
    print(f"{info['success'].sum()} of {EPISODES} episodes succeeded. Wrote {given.out}.")


if __name__ == "__main__":
    main()

"""Draws docs/images/gallery.jpg: every env by default, with `all` factors drawn, and with its extras as well."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import stable_worldmodel as swm

SIDE = 96
COLUMNS = 4
CAPTION = 14
GAP = 8
STEPS = 5
SAME_PICTURE = ("Dense-v3", "Dict-v3", "-v4")


def strip(env_id: str) -> np.ndarray:
    with swm.World(env_id, num_envs=3, image_shape=SIDE) as world:
        world.reset(seed=[1, 1, 4], options=[None, {"variation": ["all"]}, {"variation": ["all", "extras"]}])
        for _ in range(STEPS):
            observation = world.step()[0]
        return np.hstack(observation["pixels"])


def main() -> None:
    ids = [name for name in swm.envs.registered() if not name.endswith(SAME_PICTURE)]
    width = 3 * SIDE + GAP
    height = SIDE + CAPTION + GAP
    rows = math.ceil(len(ids) / COLUMNS)
    sheet = Image.new("RGB", (COLUMNS * width + GAP, rows * height + GAP), color=(235, 235, 235))
    for place, env_id in enumerate(ids):
        row, column = divmod(place, COLUMNS)
        left = GAP + column * width
        top = GAP + row * height
        ImageDraw.Draw(sheet).text((left, top), env_id, "black")
        sheet.paste(Image.fromarray(strip(env_id)), (left, top + CAPTION))
    sheet.save(Path(__file__).parents[1] / "docs" / "images" / "gallery.jpg", quality=80, subsampling=0)


if __name__ == "__main__":
    main()

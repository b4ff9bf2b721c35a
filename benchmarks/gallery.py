"""Draws docs/images/gallery.jpg: every env by default, beside two draws of all its factors."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import stable_worldmodel as swm

SIDE, COLUMNS, CAPTION, GAP = 96, 4, 14, 8
SAME_PICTURE = ("Dense-v3", "Dict-v3", "-v4")


def strip(env_id: str) -> np.ndarray:
    with swm.World(env_id, 3, image_shape=SIDE) as world:
        world.reset(seed=[1, 1, 4], options=[None, *[{"variation": ["all"]}] * 2])
        return np.hstack([world.step()[0]["pixels"] for _ in range(5)][-1])


def main() -> None:
    ids = [name for name in swm.envs.registered() if not name.endswith(SAME_PICTURE)]
    width, height = 3 * SIDE + GAP, SIDE + CAPTION + GAP
    sheet = Image.new("RGB", (COLUMNS * width + GAP, -(-len(ids) // COLUMNS) * height + GAP), (235, 235, 235))
    for i, env_id in enumerate(ids):
        left, top = GAP + i % COLUMNS * width, GAP + i // COLUMNS * height
        ImageDraw.Draw(sheet).text((left, top), env_id, "black")
        sheet.paste(Image.fromarray(strip(env_id)), (left, top + CAPTION))
    sheet.save(Path(__file__).parents[1] / "docs" / "images" / "gallery.jpg", quality=80, subsampling=0)


if __name__ == "__main__":
    main()

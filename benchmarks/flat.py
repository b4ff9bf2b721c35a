"""The flat envs: how often their experts succeed, and what scenery and styles cost to draw.

With --peer, also how far the galilai style lies from that library's frames. With --gallery, draws the picture of the
scenery factors instead.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import milliseconds, parser, print_table
from PIL import Image, ImageDraw

import stable_worldmodel as swm

TASKS = [
    ("swm/PushT-v1", []),
    ("swm/PushT-Discrete-v1", []),
    ("swm/PushT-v1", ["block", "goal", "physics"]),
    ("swm/PushT-v1", ["agent.shape"]),
    ("swm/PushT-v1", ["all"]),
    ("swm/TwoRoom-v1", []),
    ("swm/TwoRoom-v1", ["all"]),
    ("swm/CartPoleControl-v1", []),
    ("swm/PendulumControl-v1", []),
    ("swm/AcrobotControl-v1", []),
    ("swm/MountainCarControl-v0", []),
    ("swm/MountainCarContinuousControl-v0", []),
]

GALLERY = {
    "background.image": {"variation": ["background.image"]},
    "held out": {"variation_held_out": ["background.image"]},
    "*.texture": {"variation": ["*.texture"]},
    "held out ": {"variation_held_out": ["*.texture"]},
    "light.color": {"variation_values": {"light.color": (255, 170, 90)}},
    "camera.*": {"variation_values": {"camera.roll": 15, "camera.position_delta": (0.1, 0)}},
    "distractor.*": {"variation_held_out": ["distractor.number", "distractor.shape"]},
}

# Runs under the peer's interpreter, whose package has the same name as ours.
PEER_FRAMES = """
import sys, gymnasium, numpy, stable_worldmodel
env = gymnasium.make(sys.argv[1], render_mode="rgb_array").unwrapped
states, frames = [], []
for seed in range(100):
    env.reset(seed=seed)
    observation, *_, info = env.step(numpy.float32([0.3, -0.2]))
    states.append(numpy.array(info["state"] if "state" in info else observation["state"]))
    frames.append(numpy.array(env.render()))
numpy.savez(sys.argv[2], states=states, frames=frames)
"""


def experts(episodes: int = 500) -> None:
    rows = []
    for name, variation in TASKS:
        world = swm.World(name, image_shape=None, max_episode_steps=200)
        world.set_policy("expert")
        results = world.evaluate(episodes, options={"variation": variation})
        steps = float(np.median(results["episode_lengths"]))
        rows.append([name, ", ".join(variation), results.get("success_rate"), results["mean_return"], steps])
    print_table(["Expert, 200 steps", "Drawn", "Success %", "Return", "Median steps"], rows)


def frames_per_second(name: str, style: str, variation: list[str], side: int, count: int = 128) -> float:
    """Every frame has a look of its own, as in restyling."""
    env = swm.envs.make_batch(name, style=style)
    env.reset(np.arange(count), {"variation": variation})
    return 1000 * count / milliseconds(lambda: env.render(env.state, env.factors, (side, side)))["cpu"]


def drawing() -> None:
    looks = [("swm", ["*.color"]), ("swm", ["*.color", "extras"]), ("swm", ["*.texture"]), ("galilai", ["*.color"])]
    rows = [
        [name, style, ", ".join(variation), *(frames_per_second(name, style, variation, side) for side in (64, 224))]
        for name in ("swm/PushT-v1", "swm/TwoRoom-v1")
        for style, variation in looks
    ]
    print_table(["Frames per CPU-second", "Style", "Drawn", "64 px", "224 px"], rows)


def style_errors(peer: str) -> None:
    rows = []
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for name in ("swm/PushT-v1", "swm/TwoRoom-v1"):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "frames.npz")
            command = [peer, "-W", "ignore", "-c", PEER_FRAMES, name, str(path)]
            subprocess.run(command, cwd=folder, env=environment, check=True)
            with np.load(path) as stored:
                states = stored["states"].astype(float)
                theirs = stored["frames"]
        ours = swm.envs.make_batch(name, style="galilai").render(states, {}, theirs.shape[1:3])
        shown = (ours != 255).any(-1) | (theirs != 255).any(-1)
        gaps = np.abs(ours.astype(float) - theirs).mean(-1)
        errors = [gap[mask].mean() for gap, mask in zip(gaps, shown, strict=True)]
        rows.append([name, float(np.mean(errors)), float(np.max(errors))])
    print_table(["Levels off the background", "Mean of 100 frames", "Worst frame"], rows)


def gallery(path: str, side: int = 128, gap: int = 8, caption: int = 18) -> None:
    names = ["swm/PushT-v1", "swm/TwoRoom-v1", "swm/PendulumControl-v1"]
    pitch = side + gap
    sheet = Image.new("RGB", (len(GALLERY) * pitch, caption + len(names) * pitch), "lightgray")
    for column, (title, options) in enumerate(GALLERY.items()):
        left = column * pitch + gap // 2
        ImageDraw.Draw(sheet).text((left, 2), title, "black", font_size=12)
        for row, name in enumerate(names):
            observation, _ = swm.World(name, image_shape=(side, side)).reset(seed=10 * row + column, options=options)
            sheet.paste(Image.fromarray(observation["pixels"][0]), (left, caption + row * pitch))
    sheet.save(path, quality=88, subsampling=0)


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--gallery", metavar="JPG")
    given = flags.parse_args()
    if given.gallery:
        gallery(given.gallery)
        return
    experts()
    drawing()
    if given.peer:
        style_errors(given.peer)


if __name__ == "__main__":
    main()

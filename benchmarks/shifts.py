"""What shifts cost: `gauss` on Hopper-v5 beside the bare env, on a dataset beside collecting it, and each pixel shift.

With --gallery, draws the picture of the pixel shifts instead.
"""

import os
import tempfile
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
from common import REFERENCE, parser, print_table, timed
from PIL import Image, ImageDraw

import stable_worldmodel as swm
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.shifts import Pipeline

PIXEL_SHIFTS = [
    ("gauss", {"sigma": 24}),
    ("uniform", {"range": 40}),
    ("relative", {"frac": 0.5, "ref_std": 60}),
    ("bias", {"sigma": 24}),
    ("shift", {"shift": -60}),
    ("blur", {}),
    ("motion_blur", {}),
    ("fog", {}),
    ("jpeg", {"quality": 10}),
    ("blank", {}),
    ("occlusion", {}),
    ("moving_occlusion", {"count": 3, "size": 0.15}),
    ("brightness", {"factor": 0.5}),
    ("contrast", {}),
    ("hue", {}),
    ("grayscale", {}),
    ("translate", {"range": 8}),
    ("resolution", {"factor": 3}),
    ("salt_pepper", {}),
    ("background", {}),
    ("background", {"texture": "checker"}),
    ("dropout", {}),
    ("quantize", {"step": 100}),
    ("freeze", {}),
    ("delay", {"steps": 3}),
]


def hopper(rounds: int = 15, steps: int = 2000) -> None:
    """The two envs take turns on the same actions, so that both see the same machine."""
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, 3))
    envs = [
        gym.make("Hopper-v5"),
        swm.make_robust("Hopper-v5", [swm.ShiftSpec("observation", "gauss")], seed=0),
    ]
    seconds = np.zeros((rounds, 2))
    for turn, index in np.ndindex(rounds, 2):
        env = envs[index]
        env.reset(seed=0)
        with timed() as clock:
            for action in actions:
                if env.step(action)[2]:
                    env.reset()
        seconds[turn, index] = clock["cpu"]
    bare, shifted = steps / np.median(seconds, axis=0)
    print_table(
        ["Hopper-v5", "Steps per CPU-second", "Cost %"],
        [["bare", bare, None], ["gauss", shifted, 100 * (1 - shifted / bare)]],
    )


def recording(episodes: int = 300) -> None:
    """`swm shift` with `gauss`, beside collecting the same file and beside the two parts that it cannot skip."""
    noise = [swm.ShiftSpec("observation", "gauss", {"sigma": 12})]
    rows = []
    for name in ("swm/PushT-v1", "swm/TwoRoom-v1"):
        for count in (2, episodes):  # the first round loads the compiled code
            with tempfile.TemporaryDirectory() as folder:
                with timed() as collecting:
                    clean = swm.collect(name, Path(folder, "clean.h5"), count)
                with timed() as shifting:
                    noisy = swm.data.shift_dataset(clean, Path(folder, "noisy.h5"), noise)
                megabytes = [path.stat().st_size / 1e6 for path in (clean, noisy)]
                floors = [drawing_seconds(noisy), writing_seconds(noisy)]
        rows.append(
            [name, *megabytes, collecting["cpu"], shifting["cpu"], shifting["cpu"] / collecting["cpu"], *floors]
        )
    header = ["Clean MB", "Noisy MB", "Collecting", "Shifting", "Ratio", "Drawing alone", "Writing alone"]
    print_table([f"CPU-seconds, {episodes} episodes", *header], rows)


def drawing_seconds(path: Path) -> float:
    """For a normal number for each level of each frame."""
    with h5py.File(path) as file:
        frames, *shape = file["pixels"].shape
    rng = Streams(range(4), "noise")
    with timed() as clock:
        for _ in range(frames // len(rng)):
            rng.normal(0.0, 12.0, tuple(shape))
    return clock["cpu"]


def writing_seconds(path: Path) -> float:
    content = path.read_bytes()
    with timed() as clock, path.with_suffix(".copy").open("wb", buffering=0) as file:
        file.write(content)
        os.fsync(file.fileno())
    return clock["cpu"]


def frames_per_second(mode: str, params: dict, side: int, batch: int, frames: int) -> float:
    """Over episodes of 100 steps, their starts included, from bytes to bytes."""
    clean = swm.World("swm/PushT-v1", batch, (side, side)).reset(seed=0)[0]["pixels"]
    pipeline = Pipeline(
        [swm.ShiftSpec("observation", mode, params)],
        {"pixels": gym.spaces.Box(0, 255, clean.shape[1:], np.uint8)},
    )
    for steps in (2, max(frames // batch, 20)):  # the first round loads the compiled code
        with timed() as clock:
            for step in range(steps):
                if step % 100 == 0:
                    pipeline.start(np.arange(batch) + step)
                pipeline.t = step % 100
                pipeline.observe({"pixels": clean})
    return steps * batch / clock["cpu"]


def gallery(path: str) -> None:
    tiles = [("clean", None), *PIXEL_SHIFTS]
    sheet = Image.new("RGB", (9 * 136, 3 * 152), "white")
    for index, (mode, params) in enumerate(tiles):
        world = swm.World("swm/PushT-v1", shifts=[] if params is None else [swm.ShiftSpec("observation", mode, params)])
        world.reset(seed=3, options={"variation_values": {"background.color": "wheat"}})
        frame = [world.step()[0]["pixels"][0] for _ in range(6)][-1]
        left = index % 9 * 136 + 4
        top = index // 9 * 152 + 18
        sheet.paste(Image.fromarray(frame).resize((128, 128), Image.Resampling.NEAREST), (left, top))
        ImageDraw.Draw(sheet).text(
            (left, top - 15), f"{mode} {(params or {}).get('texture', '')}", "black", font_size=12
        )
    sheet.save(path, optimize=True)


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--gallery", metavar="PNG")
    if path := flags.parse_args().gallery:
        return gallery(path)
    hopper()
    recording()
    cases = [(64, 1, 1000), (64, 16, 3200), (64, 256, 5120), (224, 16, 320)]
    shifts = [*PIXEL_SHIFTS, ("relative", {"frac": 0.5})]
    rows = [
        [f"{mode} {params or ''}", *(frames_per_second(mode, params, *case) for case in cases)]
        for mode, params in shifts
    ]
    model = swm.load_model(REFERENCE / "pusht")
    attack = {"eps": 4, "steps": 2, "actor": lambda flat: model.encode({"pixels": flat.view(-1, 64, 64, 3)})}
    rates = [frames_per_second("adversarial", attack, 64, batch, 20) for batch in (1, 16, 256)]
    rows.append(["adversarial, 2 steps on the encoder of models/pusht", *rates, None])
    print_table(["Frames per CPU-second", *(f"{side} px, batch {batch}" for side, batch, _ in cases)], rows)


if __name__ == "__main__":
    main()

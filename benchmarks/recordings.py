"""LeRobot beside us: a dataset that it writes is imported, checked against its reader, and read as random clips.

An export of ours is also loaded by LeRobot. It runs in an interpreter of its own, which `--lerobot` names.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import print_table, timed

FPS, LENGTH, EPISODES, CLIP = 10, 100, 6, 4
CAMERA = "observation.images.top"
CHECKED_ROWS = [0, 1, 57, LENGTH - 1, LENGTH, 333, LENGTH * EPISODES - 1]


def camera_frames(side: int, rng: np.random.Generator) -> np.ndarray:
    """A pan over a smooth random picture, with sensor noise, so that it packs as badly as a real recording."""
    from PIL import Image

    coarse = Image.fromarray(rng.integers(256, size=(12, 12, 3), dtype=np.uint8))
    picture = np.asarray(coarse.resize((side + LENGTH, side), Image.Resampling.BICUBIC))
    frames = np.stack([picture[:, step : step + side] for step in range(LENGTH)])
    return (frames + rng.normal(0, 2, frames.shape)).clip(0, 255).astype(np.uint8)


def lerobot_writes(folder: str, side: int) -> dict:
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    features = {
        CAMERA: {"dtype": "video", "shape": (side, side, 3), "names": ["height", "width", "channels"]},
        "observation.state": {"dtype": "float32", "shape": (6,), "names": None},
        "action": {"dtype": "float32", "shape": (6,), "names": None},
    }
    dataset = LeRobotDataset.create("local/pans", FPS, features=features, root=folder)
    rng = np.random.default_rng(0)
    for _ in range(EPISODES):
        for frame in camera_frames(side, rng):
            state, action = rng.random((2, 6), np.float32)
            dataset.add_frame({CAMERA: frame, "observation.state": state, "action": action, "task": "pan"})
        dataset.save_episode()
    dataset.finalize()
    return {}


def lerobot_reads(folder: str, camera: str, rows: list[int]) -> dict:
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    dataset = LeRobotDataset("local/pans", root=folder)
    samples = [dataset[row] for row in rows]
    return {
        "frames": [(255 * sample[camera]).round().permute(1, 2, 0).int().tolist() for sample in samples],
        "actions": [sample["action"].tolist() for sample in samples],
    }


def lerobot_loads(folder: str, backend: str) -> dict:
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    times = {key: [step / FPS for step in range(CLIP)] for key in (CAMERA, "observation.state", "action")}
    dataset = LeRobotDataset("local/pans", root=folder, delta_timestamps=times, video_backend=backend)
    rows = np.random.default_rng(0).integers(len(dataset), size=300).tolist()
    dataset[0]
    with timed() as spent:
        for row in rows:
            dataset[row]
    return {"rate": len(rows) / spent["cpu"]}


def in_lerobot(python: str, job: str, *arguments: object) -> dict:
    command = [python, __file__, "--job", job, json.dumps(arguments)]
    settings = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "PYTHONPATH": ""}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)
    if done.returncode:
        raise SystemExit(f"{job} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def largest_difference(python: str, folder: Path, dataset: object, camera: str) -> int:
    """Between LeRobot's frames and the dataset's, in levels. The actions must be equal."""
    theirs = in_lerobot(python, "lerobot_reads", str(folder), camera, CHECKED_ROWS)
    assert np.array_equal(np.float32(theirs["actions"]), dataset.read("action", CHECKED_ROWS))
    return int(np.abs(np.array(theirs["frames"]) - dataset.read(camera, CHECKED_ROWS)).max())


def our_rate(path: Path) -> float:
    import stable_worldmodel as swm

    dataset = swm.data.load_dataset(path, num_steps=CLIP, keys_to_load=[CAMERA, "observation.state", "action"])
    loader = dataset.loader(batch_size=32, shuffle=True)
    next(iter(loader))
    with timed() as spent:
        clips = sum(len(batch["action"]) for _ in range(5) for batch in loader)
    return clips / spent["cpu"]


def measure(python: str, side: int, scratch: Path) -> list:
    import stable_worldmodel as swm

    source = scratch / f"lerobot-{side}"
    in_lerobot(python, "lerobot_writes", str(source), side)
    with timed() as importing:
        path = swm.data.import_dataset(source, scratch / f"{side}.h5")
    dataset = swm.data.load_dataset(path)
    exported = swm.data.export_dataset(path, scratch / f"export-{side}")
    differences = [largest_difference(python, folder, dataset, CAMERA) for folder in (source, exported)]
    theirs = max(in_lerobot(python, "lerobot_loads", str(source), each)["rate"] for each in ("torchcodec", "pyav"))
    ours = our_rate(path)
    return [side, *differences, LENGTH * EPISODES / importing["cpu"], theirs, ours, ours / theirs]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        print(json.dumps(globals()[sys.argv[2]](*json.loads(sys.argv[3]))))
        raise SystemExit
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lerobot", required=True, help="a Python interpreter that has lerobot 0.4")
    python = parser.parse_args().lerobot
    header = ["Side", "Import differs by", "Export differs by", "Frames imported", "LeRobot's clips", "Ours", "Ratio"]
    with tempfile.TemporaryDirectory() as scratch:
        print_table(header, (measure(python, side, Path(scratch)) for side in (96, 224)))

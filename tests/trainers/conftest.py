import numpy as np
import pytest

import stable_worldmodel as swm


@pytest.fixture(scope="session")
def episodes_of():
    """Reads some columns of a dataset as a list of episodes, to be changed and written again."""

    def read(path, names):
        with swm.data.load_dataset(path) as dataset:
            spans = [np.arange(first, first + n) for first, n in zip(dataset.offsets, dataset.lengths, strict=True)]
            return [{name: dataset.read(name, rows) for name in names} for rows in spans]

    return read


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    """A file without an env, as a robot's: two cameras of different sizes, two vectors and some bookkeeping."""
    rng = np.random.default_rng(0)

    def episode(steps=14):
        actions = rng.uniform(-1, 1, (steps, 2)).astype(np.float32)
        joints = (8 + np.cumsum(np.vstack([rng.uniform(-3, 3, 2), actions[:-1] / 2]), axis=0)).astype(np.float32)
        top = np.full((steps, 16, 16, 3), 30, np.uint8)
        for frame, (x, y) in zip(top, joints.clip(0, 13).astype(int), strict=True):
            frame[y : y + 3, x : x + 3] = (250, 120, 0)
        wrist = top.repeat(15, axis=1).repeat(20, axis=2)
        columns = {"top": top, "wrist": wrist, "joints": joints, "force": rng.normal(size=(steps, 1))}
        return columns | {"action": actions, "timestamp": np.arange(steps) / 10, "frame_index": np.arange(steps)}

    return swm.data.write_dataset(tmp_path_factory.mktemp("robot") / "data.h5", [episode() for _ in range(8)])

"""Kill a collection at random moments; nothing committed may be lost, and resuming must finish it exactly."""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from stable_worldmodel.data.hdf5.store import Store, exists

COLLECT = """
import sys, stable_worldmodel as swm
world = swm.World("swm/TwoRoom-v1", image_shape=(32, 32), max_episode_steps=30)
world.envs.batch_size = 25
def collect(path, episodes):
    world.collect(path, episodes, options={"variation": "all"})
collect(sys.argv[1] + ".warm", 2)
print(flush=True)
collect(sys.argv[1], int(sys.argv[2]))
print(flush=True)
"""


def start(path: Path, episodes: int) -> subprocess.Popen:
    """Returns once the process has done its imports and begins to collect."""
    Path(f"{path}.warm").unlink(missing_ok=True)
    command = [sys.executable, "-c", COLLECT, str(path), str(episodes)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.readline()
    return process


def stored(path: Path) -> int:
    if not exists(path):
        return 0
    with Store(path) as store:
        return len(store)


def require_prefix(path: Path, reference: Store) -> None:
    with Store(path) as store:
        rows = np.arange(store.rows)
        assert np.array_equal(store.lengths, reference.lengths[: len(store)])
        for name in reference.columns:
            assert store.read(name, rows).tobytes() == reference.read(name, rows).tobytes(), name


def survive(folder: Path, kills: int, episodes: int = 800, seed: int = 0) -> list[tuple[str, int, int]]:
    """Returns each kill's signal, the episodes seen committed just before it, and those found after it.

    Each file is resumed, and killed again, until it is complete. Every other one begins as a finished
    dataset, so that kills also meet appends.
    """
    with start(folder / "reference.h5", episodes) as process:
        began = time.monotonic()
        process.stdout.readline()
        duration = time.monotonic() - began
    reference, rng, log, files = Store(folder / "reference.h5"), random.Random(seed), [], 0
    while len(log) < kills:
        path, files = folder / f"{files}.h5", files + 1
        if files % 2 == 0:
            start(path, episodes // 8).communicate()
        while True:
            with start(path, episodes) as process:
                time.sleep(rng.uniform(0, duration) * (1 - 0.8 * stored(path) / episodes))
                before = stored(path)
                sent = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
                if len(log) < kills:
                    process.send_signal(sent)
                finished, errors = bool(process.stdout.readline()), process.stderr.read()
            assert process.returncode in (0, -sent) or (finished and sent == signal.SIGINT), errors.decode()
            after = stored(path)
            assert after >= before
            if after:
                require_prefix(path, reference)
            if finished:
                break
            log.append((sent.name, before, after))
        with Store(path) as store:
            assert len(store) == episodes and store.header == reference.header
        assert [each.name for each in folder.glob(f"*{path.name}*") if each.suffix != ".warm"] == [path.name]
        path.unlink()
    return log


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--kills", type=int, default=50)
    with tempfile.TemporaryDirectory() as temporary:
        results = survive(Path(temporary), arguments.parse_args().kills)
    for result in results:
        print("{}: {} episodes committed before, {} found after".format(*result))
    print(f"{len(results)} kills: nothing committed was lost, and every file equals the uninterrupted one.")

"""The timed jobs. They run on whichever `stable_worldmodel` the interpreter has: ours or the peer's."""

import json
import sys
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from common import milliseconds, peak_megabytes, timed

import stable_worldmodel as swm


def collect(path: str, env: str, side: int, episodes: int, **keywords: Any) -> dict[str, float]:
    """All factors varied. A small run comes first, so that imports and compilation are left out."""
    world = swm.World(env, num_envs=8, image_shape=(side, side))
    if "format" in keywords:  # the peer has no default policy
        world.set_policy(swm.policy.RandomPolicy(seed=0))
    target, common = Path(path), {"options": {"variation": ["all"]}, "progress": False, **keywords}
    world.collect(str(target.with_stem(f"warm-{target.stem}")), episodes=2, seed=1, **common)
    with timed() as seconds:
        world.collect(path, episodes=episodes, seed=0, **common)
    peak = peak_megabytes()
    size = sum(file.stat().st_size for file in [target, *target.rglob("*")] if file.is_file())
    return {"rows": int(sum(swm.data.load_dataset(path).lengths)), "bytes": size, "peak": peak, **seconds}


def load(path: str, batches: int, plain: bool = False, **more: Any) -> dict[str, float]:
    """Shuffled batches of 64 clips of pixels and actions: 4 frames at frameskip 5."""
    from torch.utils.data import DataLoader

    load_dataset = swm.data.load_dataset
    with timed() as opening:
        dataset = load_dataset(path, num_steps=4, frameskip=5, keys_to_load=["pixels", "action"], **more)
    keywords = {"batch_size": 64, "shuffle": True, "drop_last": True}
    loader = DataLoader(dataset, **keywords) if plain else dataset.loader(**keywords)
    stream = chain.from_iterable(repeat(loader))
    with timed() as first:
        next(stream)
    with timed() as seconds:
        clips = sum(len(batch["pixels"]) for batch in islice(stream, batches))
    return {
        "clips": clips,
        "open": opening["wall"],
        "first": first["wall"],
        "peak": peak_megabytes(),
        **seconds,
    }


def step(path: str, env: str, side: int, count: int, varied: bool = True) -> dict[str, float]:
    """Milliseconds of a reset and of a step with pixels."""
    world = swm.World(env, num_envs=count, image_shape=(side, side), max_episode_steps=10**6)
    reset = milliseconds(lambda: world.reset(seed=0, options={"variation": ["all"]} if varied else None))
    advance, action = getattr(world, "step", world.envs.step), 0 * world.envs.action_space.sample()
    found = {"reset": reset["wall"], **milliseconds(lambda: advance(action)), "peak": peak_megabytes()}
    world.close()
    return found


if __name__ == "__main__":
    folder, results = Path(sys.argv[1]), []
    for job in json.loads(sys.argv[2]):
        function = {"collect": collect, "load": load, "step": step}[job.pop("job")]
        results.append(function(str(folder / job.pop("name")), **job))
    print(json.dumps(results))

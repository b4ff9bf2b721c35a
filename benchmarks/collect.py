"""Rows collected per CPU-second beside the peer, and the gain from a second core."""

import tempfile
from pathlib import Path

from common import parser, print_table, run_jobs, timed

import stable_worldmodel as swm

JOBS = [("swm/PushT-v1", 64, 1000), ("swm/PushT-v1", 224, 400), ("swm/TwoRoom-v1", 64, 4000)]
SIDES = {"swm/PushT-v1": 64, "swm/TwoRoom-v1": 64, "swm/OGBCube-v0": 64, "swm/FetchPush-v3": 64, "Acrobot-v1": None}


def rates(python: str | None, variants: list[dict], episodes: int | None = None) -> list[list[float]]:
    """Rows per CPU-second, for each job and variant."""
    jobs = [
        {"job": "collect", "name": f"{i}-{j}.{variant.get('format', 'h5').replace('hdf5', 'h5')}"}
        | {"env": env, "side": side, "episodes": episodes or own, **variant}
        for i, (env, side, own) in enumerate(JOBS)
        for j, variant in enumerate(variants)
    ]
    with tempfile.TemporaryDirectory() as folder:
        found = [run["rows"] / run["cpu"] for run in run_jobs(python, folder, *jobs)]
    return [found[i : i + len(variants)] for i in range(0, len(found), len(variants))]


def beside_peer(peer: str | None) -> None:
    ours = rates(None, [{}, {"workers": 1}])
    theirs = rates(peer, [{"format": "hdf5"}, {"format": "lance"}], 16) if peer else [[None] * 2] * len(JOBS)
    print_table(
        ["Env", "px", "Ours", "Ours, one worker", "Peer, HDF5", "Peer, Lance", "Ours over its better"],
        [[*job[:2], *a, *b, peer and a[0] / max(b)] for job, a, b in zip(JOBS, ours, theirs, strict=True)],
    )


def rows_a_second(env: str, episodes: int, workers: int) -> tuple[float, float]:
    """With the seconds that it took, from making the env to the finished file."""
    with tempfile.TemporaryDirectory() as folder:
        with timed() as spent:
            path = swm.collect(env, Path(folder, "a.h5"), episodes, image_shape=SIDES[env], workers=workers)
        return swm.data.inspect_dataset(path)["rows"] / spent["wall"], spent["wall"]


def second_core(env: str, seconds: float) -> list:
    """For a job that takes one worker about that long."""
    episodes = 8
    rows_a_second(env, episodes, workers=1)  # imports and compiles
    _, fixed = rows_a_second(env, episodes, workers=1)
    taken = fixed
    while taken < fixed + 0.5:
        episodes *= 3
        _, taken = rows_a_second(env, episodes, workers=1)
    episodes = round((episodes - 8) * seconds / (taken - fixed))
    one, taken = rows_a_second(env, episodes, workers=1)
    two, _ = rows_a_second(env, episodes, workers=2)
    return [env, SIDES[env], taken, one, two, two / one]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--cores", nargs="*", choices=SIDES, help="compare one worker with two, on these or all")
    arguments.add_argument("--seconds", type=float, default=20, help="with --cores, how long one worker should take")
    given = arguments.parse_args()
    if given.cores is None:
        beside_peer(given.peer)
    else:
        header = ["Env", "px", "Seconds, one worker", "Rows a second, one worker", "Two workers", "Gain"]
        print_table(header, (second_core(env, given.seconds) for env in given.cores or SIDES))

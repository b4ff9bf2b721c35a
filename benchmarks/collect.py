"""Rows collected per CPU-second beside the peer, and the gain from a second core."""

import tempfile
from statistics import median

from common import parser, print_table, run_jobs

JOBS = [("swm/PushT-v1", 64, 1000), ("swm/PushT-v1", 224, 400), ("swm/TwoRoom-v1", 64, 4000)]


def rates(python: str | None, clock: str, variants: list[dict], episodes: int | None = None) -> list[list[float]]:
    """Rows per second of `clock`, for each job and variant."""
    jobs = [
        {"job": "collect", "name": f"{i}-{j}.{variant.get('format', 'h5').replace('hdf5', 'h5')}"}
        | {"env": env, "side": side, "episodes": episodes or own, **variant}
        for i, (env, side, own) in enumerate(JOBS)
        for j, variant in enumerate(variants)
    ]
    with tempfile.TemporaryDirectory() as folder:
        found = [run["rows"] / run[clock] for run in run_jobs(python, folder, *jobs)]
    return [found[i : i + len(variants)] for i in range(0, len(found), len(variants))]


def beside_peer(peer: str | None) -> None:
    ours = rates(None, "cpu", [{}, {"workers": 1}])
    theirs = rates(peer, "cpu", [{"format": "hdf5"}, {"format": "lance"}], 16) if peer else [[None] * 2] * len(JOBS)
    print_table(
        ["Env", "px", "Ours", "Ours, one worker", "Peer, HDF5", "Peer, Lance", "Ours over its better"],
        [[*job[:2], *a, *b, peer and a[0] / max(b)] for job, a, b in zip(JOBS, ours, theirs, strict=True)],
    )


def second_core(repeats: int) -> None:
    rows = []
    for job, found in zip(JOBS, rates(None, "wall", [{"workers": 1}, {"workers": 2}] * repeats), strict=True):
        one, two = median(found[::2]), median(found[1::2])
        rows.append([*job[:2], one, two, two / one])
    print_table(["Env", "px", "Rows a second, one worker", "Two workers", "Gain"], rows)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--cores", action="store_true", help="compare one worker with two instead")
    arguments.add_argument("--repeats", type=int, default=3, help="with --cores, the runs to take a median of")
    given = arguments.parse_args()
    second_core(given.repeats) if given.cores else beside_peer(given.peer)

"""Reset and step of each env family beside the peer's, with one env and with 256.

Ours draws all its factors. The peer draws none, since some of its envs fail when asked to.
"""

import tempfile

from common import parser, print_table, run_jobs

# How many envs the peer runs at once. Each MuJoCo env takes it 85 to 360 MB, so 256 would need 22 to 90 GB.
FAMILIES = {
    **dict.fromkeys(("swm/PushT-v1", "swm/TwoRoom-v1", "swm/CartPoleControl-v1"), 256),
    "swm/Reacher-v1": 0,
    **dict.fromkeys(("Hopper-v5", "swm/CheetahDMControl-v0", "swm/FetchReach-v3", "swm/OGBCube-v0"), 8),
}


def measure(peer: str | None, name: str, side: int, count: int) -> list:
    """`count` envs of ours. The ratio is that of the CPU time to step one env."""
    job, theirs = {"job": "step", "name": "-", "env": name, "side": side}, min(count, FAMILIES.get(name, 8))
    with tempfile.TemporaryDirectory() as folder:
        (ours,) = run_jobs(None, folder, job | {"count": count})
        row = [name, side, ours["reset"], ours["wall"], ours["peak"]]
        if not (peer and theirs):
            return row + [None] * 5
        (found,) = run_jobs(peer, folder, job | {"count": theirs, "varied": False})
    return [*row, theirs, found["reset"], found["wall"], found["peak"], found["cpu"] / theirs / (ours["cpu"] / count)]


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--envs", nargs="+", default=list(FAMILIES))
    given = flags.parse_args()
    header = ["px", "Reset, ms", "Step", "Peak MB", "Peer's envs", "Its reset", "Its step", "Its peak", "Ratio"]
    for title, count in {"One env": 1, "256 envs": 256}.items():
        print_table(
            [title, *header], (measure(given.peer, name, side, count) for name in given.envs for side in (64, 224))
        )

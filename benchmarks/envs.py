"""Reset and step of each env family, with one env and with 256, and the peer's with one.

Ours draws all its factors. The peer draws none, since some of its envs fail when asked to.
"""

import tempfile

from common import parser, print_table, run_jobs

FAMILIES = [
    *("swm/PushT-v1", "swm/TwoRoom-v1", "swm/CartPoleControl-v1", "swm/Reacher-v1", "Hopper-v5"),
    *("swm/CheetahDMControl-v0", "swm/FetchReach-v3", "swm/OGBCube-v0"),
]


def measure(peer: str | None, name: str, side: int) -> list:
    jobs = [{"job": "step", "name": "-", "env": name, "side": side, "count": count} for count in (1, 256)]
    with tempfile.TemporaryDirectory() as folder:
        one, many = run_jobs(None, folder, *jobs)
        theirs = run_jobs(peer, folder, jobs[0] | {"varied": False})[0] if peer and name != "swm/Reacher-v1" else {}
    beside = [theirs["reset"], theirs["wall"], theirs["cpu"] / one["cpu"]] if theirs else [None] * 3
    return [name, side, one["reset"], one["wall"], *beside, many["reset"], many["wall"], many["peak"]]


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--envs", nargs="+", default=FAMILIES)
    given = flags.parse_args()
    header = ["Env", "px", "Reset, ms", "Step", "Peer's reset", "Peer's step", "Its step's CPU time over ours"]
    rows = (measure(given.peer, name, side) for name in given.envs for side in (64, 224))
    print_table([*header, "Reset, 256 envs", "Step, 256 envs", "Peak MB"], rows)

"""Clips loaded per CPU-second and bytes a row, on PushT, beside the peer's two formats."""

import tempfile

from common import parser, print_table, run_jobs

SIZES = {64: (1000, 600), 224: (400, 90)}
"""Side to our episodes and batches. Every file is small enough to be read from the page cache."""


def measure(python: str | None, cases: list[tuple[int, str, dict, dict]]) -> list[list]:
    """A case is (side, title, arguments of collect, arguments of load)."""
    jobs = []
    for side, _, making, reading in cases:
        name = f"{side}.{'lance' if making.get('format') == 'lance' else 'h5'}"
        jobs.append({"job": "collect", "name": name, "env": "swm/PushT-v1", "side": side, **making})
        jobs.append({"job": "load", "name": name, **reading})
    with tempfile.TemporaryDirectory() as folder:
        found = run_jobs(python, folder, *jobs)
    return [
        [*case[:2], made["bytes"] / made["rows"], read["clips"] / read["cpu"]]
        for case, made, read in zip(cases, found[::2], found[1::2], strict=True)
    ]


def beside_peer(peer: str | None) -> None:
    ours, theirs = [], []
    for side, (episodes, batches) in SIZES.items():
        for title, plain in [("Ours, `ds.loader`", False), ("Ours, plain `DataLoader`", True)]:
            ours.append((side, title, {"episodes": episodes}, {"batches": batches, "plain": plain}))
        reading = {"batches": batches // 3, "plain": True, "keys_to_cache": ["action"]}  # its fastest setting
        for title, kind in [("Peer, HDF5", "hdf5"), ("Peer, Lance (JPEG)", "lance")]:
            theirs.append((side, title, {"episodes": 16, "format": kind}, reading))
    rivals = measure(peer, theirs) if peer else []
    rows = sorted(measure(None, ours) + rivals, key=lambda row: row[0])
    for row in rows:
        row.append(peer and row[3] / max(rival[3] for rival in rivals if rival[0] == row[0]))
    print_table(["px", "Store", "Bytes a row", "Clips per CPU-second", "Over the peer's better"], rows)


def at_scale() -> None:
    """TwoRoom, which fills five million rows soonest."""
    rows = []
    for episodes in (5600, 56_000):
        making = {
            "job": "collect",
            "name": "data.h5",
            "env": "swm/TwoRoom-v1",
            "side": 64,
            "episodes": episodes,
        }
        with tempfile.TemporaryDirectory() as folder:
            (made,) = run_jobs(None, folder, making)
            (read,) = run_jobs(None, folder, {"job": "load", "name": "data.h5", "batches": 2000})
        rate = read["clips"] / read["cpu"]
        rows.append([float(made["rows"]), made["peak"], read["open"], read["first"], read["peak"], rate])
    header = ["Rows", "Peak MB, collecting", "Open, s", "First batch, s", "Peak MB, loading"]
    print_table([*header, "Clips per CPU-second"], rows)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--scale", action="store_true", help="compare 0.5 with 5 million rows instead")
    given = arguments.parse_args()
    at_scale() if given.scale else beside_peer(given.peer)

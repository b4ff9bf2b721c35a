"""Every model's training step through `swm.train`, on the GPU if there is one, and its wait for data."""

import csv
import tempfile
import warnings
from pathlib import Path
from typing import Any

from common import CONFIGS, parser, peak_megabytes, print_table

import stable_worldmodel as swm
from stable_worldmodel._internal.files import read_yaml

SECONDS = 2


def stages(data: Path, **settings: Any) -> dict[str, list[Any]]:
    """Per stage: its batch size, milliseconds a step, and the percentage of them spent waiting for data.

    A first short run loads the kernels, and shows how many steps fill a few seconds.
    """
    out, steps = data.with_name("model"), 8
    for _ in range(2):
        model = swm.train(data, out, **settings | {"steps": steps, "heads": [], "overwrite": True, "progress": False})
        with (out / "metrics.csv").open() as file:
            logged = {(line["stage"], line["name"]): float(line["value"]) for line in csv.DictReader(file)}
        plan = model.record["training"]["stages"]
        steps = max(round(steps * SECONDS * len(plan) / sum(logged[name, "seconds"] for name in plan)), 3 * steps)
    return {
        name: [
            stage["batch_size"],
            1000 * logged[name, "seconds"] / stage["steps"],
            100 * logged[name, "seconds_waiting"] / logged[name, "seconds"],
        ]
        for name, stage in plan.items()
    }


def default_sizes(folder: Path, names: list[str]) -> None:
    rows, data = [], swm.collect("swm/PushT-v1", folder / "data.h5", 200, "*.color", progress=False)
    for name in names:
        (first, usual), *later = stages(data, model=name).items()
        rows.append(
            [name, first, *usual, *stages(data, batch_size=10 * usual[0], model=name)[first][1:], peak_megabytes()]
        )
        rows += [[name, stage, *found, None, None, None] for stage, found in later]
    header = ["Model", "Stage", "Batch", "Step, ms", "Waiting %", "Ten times the batch", "Waiting %", "Peak MB so far"]
    print_table(header, rows)


def paper_sizes(folder: Path, names: list[str]) -> None:
    rows = []
    for name in names:
        settings = read_yaml(CONFIGS / "models" / f"{name}-paper.yaml")
        side = 224 if name in ("lewm", "pldm", "dinowm") else 64
        data = swm.collect("swm/PushT-v1", folder / f"{side}.h5", 100, "*.color", image_shape=side, progress=False)
        ((size, step, waiting),) = stages(data, **settings).values()
        rows.append([name, side, size, step, 1000 * size / step, waiting])
    print_table(["Paper-size model", "px", "Batch", "Step, ms", "Clips a second", "Waiting %"], rows)


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--paper", action="store_true", help="the paper-size configs instead, which want a GPU")
    flags.add_argument("--models", nargs="+", default=list(swm.models.MODELS))
    given = flags.parse_args()
    warnings.filterwarnings("ignore", ".*collapsed")
    with tempfile.TemporaryDirectory() as temporary:
        if given.paper:
            paper_sizes(Path(temporary), [name for name in given.models if name != "parts"])
        else:
            default_sizes(Path(temporary), given.models)

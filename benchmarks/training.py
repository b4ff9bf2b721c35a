"""Training's speed: each model's step and wait for data, or whole runs beside another version or a busy process."""

import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from common import CONFIGS, parser, peak_megabytes, print_table

import stable_worldmodel as swm
from stable_worldmodel._internal.files import read_yaml

SECONDS = 2
THIS_VERSION = Path(swm.__file__).parents[1]

RUNS = {
    "TwoRoom, default model": ("rooms.h5", {"steps": 200}),
    "TwoRoom, LeWM": ("rooms.h5", {"model": "lewm", "steps": 60}),
    "TwoRoom states, ensemble": ("rooms.h5", {"model": "ensemble", "observations": ["state"], "steps": 300}),
}

COLLECT = """
import sys, stable_worldmodel as swm
swm.collect("swm/TwoRoom-v1", "rooms.h5", 300, "*.color", progress=False)
"""

TIMED_RUNS = """
import json, sys, time, warnings, stable_worldmodel as swm
warnings.simplefilter("ignore")
swm.train("rooms.h5", "model", steps=8, overwrite=True, progress=False)  # loads the libraries and the kernels
seconds = {}
for name, (data, settings) in json.loads(sys.argv[1]).items():
    wall, cpu = time.perf_counter(), time.process_time()
    swm.train(data, "model", **settings, overwrite=True, progress=False)
    seconds[name] = [time.perf_counter() - wall, time.process_time() - cpu]
print(json.dumps(seconds))
"""


def stages(data: Path, **settings: Any) -> dict[str, list[Any]]:
    """Per stage: its batch size, milliseconds a step, and the percentage of them spent waiting for data.

    A first short run loads the kernels, and shows how many steps fill a few seconds.
    """
    out, steps = data.with_name("model"), 8
    for _ in range(2):
        model = swm.train(data, out, **settings | {"steps": steps, "heads": [], "overwrite": True, "progress": False})
        with (out / "metrics.csv").open() as file:
            logged = {(line["stage"], line["name"]): float(line["value"]) for line in csv.DictReader(file)}
        plan = model.card.training.stages
        steps = max(round(steps * SECONDS * len(plan) / sum(logged[name, "seconds"] for name in plan)), 3 * steps)
    return {
        name: [
            stage.batch_size,
            1000 * logged[name, "seconds"] / stage.steps,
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


def waiting_in(folder: Path, env: str) -> None:
    """How much of each stage the default model waits for restyled frames."""
    data = swm.collect(env, folder / "data.h5", 40, "*.color", progress=False)
    found = stages(data)
    print_table([env, "Batch", "Step, ms", "Waiting %"], [[name, *figures] for name, figures in found.items()])


def run_under(version: Path, folder: Path, *script: str) -> str:
    """Runs a script with the package that lies in the folder `version`."""
    folder.mkdir(exist_ok=True)
    variables = os.environ | {"PYTHONPATH": str(version.resolve())}
    return subprocess.check_output([sys.executable, "-c", *script], cwd=folder, env=variables, text=True)


def timed_runs(version: Path, folder: Path) -> dict[str, list[float]]:
    """Wall and CPU seconds of each of RUNS, on a dataset that the same version has collected."""
    if not (folder / "rooms.h5").exists():
        run_under(version, folder, COLLECT)
    return json.loads(run_under(version, folder, TIMED_RUNS, json.dumps(RUNS)))


def print_ratios(names: list[str], first: list[dict], second: list[dict]) -> None:
    rows = []
    for run in RUNS:
        row: list[Any] = [run]
        for clock in (0, 1):
            medians = [statistics.median(times[run][clock] for times in side) for side in (first, second)]
            row += [*medians, medians[1] / medians[0]]
        rows.append(row)
    header = [title for unit in ("s", "CPU s") for title in (f"{names[0]}, {unit}", f"{names[1]}, {unit}", "Ratio")]
    print_table(["Run", *header], rows)


def against(folder: Path, other: Path, repeats: int) -> None:
    theirs = []
    ours = []
    for _ in range(repeats):
        theirs.append(timed_runs(other, folder / "theirs"))
        ours.append(timed_runs(THIS_VERSION, folder / "ours"))
    print_ratios(["Other version", "This one"], theirs, ours)


def beside_a_neighbour(folder: Path, repeats: int) -> None:
    alone = [timed_runs(THIS_VERSION, folder) for _ in range(repeats)]
    with ExitStack() as cleanup:
        neighbour = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        cleanup.callback(neighbour.kill)
        crowded = [timed_runs(THIS_VERSION, folder) for _ in range(repeats)]
    print_ratios(["Alone", "Beside one busy process"], alone, crowded)


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--paper", action="store_true", help="the paper-size configs instead, which want a GPU")
    flags.add_argument("--models", nargs="+", default=list(swm.models.MODELS))
    flags.add_argument("--against", type=Path, help="whole runs beside the version whose checkout this is")
    flags.add_argument("--neighbour", action="store_true", help="whole runs, alone and beside one busy process")
    flags.add_argument("--repeats", type=int, default=1, help="of those whole runs; their median counts")
    flags.add_argument("--waiting", metavar="ENV", help="the default model's wait for restyled frames of this env")
    given = flags.parse_args()
    warnings.filterwarnings("ignore", ".*collapsed")
    with tempfile.TemporaryDirectory() as temporary:
        if given.against:
            against(Path(temporary), given.against, given.repeats)
        elif given.neighbour:
            beside_a_neighbour(Path(temporary), given.repeats)
        elif given.waiting:
            waiting_in(Path(temporary), given.waiting)
        elif given.paper:
            paper_sizes(Path(temporary), [name for name in given.models if name not in ("keypoints", "parts")])
        else:
            default_sizes(Path(temporary), given.models)

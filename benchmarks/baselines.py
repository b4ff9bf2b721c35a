"""Every model on TwoRoom at an equal CPU budget, with and without restyling, nominal and held out.

Each model's step count is set from a short trial, so that its training takes the budget on one thread.
"""

import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from common import parser, print_table, timed

import stable_worldmodel as swm
from stable_worldmodel.evaluation.report.tables import cell
from stable_worldmodel.models import MODELS

SUITE = {"scenarios": [{"name": "held out", "variation_held_out": "*color"}], "lenient": True}
PLAN = {"num_samples": 32, "n_steps": 3, "topk": 4}


def train_for(seconds: float, **settings: Any) -> tuple[Any, int, float]:
    """Two short trials give the cost of a step and what does not depend on the steps."""
    spent = {}
    for steps in (10, 40):
        with timed() as clock:
            swm.train(steps=steps, **settings)
        spent[steps] = clock["cpu"]
    per_step = max(spent[40] - spent[10], 0.03) / 30
    for _ in range(3):
        steps = max(round(40 + (seconds - spent[40]) / per_step), 10)
        with timed() as clock:
            model = swm.train(steps=steps, **settings)
        if abs(clock["cpu"] / seconds - 1) < 0.2 or steps <= 40:
            break
        per_step = (clock["cpu"] - spent[40]) / (steps - 40)
    return model, steps, clock["cpu"]


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--seconds", type=float, default=30, help="CPU seconds of training per model")
    flags.add_argument("--models", nargs="+", default=list(MODELS))
    given = flags.parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", ".*collapsed")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        data = swm.collect("swm/TwoRoom-v1", Path(folder) / "data.h5", 1000, "*color", progress=False)
        common: dict[str, Any] = {
            "data": data,
            "out": Path(folder) / "model",
            "overwrite": True,
            "progress": False,
        }
        swm.train(**common, steps=4, heads=[])  # imports and compiled code are nobody's cost
        for name in given.models:
            own = {"observations": ["state"]} if name == "ensemble" else {}
            for restyle in (True,) if own else (True, False):
                model, steps, cpu = train_for(given.seconds, model=name, restyle=restyle, heads=[], **common, **own)
                results, _ = swm.OODEvaluator(model, SUITE, plan=PLAN, progress=False).measure()
                nominal, *rest = results.scenarios
                scores = [cell(one.metrics["success"], True) for one in (nominal, *rest)] + ["n/a"]
                error = cell(nominal.metrics.get("prediction_error"), interval=False)
                rows.append([name, "n/a" if own else "on" if restyle else "off", steps, cpu, *scores[:2], error])
                print(time.strftime("%X"), *rows[-1], flush=True)
    print_table(["Model", "Restyling", "Steps", "CPU s", "Nominal %", "Held-out colours %", "Prediction error"], rows)
    print("Random:", cell(nominal.floors["random"]["success"], True))
    print("Nothing moves:", cell(nominal.floors.get("nothing_moves", {}).get("prediction_error")))


if __name__ == "__main__":
    main()

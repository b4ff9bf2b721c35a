"""One trial of a W&B sweep: the arguments are those of `swm train`, less `--out`."""

import sys

import wandb

import stable_worldmodel as swm
from stable_worldmodel.cli.arguments import parse

if __name__ == "__main__":
    with wandb.init() as run:
        model = swm.train(**parse("sweep.py", swm.train, [*sys.argv[1:], "--out", f"runs/sweep/{run.id}"]))
        # Seed 0 is the test set; settings are chosen on other episodes.
        nominal = swm.OODEvaluator(model, {"seed": 1000}).run()["scenarios"][0]
        run.log({"validation_success": nominal["metrics"]["success"]["mean"]})

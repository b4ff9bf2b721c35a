"""One trial of a W&B sweep: the arguments are those of `swm train`, less `--out`."""

import sys

import wandb

import stable_worldmodel as swm
from stable_worldmodel.cli.arguments import parse

VALIDATION = {"seed": 1000}
"""The suite on which settings are chosen. Seed 0 is the test set."""


def main() -> None:
    settings = parse("sweep.py", swm.train, [*sys.argv[1:], "--out", "runs/sweep"])
    with wandb.init(project=settings.get("wandb") or "stable_worldmodel") as run:
        # Training logs its curves to an open run of the project that it is given.
        model = swm.train(**settings | {"out": f"runs/sweep/{run.id}", "wandb": run.project})
        nominal = swm.OODEvaluator(model, VALIDATION).run()["scenarios"][0]
        run.log({"validation_success": nominal["metrics"]["success"]["mean"]})


if __name__ == "__main__":
    main()

"""What PushT's planner reaches on the true simulator, and how far the test pairs move the block."""

from pathlib import Path

import numpy as np
from common import parser, print_table

import stable_worldmodel as swm
from stable_worldmodel.evaluation import Suite, TestSet
from stable_worldmodel.evaluation.report.tables import cell


def main() -> None:
    parser(__doc__).parse_args()
    pairs = TestSet.draw(Suite("swm/PushT-v1", episodes=200))
    change = pairs.scenes["goal_state"][0] - pairs.scenes["state"][0]
    moves = {
        "px": np.linalg.norm(change[:, 2:4], axis=1),
        "degrees": np.abs((np.degrees(change[:, 4]) + 180) % 360 - 180),
    }
    print_table(
        ["Block moves", "10%", "Median", "90%"],
        [[unit, *np.percentile(values, [10, 50, 90])] for unit, values in moves.items()],
    )

    learned = swm.load_model(Path(__file__).parents[1] / "models" / "pusht")
    proposing = swm.OODEvaluator(learned, pairs).measure()[0].nominal
    sampling = swm.OODEvaluator(learned, pairs, plan={"propose": False}, ceiling=True).measure()[0].nominal
    rows = [
        ["learned model", cell(proposing.metrics["success"], percent=True)],
        ["learned model, no proposals", cell(sampling.metrics["success"], percent=True)],
        ["true simulator, no proposals", cell(sampling.ceiling["success"], percent=True)],
    ]
    print_table(["The same CEM on the", "Success %"], rows)


if __name__ == "__main__":
    main()

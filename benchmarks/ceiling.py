"""What PushT's planner reaches on the true simulator, and how far the test pairs move the block."""

from pathlib import Path

import numpy as np
from common import parser, print_table

import stable_worldmodel as swm
from stable_worldmodel.evaluation import Suite, TestSet
from stable_worldmodel.evaluation.measures import control
from stable_worldmodel.evaluation.statistics import proportion
from stable_worldmodel.evaluation.tables import cell
from stable_worldmodel.planning import SimulatorModel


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
    cases = {
        "learned model": (learned, True),
        "learned model, no proposals": (learned, False),
        "true simulator, no proposals": (SimulatorModel("swm/PushT-v1"), False),
    }
    rows = []
    for name, (model, propose) in cases.items():
        policy = swm.WorldModelPolicy(model, propose=propose, **learned.record["plan"])
        world = swm.World("swm/PushT-v1", image_shape=(64, 64) if model is learned else None)
        played = pairs.run(world, 0, policy, 50, np.arange(200), stride=5)
        rows.append([name, cell(proportion(control(played)["success"]), True)])
    print_table(["The same CEM on the", "Success %"], rows)


if __name__ == "__main__":
    main()

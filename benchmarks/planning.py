"""One plan of every solver, on the GPU if there is one."""

import tempfile
import warnings
from pathlib import Path

from common import REFERENCE, milliseconds, parser, peak_megabytes, print_table

import stable_worldmodel as swm


def plan(model: swm.models.WorldModel, solver: type, count: int) -> float:
    world = swm.World(model.card.world.env_name, count)
    policy = swm.WorldModelPolicy(model, solver(num_samples=64, n_steps=4))
    world.set_policy(policy)
    info = world.reset(seed=0)[1]
    return milliseconds(lambda: (policy.reset(info["seed"]), policy.get_action(info)))["wall"]


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--envs", type=int, nargs="+", default=[1, 10, 100])
    counts = flags.parse_args().envs
    warnings.filterwarnings("ignore", ".*collapsed")
    with tempfile.TemporaryDirectory() as folder:
        poles = swm.collect("CartPole-v1", Path(folder) / "data.h5", 20, progress=False)
        discrete = swm.train(poles, Path(folder) / "model", steps=5, progress=False)
    pusher = swm.load_model(REFERENCE / "pusht", "auto")
    rows = []
    for name, solver in swm.planning.SOLVERS.items():
        model = discrete if solver.discrete else pusher
        rows.append([name, *(plan(model, solver, count) for count in counts), peak_megabytes()])
    print_table(["Solver, 64 samples, 4 rounds", *(f"Envs: {count}, ms" for count in counts), "Peak MB so far"], rows)

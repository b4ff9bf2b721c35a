"""The cost of an evaluation, phase by phase, beside another checkout on the same test sets.

    python benchmarks/evaluation.py --against ../stable_worldmodel-0.2.0 --episodes 10

Both sides run the other checkout's models on its standard suites, with replayed goals, so they do the same work.
Two more rows give this version's own model: on those suites, and on its own, which have more scenarios.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import print_table, timed

HERE = Path(__file__).parents[1]
ENVS = {"tworoom": "swm/TwoRoom-v1", "pusht": "swm/PushT-v1"}


def job(model: str, suite: str, episodes: str, out: str, precision: str) -> None:
    """In a fresh process, under whichever version is on the path. A `suite` of `-` is the standard one."""
    import torch

    import stable_worldmodel as swm

    if precision == "float32":
        torch.cpu._is_avx512_bf16_supported = lambda: False

    warm_up = {"episodes": 2, "budget": 5, "scenarios": [{"name": "noise", "sweep": {"gauss.sigma": [9]}}]}
    swm.OODEvaluator(model, warm_up, progress=False).run(Path(out) / "warm-up")
    arguments = {"episodes": int(episodes)} if suite == "-" else {"suite": suite}
    with timed() as setting_up:
        evaluator = swm.OODEvaluator(model, **arguments, progress=False)
    with timed() as running:
        results = evaluator.run(out)
    print(
        json.dumps([len(results["scenarios"]), setting_up["cpu"], running["cpu"], running["wall"] + setting_up["wall"]])
    )


def under(checkout: Path, folder: str, *words: object) -> str:
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", type=Path, required=True, help="a checkout of another version")
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--envs", nargs="+", choices=ENVS, default=list(ENVS))
    parser.add_argument("--precision", choices=["auto", "float32"], default="auto", help="float32 does without bf16")
    given = parser.parse_args()
    other = given.against.resolve()

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in given.envs:
            frozen = f"{name}.npz"
            drawing = ["testset", ENVS[name], "--out", frozen, "--episodes", given.episodes]
            under(other, folder, "-m", "stable_worldmodel", *drawing)
            cases = {
                "other": (other, other, frozen),
                "this": (HERE, other, frozen),
                "this, own model": (HERE, HERE, frozen),
                "this, own model and suite": (HERE, HERE, "-"),
            }
            for number, (label, (checkout, owner, suite)) in enumerate(cases.items()):
                words = ["job", owner / "models" / name, suite, given.episodes, f"{name}-{number}", given.precision]
                figures = json.loads(under(checkout, folder, Path(__file__).resolve(), *words).splitlines()[-1])
                rows.append([ENVS[name], label, *figures])
    print_table(["Env", "Version", "Scenarios", "Set-up, CPU s", "Run and report, CPU s", "Wall s in all"], rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["job"]:
        job(*sys.argv[2:])
    else:
        main()

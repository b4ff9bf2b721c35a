"""Paper-size models beside the peer's: a training step of each that both have, and a LeWM plan of each solver.

It runs on the GPU if there is one. Weights are random, which does not change the cost.
"""

import json
import re
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from common import CONFIGS, milliseconds, parser, print_table, timed

import stable_worldmodel as swm

PRODUCTS = re.compile("mm$|convolution|attention")
"""The operators that any implementation of these networks must run."""
HAS_BF16 = torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported()
DEVICE, CLOCK = ("cuda", "wall") if torch.cuda.is_available() else ("cpu", "cpu")
CLIPS = (
    {"lewm": 128, "pldm": 128, "dinowm": 32, "tdmpc2": 256}
    if DEVICE == "cuda"
    else {"lewm": 8, "pldm": 8, "dinowm": 2, "tdmpc2": 256}
)
_SAMPLING = {"num_samples": 300, "n_steps": 30, "topk": 30}
SOLVERS: dict[str, dict[str, int]] = {
    **dict.fromkeys(("cem", "icem", "mppi", "categorical_cem"), _SAMPLING),
    "predictive_sampling": {"num_samples": 300},
    "gradient": {"num_samples": 16, "n_steps": 30},
    "lagrangian": {"num_samples": 16, "n_steps": 6, "n_outer_steps": 5},
}


def _model(name: str, side: int, discrete: bool = False) -> Any:
    from stable_worldmodel._internal.files import read_yaml  # the peer's interpreter imports this file too

    images = {"pixels": (side, side, 3)}
    spec = swm.models.Spec.reading(
        images, action_size=2, discrete=discrete, frameskip=5, has_reward=True, has_goal=True
    )
    sizes = read_yaml(CONFIGS / "models" / f"{name}-paper.yaml")["model_args"]
    return swm.models.model_class(name)(spec, **sizes).to(DEVICE)


def learner(name: str) -> tuple[Any, Callable[[], torch.Tensor]]:
    """The model, and its loss on one batch."""
    side = 64 if name == "tdmpc2" else 224
    clips = CLIPS[name]
    model = _model(name, side)
    batch = {
        "pixels": torch.randint(256, (clips, 4, side, side, 3), dtype=torch.uint8, device=DEVICE),
        "action": torch.randn(clips, 3, 10, device=DEVICE),
        "reward": torch.randn(clips, 3, device=DEVICE),
        "terminated": torch.zeros(clips, 3, device=DEVICE),
    }

    def loss() -> torch.Tensor:
        terms = model.loss(batch)
        with torch.no_grad():
            model.after_step()
        return sum(terms.values())

    return model, loss


def planner(name: str) -> Callable[[dict[str, int]], Any]:
    """Makes one plan of 5 blocks for one env, from its frames, with the given settings of the solver."""
    import gymnasium as gym

    model = _model("lewm", side=224, discrete=swm.planning.SOLVERS[name].discrete)
    world = swm.World("swm/PushT-v1", image_shape=224)
    info = world.reset(seed=0)[1]
    if model.spec.discrete:
        world.envs.single_action_space = gym.spaces.Discrete(2)

    def plan(settings: dict[str, int]) -> Any:
        solver = swm.planning.SOLVERS[name](**settings)
        policy = swm.WorldModelPolicy(model, solver, horizon=5, receding_horizon=5, reduce="final")
        policy.set_env(world.envs)
        policy.reset(info["seed"])
        return policy.get_action(info)

    return plan


def measure(side: Any) -> dict[str, list[float]]:
    """Each plans as it does by default. Both train in bf16 where the hardware has it."""
    torch.set_num_threads(1)
    return {name: train(side, name) for name in CLIPS} | {name: solve(side, name) for name in SOLVERS}


def train(side: Any, name: str) -> list[float]:
    """Millions of trained parameters, the percentage of a step spent in `PRODUCTS`, and the step's seconds."""
    model, loss = side.learner(name)
    optimizer = torch.optim.AdamW(model.train().parameters(), fused=True)

    def step() -> None:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=HAS_BF16):
            value = loss()
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        value.item()  # waits for the GPU

    step()
    seconds = milliseconds(step, 4)[CLOCK] / 1000
    return [sum(weights.numel() for weights in optimizer.state) / 1e6, 100 * share_of_products(step), seconds]


def share_of_products(step: Callable[[], None]) -> float:
    with torch.profiler.profile() as profile:
        step()
    operators = [each for each in profile.key_averages() if each.key.startswith("aten::")]
    clock = "self_device_time_total" if DEVICE == "cuda" else "self_cpu_time_total"
    spent = {each.key: getattr(each, clock) for each in operators}
    return sum(time for name, time in spent.items() if PRODUCTS.search(name)) / sum(spent.values())


def solve(side: Any, name: str) -> list[float]:
    plan, settings = side.planner(name), SOLVERS[name]
    plan(settings | {key: 1 for key in settings if key.endswith("steps")})
    with timed() as spent:
        plan(settings)
    return [spent[CLOCK]]


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--side", choices=["paper", "paper_peer"], help="measure that module's models in this process")
    given = flags.parse_args()
    if given.side:
        return print(json.dumps(measure(import_module(given.side))))
    found = []
    interpreters = {"paper": sys.executable} | ({"paper_peer": given.peer} if given.peer else {})
    for side, python in interpreters.items():
        done = subprocess.run([python, __file__, "--side", side], stdout=subprocess.PIPE, text=True, check=True)
        found.append(json.loads(done.stdout.splitlines()[-1]))

    def beside(name: str) -> list[float]:
        ours, theirs = found[0][name], found[-1][name]
        return [*ours, *theirs, theirs[-1] / ours[-1]] if given.peer else ours

    header = ["Training step", "Clips", "Million parameters", "Products %", "Seconds"]
    header += ["Peer's parameters", "Its products %", "Its seconds", "Ratio"] if given.peer else []
    print_table(header, [[name, clips, *beside(name)] for name, clips in CLIPS.items()])
    header = ["Plan", "Samples", "Seconds"] + (["Peer's", "Ratio"] if given.peer else [])
    print_table(header, [[name, given["num_samples"], *beside(name)] for name, given in SOLVERS.items()])


if __name__ == "__main__":
    main()

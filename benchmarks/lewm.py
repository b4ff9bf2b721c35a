"""Paper-size LeWM beside the peer's: one CEM plan with the peer's settings, and a training step.

It runs on the GPU if there is one. Weights are random, which does not change the cost.
The peer's interpreter also needs `transformers`.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import torch
from common import CONFIGS, parser, print_table, timed

import stable_worldmodel as swm

CEM = {"num_samples": 300, "n_steps": 30, "topk": 30}
DEVICE, CLIPS, CLOCK = ("cuda", 128, "wall") if torch.cuda.is_available() else ("cpu", 8, "cpu")


def ours() -> tuple[torch.nn.Module, Callable[[int], Any], Callable[[], torch.Tensor]]:
    from stable_worldmodel.files import read_yaml

    sizes = read_yaml(CONFIGS / "models" / "lewm-paper.yaml")["model_args"]
    spec = swm.models.Spec("pixels", (224, 224, 3), action_size=2, frameskip=5, has_goal=True)
    model = swm.models.model_class("lewm")(spec, **sizes).to(DEVICE)
    world = swm.World("swm/PushT-v1", image_shape=(224, 224))

    def plan(rounds: int) -> None:
        solver, objective = (
            swm.planning.CEMSolver(**CEM | {"n_steps": rounds}),
            swm.planning.GoalObjective(reduce="final"),
        )
        world.set_policy(swm.WorldModelPolicy(model, solver, swm.PlanConfig(5, 5), objective))
        world.policy.get_action(world.reset(seed=0)[1])

    batch = {
        "pixels": torch.randint(256, (CLIPS, 4, 224, 224, 3), dtype=torch.uint8, device=DEVICE),
        "action": torch.randn(CLIPS, 3, 10, device=DEVICE),
    }
    return model, plan, lambda: sum(model.loss(batch).values())


def peer() -> tuple[torch.nn.Module, Callable[[int], Any], Callable[[], torch.Tensor]]:
    from stable_worldmodel.solver import CEMSolver
    from stable_worldmodel.wm.lewm import LeWM, module
    from stable_worldmodel.wm.loss import SIGReg
    from transformers import ViTConfig, ViTModel

    tiny = ViTConfig(hidden_size=192, num_hidden_layers=12, num_attention_heads=3, intermediate_size=768, patch_size=14)
    predictor = module.Predictor(
        num_frames=3, depth=6, heads=16, mlp_dim=2048, input_dim=192, hidden_dim=192, dropout=0.1
    )
    projectors = [module.MLP(192, 2048, 192, torch.nn.BatchNorm1d) for _ in range(2)]
    model, sigreg = (
        LeWM(ViTModel(tiny, add_pooling_layer=False), predictor, module.Embedder(10, 10, 192), *projectors).to(DEVICE),
        SIGReg().to(DEVICE),
    )

    def plan(rounds: int) -> None:
        solver = CEMSolver(model.eval(), device=DEVICE, **CEM | {"n_steps": rounds})
        solver.configure(
            action_space=gym.spaces.Box(-1, 1, (1, 2)), n_envs=1, config=swm.PlanConfig(5, 5, action_block=5)
        )
        frames = torch.randn(2, 1, 1, 3, 224, 224)
        solver.solve({"pixels": frames[0], "goal": frames[1], "action": torch.zeros(1, 1, 10)})

    batch = {
        "pixels": torch.randn(CLIPS, 4, 3, 224, 224, device=DEVICE),
        "action": torch.randn(CLIPS, 4, 10, device=DEVICE),
    }

    def loss() -> torch.Tensor:
        found = model.encode(dict(batch))
        latents, actions = found["emb"], found["act_emb"]
        error = (model.predict(latents[:, :3], actions[:, :3]) - latents[:, 1:]).square().mean()
        return error + 0.09 * sigreg(latents.transpose(0, 1))

    return model, plan, loss


def measure(side: str) -> dict[str, float]:
    """Each plans as it does by default. Both train in bf16."""
    torch.set_num_threads(1)
    model, plan, loss = {"ours": ours, "peer": peer}[side]()
    plan(1)
    with timed() as planning:
        plan(CEM["n_steps"])
    optimizer = torch.optim.AdamW(model.train().parameters(), fused=True)
    for steps in (2, 3 if DEVICE == "cpu" else 20):
        with timed() as training:
            for _ in range(steps):
                with torch.autocast(DEVICE, torch.bfloat16):
                    value = loss()
                optimizer.zero_grad()
                value.backward()
                optimizer.step()
            value.item()  # waits for the GPU
    size = sum(weights.numel() for weights in model.parameters()) / 1e6
    return {
        "Parameters, millions": size,
        f"Plan, {CLOCK} s": planning[CLOCK],
        f"Training step of {CLIPS} clips, {CLOCK} s": training[CLOCK] / steps,
    }


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--side", choices=["ours", "peer"], help="measure in this process")
    given = flags.parse_args()
    if given.side:
        return print(json.dumps(measure(given.side)))
    found = []
    for python, side in ((sys.executable, "ours"), (given.peer, "peer"))[: 1 + bool(given.peer)]:
        done = subprocess.run([python, __file__, "--side", side], stdout=subprocess.PIPE, text=True, check=True)
        found.append(json.loads(done.stdout.splitlines()[-1]))
    rows = [[name, value, found[-1][name], found[-1][name] / value] for name, value in found[0].items()]
    print_table(["", "Ours", "Peer", "Peer / ours"][: 2 * len(found)], [row[: 2 * len(found)] for row in rows])


if __name__ == "__main__":
    main()

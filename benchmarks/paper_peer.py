"""The peer's side of `paper.py`, with the sizes of `configs/models/`. Its interpreter also needs `transformers`."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import torch
from paper import CLIPS, DEVICE
from stable_worldmodel.wm import LeWM, PreJEPA, loss
from stable_worldmodel.wm.lewm import module as jepa_parts
from stable_worldmodel.wm.pldm import PLDM
from stable_worldmodel.wm.prejepa import module as dino_parts
from stable_worldmodel.wm.tdmpc2 import TDMPC2, tdmpc2_forward
from transformers import ViTConfig, ViTModel

import stable_worldmodel as swm
from stable_worldmodel import solver as solvers

Learner = tuple[Any, Callable[[dict[str, torch.Tensor]], torch.Tensor]]
SOLVERS = {
    "cem": solvers.CEMSolver,
    "icem": solvers.ICEMSolver,
    "mppi": solvers.MPPISolver,
    "categorical_cem": solvers.CategoricalCEMSolver,
    "predictive_sampling": solvers.PredictiveSamplingSolver,
    "gradient": solvers.GradientSolver,
    "lagrangian": solvers.LagrangianSolver,
}


class _Settings(dict):
    __getattr__ = dict.__getitem__


def _jepa(name: str) -> Learner:
    tiny = ViTConfig(hidden_size=192, num_hidden_layers=12, num_attention_heads=3, intermediate_size=768, patch_size=14)
    predictor = jepa_parts.Predictor(
        num_frames=3, depth=6, heads=16, mlp_dim=2048, input_dim=192, hidden_dim=192, dropout=0.1
    )
    projectors = [jepa_parts.MLP(192, 2048, 192, torch.nn.BatchNorm1d) for _ in range(2)]
    kind = LeWM if name == "lewm" else PLDM
    model = kind(ViTModel(tiny, add_pooling_layer=False), predictor, jepa_parts.Embedder(10, 10, 192), *projectors)
    sigreg, spread = loss.SIGReg().to(DEVICE), loss.PLDMLoss()

    def total(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        found = model.encode(batch)
        latents, actions = found["emb"], found["act_emb"]
        error = (model.predict(latents[:, :3], actions[:, :3]) - latents[:, 1:]).square().mean()
        if name == "lewm":
            return error + 0.09 * sigreg(latents.transpose(0, 1))
        return error + sum(term for key, term in spread(latents).items() if key != "cov_t_loss")

    return model, total


def _dinowm(name: str) -> Learner:
    predictor = dino_parts.CausalPredictor(
        num_patches=196, num_frames=3, dim=394, depth=6, heads=16, mlp_dim=2048, dropout=0.1
    )
    actions = torch.nn.ModuleDict({"action": dino_parts.Embedder(in_chans=10)})
    model = PreJEPA(dino_parts.create_backbone("dinov2_small").requires_grad_(False), predictor, actions)

    def total(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        tokens = model.encode(batch)["emb"]
        return (model.predict(tokens[:, :3]) - tokens[:, 1:].detach())[..., :384].square().mean()

    return model, total


def _tdmpc2(name: str) -> Learner:
    sizes = {"encoding": {"pixels": 512}, "mlp_dim": 512, "num_q": 5, "num_bins": 101, "vmin": -10, "vmax": 10}
    rates = {"horizon": 3, "rho": 0.5, "tau": 0.01, "consistency_coef": 20, "reward_coef": 0.1, "value_coef": 0.1}
    config = _Settings(image_size=64, action_dim=10, wm=_Settings(sizes | rates))
    model = TDMPC2(config)
    module = SimpleNamespace(model=model, log_dict=lambda *unused, **more: None)
    return model, lambda batch: tdmpc2_forward(module, batch, "train", config)["loss"]


def learner(name: str) -> tuple[Any, Callable[[], torch.Tensor]]:
    model, total = {"dinowm": _dinowm, "tdmpc2": _tdmpc2}.get(name, _jepa)(name)
    side = {"dinowm": 196, "tdmpc2": 64}.get(name, 224)
    shapes = {"pixels": (3, side, side), "action": (10,), "reward": ()}
    batch = {key: torch.randn(CLIPS[name], 4, *shape, device=DEVICE) for key, shape in shapes.items()}
    return model.to(DEVICE), lambda: total(dict(batch))


def planner(name: str) -> Callable[[dict[str, int]], Any]:
    model, frames = _jepa("lewm")[0].to(DEVICE).eval().requires_grad_(False), torch.randn(2, 1, 1, 3, 224, 224)
    space = gym.spaces.Discrete(2) if name == "categorical_cem" else gym.spaces.Box(-1, 1, (1, 2))

    def plan(settings: dict[str, int]) -> Any:
        solver = SOLVERS[name](model, device=DEVICE, **settings)
        solver.configure(action_space=space, n_envs=1, config=swm.PlanConfig(5, 5, action_block=5))
        return solver.solve({"pixels": frames[0], "goal": frames[1], "action": torch.zeros(1, 1, 10)})

    return plan

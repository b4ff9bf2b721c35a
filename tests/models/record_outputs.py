"""Records what other programs make of seeded weights, for `test_folders.py` to compare with.

Run it with release 0.2.0 on the path to write `format1.json`, and with the interpreter of
galilai-group/stable-worldmodel 0.1.1 to write `galilai.json`. Each holds configs, weights' shapes and outputs.
"""

import json
import zlib
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

HERE = Path(__file__).parent


def seeded(name, shape):
    """Positive for a variance or a scale, and a whole number for a count."""
    values = torch.tensor(0.4 * np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)).float()
    if name.endswith("num_batches_tracked"):
        return values.long()
    return 1 + values.abs() if name.endswith(("running_var", ".std", "norm.weight")) else values


def seeded_weights(shapes):
    return {name: seeded(name, shape) for name, shape in shapes.items()}


def seeded_frames(side):
    return torch.tensor(np.random.RandomState(0).randint(256, size=(2, side, side, 3))).byte()


def _seed(model):
    shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
    model.load_state_dict(seeded_weights(shapes))
    return shapes


@torch.no_grad()
def outputs_of(model):
    """A latent, its prediction, the state read from that, and the reward, as one list."""
    latent = model.encode({"pixels": seeded_frames(8), "x": seeded("x", (2, 2))})
    action = seeded("action", (2, 1, 1))
    state = model.begin(latent[:, None], action[:, :0])
    following = model.predict(state, action[:, 0])
    outputs = [latent, following, model.read_state(latent)]
    if type(model).__name__ != "LeWM":
        outputs += model.outcome(state, action[:, 0], following)
    return torch.cat([output.flatten() for output in outputs]).tolist()


def record_format1():
    from stable_worldmodel import models

    folder = models.folder
    spec = models.Spec("pixels", [8, 8, 3], {"x": 2}, has_reward=True)
    cases = {
        "parts": {"width": 4, "depth": 1, "encoder_width": 2, "palette": [[9, 9, 99]], "scales": [[1, 1] + [0] * 9]},
        "stable_worldmodel.models.jepa.LeWM": {"encoder": "vit", "patch": 4, "encoder_depth": 1, "depth": 1},
        "rssm": {"recurrent": 2, "groups": 2, "classes": 2, "channels": 1, "latent_size": 2},
        "tdmpc2": {"latent_size": 8, "hidden": 4, "channels": 1},
    }
    recorded = {}
    for name, given in cases.items():
        model = folder.build(name, spec, folder.full_arguments(folder.model_class(name), given), [], 1).eval()
        recorded[name] = {"config": {"format": 1, **model.record}, "shapes": _seed(model), "outputs": outputs_of(model)}
    return recorded


@torch.no_grad()
def record_galilai():
    from transformers import ViTConfig, ViTModel

    module = import_module("stable_worldmodel.wm.lewm.module")
    recorded = {}
    for name, width in (("plain", 6), ("wider predictor", 8)):
        vit = {"hidden_size": 6, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 7}
        predictor = {"num_frames": 3, "depth": 2, "heads": 3, "dim_head": 4, "mlp_dim": 5, "dropout": 0.1}
        model = (
            import_module("stable_worldmodel.wm")
            .LeWM(
                ViTModel(ViTConfig(patch_size=4, image_size=8, **vit), add_pooling_layer=False),
                module.Predictor(input_dim=6, hidden_dim=width, output_dim=6, **predictor),
                module.Embedder(10, 10, 6),
                *(module.MLP(6, 9, 6, torch.nn.BatchNorm1d) for _ in range(2)),
            )
            .eval()
        )
        shapes = _seed(model)
        levels = seeded_frames(8) / 255
        frames = ((levels - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])).movedim(3, 1)
        start, goal = frames[:, None, None, None].expand(2, 1, 4, 1, 3, 8, 8)
        info = {"pixels": start, "goal": goal, "action": torch.zeros(1, 4, 1, 10)}
        recorded[name] = {
            "config": {"_target_": "stable_worldmodel.wm.lewm.LeWM", "encoder": vit, "predictor": predictor},
            "shapes": shapes,
            "latents": model.encode({"pixels": frames[:, None]})["emb"][:, 0].tolist(),
            "costs": model.get_cost(info, 3 * seeded("plans", (1, 4, 5, 10)))[0].tolist(),
        }
    return recorded


if __name__ == "__main__":
    import stable_worldmodel

    is_ours = hasattr(stable_worldmodel, "load_model")
    recorded = record_format1() if is_ours else record_galilai()
    (HERE / ("format1.json" if is_ours else "galilai.json")).write_text(json.dumps(recorded) + "\n")

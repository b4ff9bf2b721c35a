"""Runs the accelerator's paths of training, planning, evaluation and rendering once, and prints their figures.

Each check asserts something, and the script exits with 1 if any has failed. `--device cpu` tries the script itself.
"""

import argparse
import csv
import importlib.util
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import lightning as L
import numpy as np
import torch
from common import CONFIGS, REFERENCE, print_table
from lightning.pytorch.callbacks import LambdaCallback

import stable_worldmodel as swm
from stable_worldmodel._internal.files import read_yaml
from stable_worldmodel.models import MODELS, WorldModel
from stable_worldmodel.models.running import choose_device, encode_arrays
from stable_worldmodel.planning import SOLVERS, SimulatorModel
from stable_worldmodel.trainers import WorldDataModule, WorldModelModule

ROOMS = "swm/TwoRoom-v1"
DISCRETE = "swm/PushT-Discrete-v1"
DISCRETE_SOLVERS = ("categorical_cem", "pgd")


class Skipped(Exception):
    """The check needs something that this machine lacks."""


class Checks:
    """Each method whose name starts with `check_` returns its figures as text.

    Attributes:
        is_trial: on a CPU everything is as small as it can be, and the figures mean nothing.
    """

    def __init__(self, device: torch.device, folder: Path) -> None:
        self.device = device
        self.folder = folder
        self.is_trial = device.type == "cpu"
        self.steps = 4 if self.is_trial else 100
        self.data = self.collected("rooms.h5", side=32 if self.is_trial else 64)
        self.trained: dict[str, WorldModel] = {}

    def collected(self, name: str, side: int) -> Path:
        return swm.collect(
            ROOMS, self.folder / name, 8 if self.is_trial else 100, "*.color", image_shape=side, progress=False
        )

    def train(self, name: str, data: Path | None = None, **settings: Any) -> WorldModel:
        usual = {"steps": self.steps, "device": str(self.device), "progress": False}
        small = {"batch_size": 4} if self.is_trial else {}
        return swm.train(data or self.data, self.folder / name, **usual | settings | small)

    def speed_of(self, name: str, model: WorldModel) -> str:
        """Of the first stage."""
        stage, settings = next(iter(model.card.training.stages.items()))
        with (self.folder / name / "metrics.csv").open() as file:
            logged = {row["name"]: float(row["value"]) for row in csv.DictReader(file) if row["stage"] == stage}
        milliseconds = 1000 * logged["seconds"] / settings.steps
        return f"{name} {milliseconds:.1f} ms a step, {logged['seconds_waiting'] / logged['seconds']:.0%} waiting"

    def require_cuda(self) -> None:
        if self.device.type != "cuda":
            raise Skipped("needs CUDA")

    def check_every_model_trains(self) -> str:
        figures = []
        for name in list(MODELS):
            settings = read_yaml(CONFIGS / "models" / f"{name}-cpu.yaml") if name == "dinowm" else {"model": name}
            if name == "dinowm" and not _installed("transformers"):
                continue
            try:
                self.trained[name] = self.train(name, **settings | {"steps": self.steps})
            except OSError as error:  # pretrained weights that cannot be downloaded here
                figures.append(f"{name} not run: {error!s:.60}")
                continue
            assert self.trained[name].device.type == self.device.type
            figures.append(self.speed_of(name, self.trained[name]))
        return "; ".join(figures)

    def check_paper_size_is_fed(self) -> str:
        """LeWM on 224 px frames, restyled and augmented."""
        restyled = self.collected("large.h5", side=224)
        noise = [{"target": "observation", "mode": "bias", "params": {"sigma": 1}}]
        augmented = swm.data.shift_dataset(restyled, self.folder / "shifted.h5", noise)
        settings = read_yaml(CONFIGS / "models" / "lewm-paper.yaml") | {"steps": 1 if self.is_trial else 60}
        figures = []
        for name, data in (("restyled", restyled), ("augmented", augmented)):
            model = self.train(name, data, **{"model": "lewm", "steps": 1} if self.is_trial else settings)
            assert model.card.seen.looks == name
            figures.append(self.speed_of(name, model))
        return "; ".join(figures)

    def check_batches_are_pinned(self) -> str:
        data = WorldDataModule(self.data, batch_size=8)
        pinned = []

        def note(*unused: Any) -> None:
            pinned.extend(values.is_pinned() for values in next(iter(data.val_dataloader())).values())

        trainer = self.stock_trainer(max_steps=1, callbacks=LambdaCallback(on_train_start=note))
        trainer.fit(WorldModelModule("lewm"), data)
        self.require_cuda()
        assert pinned and all(pinned)
        return f"{len(pinned)} tensors"

    def check_steps_do_not_wait_for_the_gpu(self) -> str:
        self.require_cuda()

        def watch(trainer: L.Trainer, *unused: Any) -> None:
            torch.cuda.set_sync_debug_mode("warn" if 5 <= trainer.global_step < 25 else "default")

        trainer = self.stock_trainer(max_steps=30, callbacks=LambdaCallback(on_train_batch_start=watch))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                trainer.fit(WorldModelModule("lewm"), WorldDataModule(self.data))
            finally:
                torch.cuda.set_sync_debug_mode("default")
        syncs = [f"{each.filename}:{each.lineno}" for each in caught if "called a synchronizing" in str(each.message)]
        assert not syncs, f"{len(syncs)} syncs in 20 steps, at {set(syncs)}"
        return "no sync in 20 steps"

    def stock_trainer(self, **settings: Any) -> L.Trainer:
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        devices = [self.device.index or 0] if self.device.type == "cuda" else 1
        return L.Trainer(accelerator=self.device.type, devices=devices, enable_model_summary=False, **quiet | settings)

    def check_resuming(self) -> str:
        settings = {"model": "lewm", "steps": 6, "precision": "32"}
        whole = self.train("whole", **settings)
        self.train("paused", **settings, stop_after=3)
        resumed = self.train("paused", **settings)
        weights = [torch.nn.utils.parameters_to_vector(model.parameters()).detach() for model in (whole, resumed)]
        difference = float((weights[0] - weights[1]).norm() / weights[0].norm())
        assert difference < 1e-2
        return f"weights differ by {difference:.1e} of their norm"

    def check_compiling(self) -> str:
        self.require_cuda()
        return self.speed_of("compiled", self.train("compiled", model="lewm", compile=True))

    def check_two_devices(self) -> str:
        if not self.is_trial and torch.cuda.device_count() < 2:
            raise Skipped("needs two GPUs")
        flags = ["--model", "lewm", "--steps", str(self.steps), "--devices", "2", "--device", self.device.type]
        command = [sys.executable, "-m", "stable_worldmodel", "train", self.data, self.folder / "ddp", *flags]
        subprocess.run(command, check=True, timeout=200)
        model = swm.load_model(self.folder / "ddp")
        assert model.card.cost.processes == 2
        return self.speed_of("ddp", model)

    def check_latents_match_the_cpus(self) -> str:
        observation, _ = swm.World(ROOMS, 8).reset(seed=0)
        models = [swm.load_model(REFERENCE / "tworoom", device) for device in ("cpu", self.device)]
        on_cpu, on_device = (encode_arrays(model, observation).cpu() for model in models)
        difference = float((on_cpu - on_device).abs().max())
        assert difference < 0.05
        return f"at most {difference:.1e} apart"

    def plan(self, model: Any, env: str = ROOMS, envs: int = 16, **settings: Any) -> float:
        """Milliseconds for each env of one plan."""
        policy = swm.WorldModelPolicy(model, device=str(self.device), **settings)
        assert policy.model.device.type == self.device.type
        envs = 1 if self.is_trial else envs
        shape = policy.model.spec.image_shape[:2] or None
        with closing(swm.World(env, envs, image_shape=shape, max_episode_steps=1)) as world:
            world.set_policy(policy)
            world.evaluate(envs, seed=1)
            started = time.perf_counter()
            world.evaluate(envs, seed=2)
        return 1000 * (time.perf_counter() - started) / envs

    def check_every_solver_plans(self) -> str:
        model = self.train("planner", model="lewm", heads=["proposal"])
        small = {"horizon": 1} if self.is_trial else {}
        times = {name: self.plan(model, solver=name, **small) for name in SOLVERS if name not in DISCRETE_SOLVERS}
        data = swm.collect(DISCRETE, self.folder / "discrete.h5", 4, image_shape=32, progress=False)
        model = self.train("discrete", data, model="lewm")
        times |= {name: self.plan(model, DISCRETE, solver=name, **small) for name in DISCRETE_SOLVERS}
        return "; ".join(f"{name} {milliseconds:.1f} ms" for name, milliseconds in times.items())

    def check_every_model_plans(self) -> str:
        return "; ".join(f"{name} {self.plan(model):.1f} ms" for name, model in self.trained.items())

    def check_paper_size_dinowm_plans(self) -> str:
        """Its tokens make it the planner's largest load, which the peak of memory shows."""
        if not _installed("transformers"):
            raise Skipped("needs the dino extra")
        paper = read_yaml(CONFIGS / "models" / "dinowm-paper.yaml")["model_args"]
        data = self.collected("large.h5", side=224)
        try:
            model = self.train("dinowm-paper", data, model="dinowm", steps=2, model_args={} if self.is_trial else paper)
        except OSError as error:
            raise Skipped(f"no pretrained weights: {error!s:.60}") from None
        return f"{self.plan(model, envs=2, n_steps=1):.0f} ms for one round"

    def check_the_simulator_plans(self) -> str:
        return f"{self.plan(SimulatorModel(ROOMS).to(self.device), n_steps=2):.1f} ms"

    def check_evaluation(self) -> str:
        attack = {"name": "attack", "sweep": {"adversarial.eps": [4]}}
        colours = {"name": "colours", "variation_held_out": "*.color"}
        suite = {"episodes": 4 if self.is_trial else 50, "scenarios": [colours, attack]}
        result = swm.OODEvaluator(REFERENCE / "tworoom", suite, device=str(self.device)).run(self.folder / "report")
        success = {scenario["name"]: scenario["metrics"]["success"]["mean"] for scenario in result["scenarios"]}
        assert success["nominal"] >= 0.75, success
        return "; ".join(f"{name} {share:.0%}" for name, share in success.items())

    def check_warp(self) -> str:
        if not _installed("mujoco_warp"):
            raise Skipped("needs the warp extra")
        envs = 2 if self.is_trial else 256
        frames = {}
        for renderer in ("raster", "warp"):
            with closing(swm.World("swm/Reacher-v1", envs, image_shape=(64, 64), renderer=renderer)) as world:
                world.reset(seed=0)
                started = time.perf_counter()
                frames[renderer] = world.envs.frames((64, 64)).astype(float)
                seconds = time.perf_counter() - started
        difference = np.abs(frames["warp"] - frames["raster"]).mean()
        assert frames["warp"].std() > 5 and difference < 40
        return f"{envs / seconds:,.0f} frames a second, {difference:.2f} levels from the rasterizer's"


def _installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def outcome(check: Callable[[], str], device: torch.device) -> list[Any]:
    """The verdict, the seconds, the peak of GPU memory in MB, and the figures."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    started = time.perf_counter()
    try:
        verdict, figures = "ok", check()
    except Skipped as reason:
        verdict, figures = "skipped", str(reason)
    except Exception as error:
        traceback.print_exc()
        verdict, figures = "FAILED", f"{type(error).__name__}: {error!s:.200}"
    peak = torch.cuda.max_memory_allocated(device) / 2**20 if device.type == "cuda" else None
    return [verdict, time.perf_counter() - started, peak, figures]


def main() -> int:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--device", default="cuda", help="cuda, cuda:N, mps or cpu")
    flags.add_argument("--only", nargs="+", default=[""], help="run the checks whose names hold one of these words")
    given = flags.parse_args()
    try:
        device = choose_device(given.device)
    except ValueError as error:
        raise SystemExit(f"{error} `--device cpu` tries the script itself.") from None
    warnings.filterwarnings("ignore", ".*collapsed")
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else device.type, "with torch", torch.__version__)

    names = [name for name in vars(Checks) if name.startswith("check_") and any(word in name for word in given.only)]
    with tempfile.TemporaryDirectory() as folder:
        checks = Checks(device, Path(folder))
        rows = [
            [name.removeprefix("check_").replace("_", " "), *outcome(getattr(checks, name), device)] for name in names
        ]
    print_table(["Check", "Result", "Seconds", "Peak MB", "Figures"], rows)
    return int(any(row[1] == "FAILED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())

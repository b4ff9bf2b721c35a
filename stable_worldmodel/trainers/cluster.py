"""The processes of a training run: who starts them, which device each gets, and how they agree."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import lightning as L
import torch
from lightning.fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.utilities import rank_zero_only

from stable_worldmodel.trainers.loggers import quiet_lightning


class Cluster:
    """One process, or `devices` on each of `nodes` machines. Only the leader touches the model folder.

    Attributes:
        environment: tells Lightning the ranks.
        device: this process's own, once `joined`.
    """

    def __init__(self, device: torch.device, devices: int, nodes: int) -> None:
        self.device = device
        self.nodes = nodes
        self.processes = devices * nodes
        self.devices = _device_numbers(device, devices)
        self.environment = _environment(devices, nodes)
        self._fabric: L.Fabric | None = None

    @property
    def is_leader(self) -> bool:
        return self.environment.node_rank() == 0 and self.environment.local_rank() == 0

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Start the other processes, unless a launcher has, and connect to them."""
        if self.processes > 1:
            self._fabric = L.Fabric(
                accelerator=self.device.type,
                devices=self.devices,
                num_nodes=self.nodes,
                strategy="ddp",
                plugins=self.environment,
            )
            with quiet_lightning():
                self._fabric.launch()
            self.device = self._fabric.device
            yield
            return
        # Lightning reads a rank from Slurm's variables at import, and would silence this run's loggers.
        logging_gate: Any = rank_zero_only
        guessed_rank = logging_gate.rank
        logging_gate.rank = 0
        try:
            yield
        finally:
            logging_gate.rank = guessed_rank

    def from_leader[T](self, work: Callable[[], T]) -> T:
        """Do the work on the leader alone. Every process gets its result, or its error."""
        if self._fabric is None:
            return work()
        outcome: T | Exception | None = None
        if self.is_leader:
            try:
                outcome = work()
            except (ValueError, OSError) as error:
                outcome = error
        outcome = self._fabric.broadcast(outcome)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome  # type: ignore[return-value]

    def signal_children(self, number: int) -> None:
        for child in self.children:
            child.send_signal(number)

    @property
    def children(self) -> list[subprocess.Popen]:
        """The processes that this one has started."""
        launcher = self._fabric.strategy.launcher if self._fabric else None
        return getattr(launcher, "procs", [])


def _device_numbers(device: torch.device, devices: int) -> int | list[int]:
    """Lightning's `devices`: `cuda:2` with two devices stands for GPUs 2 and 3."""
    if device.type == "mps" and devices > 1:
        raise ValueError("mps is one device, so `devices` must be 1.")
    if device.type != "cuda":
        return devices
    first = device.index or 0
    present = torch.cuda.device_count()
    if first + devices > present:
        raise ValueError(f"Training on {devices} GPUs from number {first} on needs more than the {present} here.")
    return list(range(first, first + devices))


class _OneProcess(LightningEnvironment):
    """A run that is alone, whatever a launcher's variables say. One `srun` may start many such runs."""

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return 0


def _environment(devices: int, nodes: int) -> ClusterEnvironment:
    processes = devices * nodes
    if processes == 1:
        return _OneProcess()
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    tasks = _srun_tasks()
    if tasks == processes:
        os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(devices))  # Lightning insists on it
        # A requeued job resumes from the model folder. Lightning's own requeueing knows nothing of stages.
        return SLURMEnvironment(auto_requeue=False)
    if nodes > 1 and "NODE_RANK" not in os.environ:
        raise ValueError(
            f"Training on {nodes} nodes needs a launcher: srun with {processes} tasks, torchrun, "
            "or NODE_RANK, MASTER_ADDR and MASTER_PORT set on each node."
        )
    return LightningEnvironment()


def _srun_tasks() -> int:
    """How many copies of this command `srun` has started. A batch script has Slurm's variables too, but no step."""
    in_step = "SLURM_STEP_ID" in os.environ or "SLURM_STEP_NUM_TASKS" in os.environ
    is_later_task = os.environ.get("SLURM_PROCID", "0") != "0"
    is_shell = SLURMEnvironment.job_name() in ("bash", "interactive")
    if is_shell or not (in_step or is_later_task):
        return 1
    return int(os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS", "1"))

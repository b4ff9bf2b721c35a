"""Several processes, and launchers, whose variables are set by hand."""

import os
import signal
import socket
import subprocess
import sys

import pytest
import torch
from lightning.pytorch.utilities import rank_zero_only

import stable_worldmodel as swm
from stable_worldmodel.trainers.cluster import Cluster

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")

SLURM = {"SLURM_JOB_ID": "1", "SLURM_JOB_NAME": "job", "SLURM_NODEID": "0", "SLURM_LOCALID": "0", "SLURM_PROCID": "0"}

# Plain gradient descent without clipping: Adam and clipping would both hide a gradient of the wrong size.
DESCENT = """
import sys, torch, stable_worldmodel as swm
from dataclasses import replace

def descending(name):
    class Descending(swm.models.model_class(name)):
        def stages(self):
            return [replace(super().stages()[0], optimizer=lambda weights: torch.optim.SGD(weights, lr=1e-3))]
    return Descending

def changes(data, out, devices):
    result = {}
    for name in ("lewm", "pldm", "parts"):
        before = {}
        def note(trainer, module):
            before.update({key: weights.clone() for key, weights in module.model.named_parameters()})
        from lightning.pytorch.callbacks import LambdaCallback
        model = swm.train(data, f"{out}/{name}", descending(name), steps=2, batch_size=16, precision="32", heads=[],
                          devices=devices, device="cpu", trainer_args={"gradient_clip_val": 0},
                          callbacks=LambdaCallback(on_train_start=note))
        assert model.card.cost.processes == devices
        result[name] = torch.cat([(weights - before[key]).flatten() for key, weights in model.named_parameters()])
    return result

if __name__ == "__main__":
    result = changes(sys.argv[1], sys.argv[2], devices=2)
    torch.save(result, f"{sys.argv[2]}/rank{torch.distributed.get_rank()}.pt")
    torch.distributed.barrier()
"""


def on_this_machine():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    local = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    return os.environ | local


def test_two_ranks_take_the_steps_of_one_process_also_in_a_batch_script_of_one_task(small_data, tmp_path):
    (tmp_path / "script.py").write_text(DESCENT)
    variables = on_this_machine() | SLURM | {"SLURM_NTASKS": "1"}
    subprocess.run(
        [sys.executable, tmp_path / "script.py", small_data, tmp_path], check=True, env=variables, timeout=400
    )
    script = {"__name__": "script"}
    exec(DESCENT, script)
    alone = script["changes"](small_data, tmp_path / "alone", devices=1)
    for rank in (0, 1):
        for name, change in torch.load(tmp_path / f"rank{rank}.pt").items():
            assert (change - alone[name]).norm() < 0.01 * alone[name].norm(), name


def test_ranks_without_a_shared_folder_stop_on_sigterm_and_resume_together(small_data, tmp_path):
    script = """
import os, signal, sys, stable_worldmodel as swm
from lightning.pytorch.callbacks import LambdaCallback
data, out = sys.argv[1:]
settings = dict(model="lewm", observations="state", steps=8, batch_size=8, device="cpu", nodes=2)
whole = swm.train(data, out + "/whole", **settings).fingerprint()
swm.train(data, out + "/parts", **settings, stop_after=3)
resumed = swm.train(data, out + "/parts", **settings).fingerprint()
finished = swm.train(data, out + "/parts", **settings).fingerprint()
print(whole, resumed, finished, flush=True)

def stop_the_follower(trainer, *unused):
    if trainer.global_rank == 1:
        signal.raise_signal(signal.SIGTERM)
swm.train(data, out + "/stopped", **settings, callbacks=LambdaCallback(on_before_backward=stop_the_follower))
"""
    variables = on_this_machine() | SLURM | {"SLURM_NTASKS": "2", "SLURM_STEP_ID": "0"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", script, small_data, tmp_path / rank],
            env=variables | {"SLURM_PROCID": rank, "SLURM_NODEID": rank},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in ("0", "1")
    ]
    try:
        outputs = [rank.communicate(timeout=300) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    fingerprints = [word for printed, _ in outputs for word in printed.split()]
    assert len(fingerprints) == 6 and len(set(fingerprints)) == 1, outputs
    assert ranks[1].returncode == -signal.SIGTERM and ranks[0].returncode != 0
    assert (tmp_path / "0" / "parts" / "config.json").exists() and not (tmp_path / "1").exists()


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_NTASKS": "4"},
        {
            "SLURM_NTASKS": "4",
            "SLURM_NTASKS_PER_NODE": "4",
            "SLURM_STEP_ID": "0",
            "SLURM_PROCID": "1",
            "SLURM_LOCALID": "1",
        },
    ],
)
def test_a_run_of_one_process_is_its_own_leader_under_slurm(variables, small_data, tmp_path, monkeypatch):
    for name, value in (SLURM | variables).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(rank_zero_only, "rank", int(os.environ["SLURM_PROCID"]))  # as Lightning's import finds it
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("left by Lightning's own requeueing")
    swm.train(small_data, tmp_path, "lewm", observations="state", steps=2)
    assert swm.load_model(tmp_path).card.cost.processes == 1
    assert "train_loss" in (tmp_path / "metrics.csv").read_text()


def test_only_the_first_node_leads_and_several_nodes_need_a_launcher(monkeypatch):
    with pytest.raises(ValueError, match="needs a launcher"):
        Cluster(torch.device("cpu"), devices=1, nodes=2)
    for node, leads in (("0", True), ("1", False)):
        monkeypatch.setenv("NODE_RANK", node)
        assert Cluster(torch.device("cpu"), devices=1, nodes=2).is_leader == leads

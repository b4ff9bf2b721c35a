import os
import signal

import pytest

import stable_worldmodel as swm

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **local)
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def test_a_scheduler_address_gives_the_local_file(tmp_path, client, collect, rooms, assert_same):
    assert_same(collect(tmp_path / "a.h5", 30, scheduler=client.scheduler.address), rooms)


def test_a_worker_killed_mid_run_changes_nothing(tmp_path, client, assert_same):
    mark, here = tmp_path / "killed", os.getpid()
    victim = min(client.run(os.getpid).values())

    class Fatal(swm.policy.RandomPolicy):
        def get_action(self, info):
            if os.getpid() == victim != here and info["step_idx"].max() == 5:
                mark.touch()
                os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))
            return super().get_action(info)

    world = swm.World("swm/PushT-v1", image_shape=32, max_episode_steps=12)
    world.set_policy(Fatal())
    world.collect(tmp_path / "cluster.h5", 40, options={"variation": "all"}, client=client)
    world.collect(tmp_path / "local.h5", 40, options={"variation": "all"})
    assert mark.exists()
    assert_same(tmp_path / "cluster.h5", tmp_path / "local.h5")


def test_a_policy_that_is_not_portable_is_refused(tmp_path, client):
    world = swm.World("swm/TwoRoom-v1")
    world.set_policy(lambda info: 0 * info["state"])
    with pytest.raises(ValueError, match="portable"):
        world.collect(tmp_path / "a.h5", 2, client=client)

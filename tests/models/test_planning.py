import gc

import numpy as np
import pytest
import torch

import stable_worldmodel as swm
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.planning import SOLVERS, CategoricalCEMSolver, LagrangianSolver, SimulatorModel

LOW, HIGH = torch.tensor([-0.4, -1.0]), torch.tensor([0.3, 1.0])
CONTINUOUS = [name for name in SOLVERS if name != "categorical_cem"]


def solve(solver, target, seeds=(0, 1)):
    def cost(plans):
        assert (plans >= LOW).all() and (plans <= HIGH).all()
        return 50 * (plans - torch.tensor(target)).square().sum((2, 3))

    return solver.solve(cost, torch.zeros(len(seeds), 2, 2), LOW, HIGH, Streams(seeds, "test"))


@pytest.mark.parametrize("name", CONTINUOUS)
def test_solver_finds_a_minimum_and_scores_nothing_out_of_bounds(name):
    solver = SOLVERS[name](num_samples=20_000) if name == "predictive_sampling" else SOLVERS[name]()
    torch.testing.assert_close(solve(solver, [0.5, 0.5]), torch.tensor([0.3, 0.5]).expand(2, 2, 2), atol=0.15, rtol=0)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_plans_draws_belong_to_its_episode(name):
    solver = SOLVERS[name](n_steps=2)
    torch.testing.assert_close(solve(solver, [0.1, 0.5], [7])[0], solve(solver, [0.1, 0.5], [3, 7, 5])[1])


def test_lagrangian_meets_its_constraint():
    solver = LagrangianSolver(constraints=lambda plans: 10 * (plans[..., 1] - 0.2), n_outer_steps=8)
    torch.testing.assert_close(solve(solver, [0.1, 0.5]), torch.tensor([0.1, 0.2]).expand(2, 2, 2), atol=0.02, rtol=0)


def test_categorical_cem_finds_a_sequence_of_allowed_one_hot_actions():
    wanted, allowed = torch.eye(4)[[1, 3, 2, 1]], torch.tensor([0.0, 1, 1, 1])

    def cost(plans):
        assert (plans.sum(-1) == 1).all() and not plans[..., 0].any()
        return (plans - wanted).abs().sum((2, 3))

    plan = CategoricalCEMSolver().solve(cost, torch.zeros(1, 4, 4), torch.zeros(4), allowed, Streams([0], "test"))
    assert torch.equal(plan[0], wanted)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_every_solver_drives_the_reference_model_to_near_goals(name, root):
    settings = {"predictive_sampling": {}, "lagrangian": {"n_steps": 5, "n_outer_steps": 2}}.get(name, {"n_steps": 5})
    suite = {"episodes": 5, "goal_offset": 10, "budget": 20}
    result = swm.OODEvaluator(root / "models" / "tworoom", suite, plan={"solver": name, **settings}).run()
    assert result["scenarios"][0]["metrics"]["success"]["mean"] >= 0.8


def test_history_and_frameskip_come_from_the_checkpoint(small_model):
    assert swm.WorldModelPolicy(small_model, config=swm.PlanConfig(4, 2, 2, 5)).config.horizon == 4
    with pytest.raises(ValueError, match="history_len=2"):
        swm.WorldModelPolicy(small_model, history_len=3)
    with pytest.raises(ValueError, match="action_block=5"):
        swm.WorldModelPolicy(small_model, config=swm.PlanConfig(action_block=1))
    with pytest.raises(ValueError, match="'num_samples'"):
        swm.WorldModelPolicy(small_model, num_sample=3)


def test_policy_reads_only_what_its_model_reads(small_model):
    world = swm.World("swm/TwoRoom-v1", 2, (32, 32))
    world.set_policy(swm.WorldModelPolicy(small_model))
    _, info = world.reset(seed=0)
    expected = world.policy.get_action(info)
    world.reset(seed=0)
    needed = {key: info[key] for key in ("pixels", "goal", "terminated", "truncated")}
    assert np.array_equal(world.policy.get_action(needed | {"action": np.full((2, 2), 9.0)}), expected)


def test_memory_is_flat_over_fifty_replans(small_model):
    def held():
        gc.collect()
        return sum(item.untyped_storage().nbytes() for item in gc.get_objects() if type(item) is torch.Tensor)

    world = swm.World("swm/TwoRoom-v1", 2, (32, 32), 300, terminate_on_success=False)
    world.set_policy(swm.WorldModelPolicy(small_model, n_steps=1))
    world.reset(seed=0)
    sizes = []
    for steps in (25, 250):
        for _ in range(steps):
            world.step()
        sizes.append(held())
    assert sizes[1] <= sizes[0]


def test_model_refuses_another_world(small_model):
    world = swm.World("swm/TwoRoom-v1", image_shape=(64, 64))
    world.set_policy(swm.WorldModelPolicy(small_model))
    with pytest.raises(ValueError, match="images of"):
        world.evaluate(1)
    with pytest.raises(ValueError, match="other actions"):
        swm.World("CartPole-v1").set_policy(swm.WorldModelPolicy(small_model))


@pytest.mark.parametrize("env", ["swm/TwoRoom-v1", "swm/PushT-v1"])
def test_true_simulator_has_zero_prediction_error(env):
    key, value = ("agent.speed", 9) if "Room" in env else ("physics.friction", 2)
    suite = {"episodes": 4, "budget": 5, "scenarios": [{"name": "physics", "variation_values": {key: value}}]}
    for scenario in swm.OODEvaluator(SimulatorModel(env), suite, plan={"n_steps": 1}).run()["scenarios"]:
        assert scenario["metrics"]["prediction_error"]["mean"] == 0
        assert scenario["floors"]["nothing_moves"]["prediction_error"]["mean"] > 10

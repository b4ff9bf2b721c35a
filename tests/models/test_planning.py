import contextlib
import gc
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch

import stable_worldmodel as swm
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.models import Spec, WorldModel, build_model
from stable_worldmodel.models.running import encode_arrays
from stable_worldmodel.planning import SOLVERS, LagrangianSolver, MPPISolver, SimulatorModel, ceiling_policy, chunks
from stable_worldmodel.planning.actions import ActionVectors
from stable_worldmodel.planning.base import draw_on_device
from stable_worldmodel.planning.planner import planner_for

LOW, HIGH = torch.tensor([-0.4, -1.0]), torch.tensor([0.3, 1.0])
CONTINUOUS = [name for name in SOLVERS if not SOLVERS[name].discrete and name != "none"]
DISCRETE = [name for name in SOLVERS if SOLVERS[name].discrete]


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


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_solver_finds_a_sequence_of_allowed_one_hot_actions(name):
    wanted = torch.eye(4)[[1, 3, 2, 1]]
    allowed = torch.tensor([0.0, 1, 1, 1])

    def cost(plans):
        torch.testing.assert_close(plans.sum(-1), torch.ones(plans.shape[:3]))
        assert (plans >= 0).all() and not plans[..., 0].any()
        return 1e-3 * (plans - wanted).square().sum((2, 3))

    plan = SOLVERS[name]().solve(cost, torch.zeros(1, 4, 4), torch.zeros(4), allowed, Streams([0], "test"))
    assert torch.equal(plan[0], wanted)


@pytest.mark.parametrize("name", SOLVERS)
def test_solver_keeps_plans_on_their_device(name, monkeypatch):
    """The meta device holds no values, so any trip through the CPU fails."""
    monkeypatch.setattr(torch, "Generator", lambda device, on_cpu=torch.Generator: on_cpu())
    monkeypatch.setattr(torch, "autocast", lambda *unused, **more: contextlib.nullcontext())

    def cost(plans):
        assert (plans.device.type, plans.dtype) == ("meta", torch.float32)
        return plans.square().sum((2, 3))

    guess = torch.zeros(2, 3, 2, device="meta")
    plan = SOLVERS[name](n_steps=2).solve(cost, guess, LOW.to("meta"), HIGH.to("meta"), Streams([0, 1], "test"))
    assert (plan.device, plan.shape) == (guess.device, guess.shape)


@pytest.mark.parametrize(("kind", "mean", "std"), [("normal", 0, 1), ("uniform", 0.5, 12**-0.5)])
def test_an_accelerators_noise_is_standard_and_belongs_to_its_episode(kind, mean, std):
    cpu = torch.device("cpu")
    rng = Streams([3, 7], "test")
    first, second = (draw_on_device(rng, kind, (5000,), cpu) for _ in range(2))
    assert torch.equal(first[1], draw_on_device(Streams([7], "test"), kind, (5000,), cpu)[0])
    assert (torch.corrcoef(torch.cat([first, second])) - torch.eye(4)).abs().max() < 0.06
    assert [first.mean(), first.std()] == pytest.approx([mean, std], abs=0.04)


def test_mppi_with_a_refitted_spread_homes_in_further():
    fixed, refitted = (solve(MPPISolver(temperature=50, refit_std=refit), [0.1, 0.5]) for refit in (False, True))
    target = torch.tensor([0.1, 0.5])
    assert (refitted - target).abs().max() < 0.01 < (fixed - target).abs().max()


def test_solvers_resolve_under_the_other_librarys_path():
    from stable_worldmodel import solver

    assert {getattr(solver, name) for name in solver.__all__} >= {SOLVERS[name] for name in CONTINUOUS + DISCRETE}
    for call in (
        lambda: solver.CEMSolver(model=torch.nn.Identity(), batch_size=1),
        lambda: solver.CEMSolver(torch.nn.Identity()),
        lambda: swm.WorldModelPolicy(solver=solver.CEMSolver(), config=swm.PlanConfig(), process={}),
    ):
        with pytest.raises(ValueError, match=r"Write WorldModelPolicy\(model"):
            call()


@pytest.mark.parametrize("name", CONTINUOUS)
def test_every_solver_drives_the_reference_model_to_near_goals(name, root):
    settings = {"predictive_sampling": {}, "lagrangian": {"n_steps": 5, "n_outer_steps": 2}}.get(name, {"n_steps": 5})
    suite = {"episodes": 5, "goal_offset": 10, "budget": 20}
    result = swm.OODEvaluator(root / "tests/models/released/tworoom", suite, plan={"solver": name, **settings}).run()
    assert result["scenarios"][0]["metrics"]["success"]["mean"] >= 0.8


def test_history_and_frameskip_come_from_the_checkpoint(small_model):
    assert swm.WorldModelPolicy(small_model, config=swm.PlanConfig(4, 2, 2, 2)).config.horizon == 4
    with pytest.raises(ValueError, match="history_len=2"):
        swm.WorldModelPolicy(small_model, history_len=3)
    with pytest.raises(ValueError, match="action_block=2"):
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


def first_actions(policy, seeds, steps=10, env="swm/TwoRoom-v1", image_shape=(64, 64)):
    world = swm.World(env, len(seeds), image_shape, terminate_on_success=False)
    episodes = world.rollout(np.array(seeds), policy=policy, max_steps=steps)
    return np.asarray(episodes.columns["action"]).reshape(len(seeds), steps + 1, -1)[:, :-1]


def test_plans_do_not_depend_on_the_batch(root):
    policy = swm.WorldModelPolicy(root / "tests/models/released/pusht", action_noise=0.2)
    alone = first_actions(policy, [27], env="swm/PushT-v1")
    assert np.array_equal(alone[0], first_actions(policy, range(30), env="swm/PushT-v1")[27])


def test_planner_settings_are_typed(small_model):
    policy = swm.WorldModelPolicy(small_model, "iCEM", warm_start="no", return_mean="Off", num_samples=1e2)
    assert (policy.config.warm_start, policy.solver.return_mean, policy.solver.num_samples) == (False, False, 100)
    for settings, message in (
        ({"warm_start": "perhaps"}, "warm_start"),
        ({"solver": "pgd"}, "continuous"),
        ({"num_samples": 10**6, "horizon": 1000}, "GB"),
    ):
        with pytest.raises(ValueError, match=message):
            swm.WorldModelPolicy(small_model, **settings)


def test_a_plan_is_checked_without_a_model():
    swm.planning.check_plan({"solver": "MPPI", "temperature": 1, "cost": "temporal", "seed": 3})
    for plan in ({"solver": "cme"}, {"solver": "cem", "temperature": 1}, {"horizon": 0}, {"reduce": "least"}):
        with pytest.raises(ValueError, match=list(plan)[-1]):
            swm.planning.check_plan(plan)


def test_without_a_solver_the_first_proposal_is_carried_out(root):
    model = swm.load_model(root / "tests/models/released/pusht")
    model.propose = lambda latent, goal: torch.tensor([0.25, -0.5]).expand(len(latent), 3, 5, 2)
    assert (first_actions(swm.WorldModelPolicy(model, "none"), [0], env="swm/PushT-v1") == [0.25, -0.5]).all()
    with pytest.raises(ValueError, match="proposes"):
        swm.WorldModelPolicy(root / "tests/models/released/tworoom", "none")


def test_exploration_noise_has_its_size_and_the_model_knows_of_it(root):
    model = swm.load_model(root / "tests/models/released/pusht")
    model.propose = lambda latent, goal: torch.zeros(len(latent), 1, 5, 2)
    remembered = []
    begin = model.begin
    model.begin = lambda latents, blocks: remembered.append(blocks) or begin(latents, blocks)
    actions = first_actions(swm.WorldModelPolicy(model, "none", action_noise=0.2), range(20), env="swm/PushT-v1")
    assert actions.std() == pytest.approx(0.2, abs=0.03)
    assert np.array_equal(remembered[-1][:20, 0], actions[:, :5].reshape(20, -1))


class Wide(WorldModel):
    """Has the sizes of DINO-WM in its paper."""

    latent_size = 196 * 384
    history = 3
    tokens_per_step = 3 * 196

    def __init__(self, spec):
        super().__init__(spec)
        self.widest = torch.nn.Linear(1, 2048)


def test_chunks_of_a_model_with_many_tokens_fit_in_memory():
    model = Wide(Spec(vectors={"x": 1}, has_goal=True))
    sizes = chunks.chunk_sizes(model, planner_for(model, None, None, None, {"num_samples": 300}))
    assert sizes.episodes == 1
    assert 1 <= sizes.rows < 2**29 / (4 * model.tokens_per_step * 2048)


@pytest.mark.parametrize("solver", ["cem", "gradient"])
def test_plans_scored_in_several_chunks_are_the_same(solver, monkeypatch):
    monkeypatch.setattr("stable_worldmodel.models.running.has_fast_bf16", lambda device: False)
    torch.manual_seed(0)
    model = build_model("ensemble", Spec(vectors={"state": 2}, action_size=2, has_goal=True), {"hidden": 8})
    settings = {"num_samples": 32, "n_steps": 2}
    whole = first_actions(swm.WorldModelPolicy(model, solver, **settings), [1], steps=1)
    monkeypatch.setattr(chunks, "_row_bytes", lambda *unused: 2**29 // 5)
    rows = []
    model.members[0].register_forward_pre_hook(lambda module, inputs: rows.append(len(inputs[0])))
    np.testing.assert_allclose(first_actions(swm.WorldModelPolicy(model, solver, **settings), [1], 1), whole, atol=1e-3)
    assert max(rows) == 5


def test_model_plans_from_frames_of_another_size(root):
    world = swm.World("swm/TwoRoom-v1", 10, (128, 128))
    world.set_policy(swm.WorldModelPolicy(root / "tests/models/released/tworoom"))
    assert world.evaluate(10, seed=9)["success_rate"] >= 90


def test_model_refuses_another_world(small_model):
    world = swm.World("swm/TwoRoom-v1", image_shape=None)
    with pytest.raises(ValueError, match="pixels"):
        world.set_policy(swm.WorldModelPolicy(small_model))
        world.evaluate(1, seed=9)
    with pytest.raises(ValueError, match="other actions"):
        swm.World("CartPole-v1").set_policy(swm.WorldModelPolicy(small_model))


def test_ceiling_is_the_same_planner_on_the_true_simulator(root):
    policy = swm.WorldModelPolicy(root / "tests/models/released/tworoom", "icem", num_samples=40, n_steps=2, topk=8)
    ceiling = ceiling_policy(policy, policy.model.card.world)
    assert (ceiling.solver, ceiling.model.spec.frameskip) == (policy.solver, policy.model.spec.frameskip)
    assert ceiling.model.to("meta").device.type == "cpu"
    world = swm.World("swm/TwoRoom-v1", 4)
    world.set_policy(ceiling)
    options = {"state": [40, 100], "goal_state": [80, 180]}
    assert world.evaluate(4, seed=9, options=options)["success_rate"] == 100


@pytest.mark.parametrize(
    "space",
    [
        gym.spaces.Discrete(3, start=-1),
        gym.spaces.Discrete(3, start=2),
        gym.spaces.MultiDiscrete([3, 2], start=[-1, 1]),
        gym.spaces.MultiBinary(3),
        gym.spaces.Box(-2, 2, (2,), np.int64),
    ],
    ids=str,
)
def test_discrete_actions_come_back_from_their_vectors(space):
    vectors = ActionVectors.of(space)
    layout = {"action_groups": vectors.groups, "lowest_choice": vectors.lowest_choice}
    spec = Spec(action_size=len(vectors.low), discrete=True, **layout)
    space.seed(0)
    actions = np.array([[space.sample() for _ in range(20)]])
    assert np.array_equal(vectors.to_env(spec.action_vectors(actions)), actions)
    assert space.contains(vectors.to_env(np.zeros((1, spec.action_size)))[0])


@pytest.mark.parametrize("solver", DISCRETE)
def test_several_discrete_choices_are_planned_together(solver):
    class Wants(WorldModel):
        """Rewards the choices (2, 1), and still more a second choice of 2, which the env does not have."""

        latent_size = 1
        encode = WorldModel.vectors

        def predict(self, state, action):
            return state

        def outcome(self, state, action, following):
            return action @ torch.tensor([0.0, 0, 1, 0, 1, 5]), torch.ones(len(state))

    spec = Spec(vectors={"x": 1}, action_size=6, discrete=True, action_groups=2, has_reward=True)
    assert spec.action_vectors(np.array([[[2, 1]]])).tolist() == [[[0, 0, 1, 0, 1, 0]]]
    policy = swm.WorldModelPolicy(Wants(spec), solver, horizon=2)
    policy.set_env(SimpleNamespace(single_action_space=gym.spaces.MultiDiscrete([3, 2])))
    policy.reset(np.arange(2))
    running = np.zeros(2, bool)
    actions = policy.get_action({"x": np.zeros((2, 1)), "terminated": running, "truncated": running})
    assert actions.tolist() == [[2, 1], [2, 1]]


@pytest.mark.parametrize("env", ["swm/PushT-Discrete-v1", "swm/PendulumControl-v1", "Hopper-v5"])
def test_true_simulator_predicts_the_states_and_rewards_of_its_world(env):
    if env == "Hopper-v5":
        pytest.importorskip("mujoco")
    model = SimulatorModel(env, frameskip=3)
    world = swm.World(env, 2, None)
    world.set_policy(swm.WorldModelPolicy(model, num_samples=8, topk=2, n_steps=1, horizon=1))
    _, info = world.reset(seed=0)
    state = model.begin(encode_arrays(model, info)[:, None], torch.zeros(2, 0))
    actions = []
    reward = 0
    for _ in range(3):
        actions.append(world.policy.get_action(info))
        _, info = world.step(actions[-1])
        reward += info["reward"]
    block = torch.as_tensor(model.spec.action_vectors(np.stack(actions, 1))).float().flatten(1)
    following = model.predict(state, block)
    assert torch.equal(following[:, : model.latent_size], encode_arrays(model, info))
    if not model.spec.has_goal:
        np.testing.assert_allclose(model.outcome(state, block, following)[0], reward)


def test_true_simulator_refuses_a_reward_that_depends_on_the_goal():
    with pytest.raises(ValueError, match="depends on its goal"):
        SimulatorModel("swm/PushT-v1", plans_to_goals=False)


def test_true_simulator_plans_discrete_actions_for_reward():
    world = swm.World("swm/CartPoleControl-v1", 2, None, max_episode_steps=60)
    world.set_policy(swm.WorldModelPolicy(SimulatorModel("swm/CartPoleControl-v1", frameskip=2), n_steps=2))
    assert world.evaluate(2)["mean_return"] == 60  # random actions last about 22 steps


@pytest.mark.parametrize("env", ["swm/TwoRoom-v1", "swm/PushT-v1"])
def test_true_simulator_has_zero_prediction_error(env):
    key, value = ("agent.speed", 9) if "Room" in env else ("physics.friction", 2)
    suite = {"episodes": 4, "budget": 5, "scenarios": [{"name": "physics", "variation_values": {key: value}}]}
    for scenario in swm.OODEvaluator(SimulatorModel(env), suite, plan={"n_steps": 1}).run()["scenarios"]:
        assert scenario["metrics"]["prediction_error"]["mean"] == 0
        assert scenario["floors"]["nothing_moves"]["prediction_error"]["mean"] > 10


@pytest.mark.parametrize("samples", [1, 64, 100, 300, 1000])
def test_the_usual_numbers_of_test_episodes_need_no_padding(root, samples):
    model = swm.load_model(root / "models/pusht")
    planner = planner_for(model, None, None, None, {"num_samples": samples, "topk": 1, "n_elite_keep": 0})
    assert 50 % chunks.chunk_sizes(model, planner).episodes == 0

"""Each mode's formula and distribution."""

import math
from statistics import NormalDist

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image

import stable_worldmodel as swm
from stable_worldmodel.shifts import Pipeline
from stable_worldmodel.shifts.schedules import Schedule

VECTOR = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
IMAGE = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8)


def observe(mode, values, space=VECTOR, schedule=None, **params):
    """Shift (steps, episodes, ...) values."""
    pipeline = Pipeline([swm.ShiftSpec("observation", mode, params, schedule)], {"observation": space})
    pipeline.start(np.arange(len(values[0])))
    shown = []
    for pipeline.t, value in enumerate(np.asarray(values, space.dtype)):
        shown.append(pipeline.observe({"observation": value})["observation"])
    return np.array(shown)


def act(target, mode, actions, schedule=None, **params):
    space = gym.spaces.Box(-100, 100, np.shape(actions)[2:])
    pipeline = Pipeline([swm.ShiftSpec(target, mode, params, schedule)], {}, space)
    pipeline.start(np.arange(len(actions[0])))
    return np.array([pipeline.act(action) for action in np.asarray(actions, np.float32)])


def follows(samples, cdf):
    """Kolmogorov-Smirnov at the 0.1% level."""
    ordered = np.sort(np.ravel(samples))
    gap = np.abs(np.vectorize(cdf)(ordered) - (np.arange(len(ordered)) + 0.5) / len(ordered)).max()
    return gap < 1.95 / math.sqrt(len(ordered))


def uniform(low, high):
    return lambda x: (x - low) / (high - low)


ZEROS = np.zeros((10, 500, 4))


@pytest.mark.parametrize(
    ("mode", "params", "cdf"),
    [
        ("gauss", {}, NormalDist(0, 0.05).cdf),
        ("gauss", {"mu": 1, "sigma": 2}, NormalDist(1, 2).cdf),
        ("uniform", {}, uniform(-0.1, 0.1)),
        ("uniform", {"range": 2, "low": 1}, uniform(1, 2)),
    ],
)
def test_noise_follows_its_distribution_and_is_white(mode, params, cdf):
    for noise in (observe(mode, ZEROS, **params), act("action", mode, ZEROS, **params)):
        assert follows(noise, cdf)
        for axis in range(3):
            assert abs(np.corrcoef(noise.ravel(), np.roll(noise, 1, axis).ravel())[0, 1]) < 0.03


@pytest.mark.parametrize(("params", "cdf"), [({}, uniform(-0.05, 0.05)), ({"sigma": 3}, NormalDist(0, 3).cdf)])
def test_bias_is_drawn_once_per_episode(params, cdf):
    offsets = observe("bias", ZEROS, **params)
    assert (offsets == offsets[0]).all() and follows(offsets[0], cdf)


def test_relative_scales_by_reference_or_running_deviation():
    assert follows(observe("relative", ZEROS, frac=0.5, ref_std=[1, 2, 4, 8]) / [0.5, 1, 2, 4], NormalDist().cdf)
    values = np.random.default_rng(0).normal(size=ZEROS.shape) * [1, 5, 20, 0]
    noise = observe("relative", values, frac=0.1) - values
    assert not noise[0].any() and not noise[..., 3].any()
    assert follows(noise[6, :, :3] / values[:7, :, :3].std(0, ddof=1), NormalDist(0, 0.1).cdf)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({}, [1, 1, 1, 1]),
        ({"type": "constant", "start": 0.5}, [0.5] * 4),
        ({"type": "Linear", "start": 1, "end": 3, "t0": 1, "t1": 3}, [1, 1, 2, 3]),
        ({"type": "step", "t1": 2}, [0, 0, 1, 1]),
        ({"type": "sine", "period": 4}, [0.5, 1, 0.5, 0]),
    ],
)
def test_schedule_scales_the_whole_perturbation(schedule, expected):
    assert [Schedule.parse(schedule)(t) for t in range(4)] == pytest.approx(expected)
    whole, scale = observe("gauss", ZEROS[:4], mu=3), np.reshape(expected, (4, 1, 1))
    np.testing.assert_allclose(observe("gauss", ZEROS[:4], schedule=schedule, mu=3), scale * whole, atol=1e-12)
    assert act("action", "shift", ZEROS[:4], schedule, value=2)[:, 0, 0] == pytest.approx(2 * np.array(expected))


def test_pixels_are_rounded_and_clipped():
    frames = np.stack([np.zeros(IMAGE.shape), np.full(IMAGE.shape, 254)])[None]
    assert np.unique(observe("shift", frames, IMAGE, shift=-3.4)).tolist() == [0, 251]
    assert np.unique(observe("shift", frames, IMAGE, shift=2.6)).tolist() == [3, 255]
    unit = gym.spaces.Box(0, 1, IMAGE.shape, np.float32)
    assert np.unique(observe("salt_pepper", frames / 508 + 0.25, unit, rate=1)).tolist() == [0, 1]


def test_sensor_faults():
    ramp = np.arange(10.0)[:, None, None] + ZEROS + 1
    assert (observe("dropout", ramp, rate=0.3) == 0).mean() == pytest.approx(0.3, abs=0.01)
    frozen = observe("freeze", ramp, rate=0.3)
    stuck = frozen[1:] == frozen[:-1]
    assert stuck.mean() == pytest.approx(0.3, abs=0.025) and (stuck | (frozen == ramp)[1:]).all()
    assert observe("quantize", ramp[:5], step=2.5)[:, 0, 0].tolist() == [0, 2.5, 2.5, 5, 5]
    assert observe("delay", ramp[:5], steps=2)[:, 0, 0].tolist() == [1, 1, 1, 2, 3]


def image(mode, frame, steps=1, episodes=1, **params):
    return observe(mode, np.broadcast_to(frame, (steps, episodes, *IMAGE.shape)), IMAGE, **params).astype(int)


def test_colour_shifts():
    assert image("brightness", [10, 100, 200], factor=2)[0, 0, 0, 0].tolist() == [20, 200, 255]
    assert image("contrast", [0, 100, 200], factor=0.5)[0, 0, 0, 0].tolist() == [50, 100, 150]
    assert image("hue", [200, 0, 0], degrees=120)[0, 0, 0, 0].tolist() == [0, 200, 0]
    assert image("grayscale", [200, 0, 0])[0, 0, 0, 0].tolist() == [60, 60, 60]
    speckled = image("salt_pepper", 128, episodes=50, rate=0.2)
    assert [(speckled == level).all(-1).mean() for level in (0, 255)] == pytest.approx([0.1, 0.1], abs=0.005)


def test_spatial_shifts():
    dot = np.zeros(IMAGE.shape)
    dot[16, 8] = 255
    column = image("blur", dot, sigma=1)[0, 0, :, :, 0].sum(1)
    assert column @ (np.arange(32) - 16) ** 2 / column.sum() == pytest.approx(1, abs=0.1)
    assert (image("blur", 200, sigma=20) == 200).all()
    assert np.argwhere(image("translate", dot, x=3, y=-2)[0, 0, :, :, 0]).tolist() == [[14, 11]]
    moved = np.argwhere(image("translate", dot, episodes=300, range=3)[0, ..., 0])[:, 1:] - [16, 8]
    assert np.unique(moved).tolist() == list(range(-3, 4))
    coarse = image("resolution", dot, factor=4)[0, 0]
    assert (coarse[16:20, 8:12] == 16).all() and coarse.sum() == 16 * 16 * 3


def test_motion_blur_smears_along_its_direction():
    dot = np.zeros(IMAGE.shape)
    dot[16, 8] = 255
    smeared = image("motion_blur", dot, length=4, degrees=0)[0, 0, :, :, 0]
    assert smeared[16, 6:11].tolist() == [51] * 5 and smeared.sum() == 255
    rising = np.argwhere(image("motion_blur", dot, length=6, degrees=45)[0, 0, :, :, 0])
    assert rising[[0, -1]].tolist() == [[14, 10], [18, 6]]
    assert (image("motion_blur", 200, episodes=8, length=90) == 200).all()


def test_fog_lets_its_share_of_the_scene_through():
    shows = 1 - image("fog", 0, steps=2, episodes=100, density=1, color="white") / 255
    assert -np.log(shows).mean() == pytest.approx(1, abs=0.05)
    assert np.array_equal(shows[0], shows[1]) and shows[0].std(axis=(1, 2)).min() > 0.05


def test_jpeg_is_what_a_file_of_that_quality_holds(tmp_path):
    frame = np.random.default_rng(0).integers(0, 256, IMAGE.shape).astype(np.uint8)
    Image.fromarray(frame).save(tmp_path / "a.jpg", quality=15)
    with Image.open(tmp_path / "a.jpg") as file:
        assert np.array_equal(image("jpeg", frame, quality=15)[0, 0], file)
    assert np.array_equal(image("jpeg", frame, quality=100)[0, 0], frame)
    gray = gym.spaces.Box(0, 1, (32, 32, 1), np.float32)
    assert observe("jpeg", np.full((1, 1, 32, 32, 1), 0.5), gray) == pytest.approx(0.5, abs=0.01)


def test_a_blank_camera_shows_nothing():
    assert not image("blank", (9, 99, 200)).any()


def test_occlusion_has_its_area_and_moves_only_if_asked():
    fixed, moving = (
        image(mode, 0, 40, 5, size=0.25, color="red")[..., 0] > 0 for mode in ("occlusion", "moving_occlusion")
    )
    assert (fixed.sum((2, 3)) == 64).all() and (moving.sum((2, 3)) == 64).all()
    assert (fixed == fixed[0]).all() and (moving[0] != moving[3]).any((1, 2)).all()


def test_background_is_replaced_and_objects_are_not(tmp_path):
    frame = np.full(IMAGE.shape, 200)
    frame[4:9, 4:9] = (255, 0, 0)
    for texture in ("clouds", "checker", "stripes"):
        shown = image("background", frame, 2, 2, texture=texture)
        assert (shown[..., 4:9, 4:9, :] == (255, 0, 0)).all() and shown[0, 0, 10:].std((0, 1)).max() > 5
        assert np.array_equal(shown[0], shown[1]) and not np.array_equal(shown[0, 0], shown[0, 1])
    Image.new("RGBA", (50, 20), (0, 9, 99, 255)).save(tmp_path / "b.png")
    assert (image("background", frame, image=tmp_path / "b.png")[0, 0, 10:] == (0, 9, 99)).all()


def test_action_shifts():
    assert act("action", "oppose", [[[3, 4], [0, 0]]], eps=1)[0] == pytest.approx(np.array([[2.4, 3.2], [0, 0]]))
    assert act("action", "rotate", [[[1, 0]]], degrees=90)[0, 0] == pytest.approx([0, 1], abs=1e-6)
    assert act("action", "shift", [[[99, 0]]], shift=5)[0, 0].tolist() == [100, 5]


def test_latency():
    ramp = np.arange(1.0, 13)[:, None, None] + np.zeros((600, 1))
    assert act("latency", "fixed", ramp, steps=2)[:5, 0, 0].tolist() == [1, 1, 1, 2, 3]
    delays = (ramp - act("latency", "buffer", ramp, low=1, high=3))[4:]
    assert (delays == delays[0]).all() and np.bincount(delays[0, :, 0].astype(int)) == pytest.approx(
        [0, 200, 200, 200], abs=40
    )
    jittered = act("latency", "buffer", ramp, high=3, resample="step")
    assert (np.diff(jittered, axis=0) >= 0).all() and np.unique(ramp - jittered).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("mode", "params", "expected"),
    [
        ("shift", {"shift": 1}, [2, 2, 2, 2, 2]),
        ("delay", {"steps": 2}, [0, 2, 0, 2, 1]),
        ("delay", {"steps": 2, "release": "shift"}, [0, 0, 1, 1, 3]),
    ],
)
def test_reward_shifts(mode, params, expected):
    env = swm.make_robust("CartPole-v1", [swm.ShiftSpec("reward", mode, params)], max_episode_steps=5)
    env.reset(seed=0)
    assert [env.step(t % 2)[1] for t in range(5)] == expected


@pytest.mark.parametrize(
    ("mode", "params", "cdf"),
    [
        ("gauss", {}, NormalDist(5, 0.5).cdf),
        ("uniform", {}, uniform(4, 6)),
        ("uniform", {"low": 2, "high": 9, "operation": "set", "nominal": 5}, uniform(2, 9)),
        ("loguniform", {"low": 0.5, "high": 2}, lambda x: math.log(x / 2.5, 4)),
    ],
)
def test_dynamics_draws_follow_their_distribution(mode, params, cdf):
    shifts = [swm.ShiftSpec("dynamics", mode, {"param": "agent.speed", **params})]
    assert follows(
        swm.World("swm/TwoRoom-v1", 2000, None, shifts=shifts).reset(seed=0)[1]["variation.agent.speed"], cdf
    )


@pytest.mark.parametrize("space", [VECTOR, IMAGE])
def test_adversary_beats_uniform_noise_within_its_ball_and_leaves_no_gradient(space):
    torch.manual_seed(0)
    size, eps = math.prod(space.shape), 4
    actor = torch.nn.Sequential(torch.nn.Linear(size, 16), torch.nn.Softplus(), torch.nn.Linear(16, 3))
    values = np.random.default_rng(0).integers(0, 256, (1, 20, *space.shape))

    def moved(shown):
        assert np.abs(shown - values).max() <= eps + 1e-9
        actions = [actor(torch.tensor(each[0].reshape(20, -1)).float()) for each in (shown, values)]
        return (actions[0] - actions[1]).norm(dim=1)

    with torch.inference_mode():
        once, attacked = (observe("adversarial", values, space, eps=eps, steps=n, actor=actor) for n in (1, 10))
    assert moved(attacked).mean() > 2 * moved(observe("uniform", values, space, range=eps)).mean()
    assert moved(attacked).mean() >= moved(once).mean()
    assert all(weights.grad is None for weights in actor.parameters())


def test_adversary_returns_its_best_iterate():
    tried = []

    def bumpy(flat):
        tried.append((9 * flat.detach()).sin())
        return (9 * flat).sin()

    shown = observe("adversarial", ZEROS[:1, :50], eps=1, steps=5, actor=bumpy)
    best = torch.stack(tried).square().sum(-1).amax(0)
    np.testing.assert_allclose((np.sin(9 * shown[0]) ** 2).sum(1), best, atol=1e-4)

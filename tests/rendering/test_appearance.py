"""The appearance factors and the default view of any MuJoCo model."""

import numpy as np
import pytest
from PIL import Image

from stable_worldmodel import envs
from stable_worldmodel.envs.views import View

SHAPE = (64, 64)
FLOOR = '<geom type="plane" size="3 3 .1"/>'
SLIDE = '<joint name="drive" type="slide" axis="1 0 0"/>'


def masks(env, state=None):
    state = env.state if state is None else state
    return env.render_view(state, env.variation_space.defaults(len(state)), SHAPE, View("mask"))


def agent_in(env, state=None):
    return masks(env, state) == 1 + env.mask_names.index("agent")


@pytest.mark.parametrize("camera", ["pinhole", "orthographic", "calibrated", "close", "Hopper-v5"])
def test_every_appearance_and_geometry_factor_changes_the_pixels(everything_file, camera):
    env = envs.make_batch(camera) if camera == "Hopper-v5" else envs.make_batch(str(everything_file), camera=camera)
    env.reset(np.arange(1), {"variation_values": {"distractor.number": 2}})
    factors = env.factors | {"step_idx": np.array([5])}
    plain = env.render(env.state, factors, (96, 96))
    leaves = env.variation_space.leaves
    in_view = {env.mask_names[label - 1] for label in np.unique(masks(env)) if label}
    for key, leaf in leaves.items():
        is_seen = key.split(".")[0] in in_view or key.startswith(("camera", "light", "distractor", "background"))
        if (leaf.kind == "appearance" and is_seen) or (leaf.kind == "geometry" and camera == "Hopper-v5"):
            other = leaf.range[0] if (leaf.range[1] == leaf.init_value).all() else leaf.range[1]
            assert (env.render(env.state, factors | {key: other[None]}, (96, 96)) != plain).any(), key
    assert ("background.color" in leaves) == (camera in ("close", "Hopper-v5"))
    assert "background.image" in leaves


def test_a_parts_interior_has_its_labelled_colour(everything_file):
    env = envs.make_batch(str(everything_file), camera="pinhole")
    env.reset(np.arange(4), {"variation": [f"{part}.color" for part in env.mask_names]})
    frames = env.frames((128, 128)).astype(int)
    labels = env.render_view(env.state, env.factors, (128, 128), View("mask"))
    for label, part in enumerate(env.mask_names, start=1):
        for frame, mask, color in zip(frames, labels == label, env.factors[f"{part}.color"], strict=True):
            errors = np.abs(frame[mask] - color).max(axis=1)
            if part != "glass":
                assert errors.min() <= 3, part
                faint_checker = 0.22 if part == "floor" else 0
                assert np.median(errors) <= max(0.12, faint_checker) * color.max(), part


def test_each_texture_is_another_picture():
    env = envs.make_batch("Hopper-v5")
    for key in ("floor.texture", "agent.texture"):
        count = env.variation_space[key].limits[1] + 1
        env.reset(np.zeros(count, int), None, {key: np.arange(count)})
        assert len({frame.tobytes() for frame in env.frames((96, 96))}) == count


@pytest.mark.parametrize("elevation", [-5, -90])
def test_a_users_picture_stands_behind_the_agent(scene, tmp_path, elevation):
    (tmp_path / "pictures").mkdir()
    picture = np.random.default_rng(0).integers(0, 256, (*SHAPE, 3), np.uint8)
    Image.fromarray(picture).save(tmp_path / "pictures" / "noise.png")
    camera = {"lookat": (0, 0, 0.3), "distance": 2, "elevation": elevation}
    world = f'{FLOOR}<body pos="0 0 .3">{SLIDE}<geom size=".2"/></body>'
    env = scene(world, camera=camera, backgrounds=tmp_path / "pictures")
    env.reset(np.arange(1), {"variation_values": {"background.image": 1}})
    behind = masks(env)[0] == 0 if elevation == -5 else ~agent_in(env)[0]
    np.testing.assert_array_equal((env.frames(SHAPE)[0] == picture).all(axis=-1), behind)


def test_distractors_and_shake_move_with_the_steps():
    env = envs.make_batch("Hopper-v5")

    def distinct_frames(**values):
        pins = {key.replace("_", ".", 1): value for key, value in values.items()}
        env.reset(np.zeros(4, int), {"variation_values": pins})
        frames = env.render(env.state, env.factors | {"step_idx": np.arange(4)}, SHAPE)
        return len({frame.tobytes() for frame in frames})

    assert distinct_frames(distractor_number=3) == 1
    assert distinct_frames(distractor_number=3, distractor_speed=0.02) == 4
    assert distinct_frames(camera_shake=0.01) == 4


def test_the_picture_follows_the_cameras_shift_and_roll(scene):
    env = scene(f'<camera pos="0 -2 0" xyaxes="1 0 0 0 0 1"/><body pos=".4 0 0">{SLIDE}<geom size=".1"/></body>')

    def place(values):
        env.reset(np.arange(1), {"variation_values": values})
        rows, columns = np.nonzero(env.render_view(env.state, env.factors, SHAPE, View("mask"))[0])
        return np.array([columns.mean(), rows.mean()]) - 31.5

    right, _ = place({})
    assert place({"camera.position_delta": (0.1, 0.1, 0)}) == pytest.approx((right - 6.4, 6.4), abs=0.5)
    assert place({"camera.roll": 90}) == pytest.approx((0, -right), abs=0.5)


def test_markers_are_left_out_with_their_shadows(scene):
    world = f'<light pos="0 0 3"/>{FLOOR}<body pos="0 0 .3">{SLIDE}<geom size=".2"/></body>'
    marker = '<body name="target" pos=".5 0 .3"><geom size=".1" rgba="1 0 0 1"/></body>'
    camera = {"lookat": (0, 0, 0), "distance": 2}
    without = scene(world, camera=camera).frames(SHAPE)
    assert (scene(world + marker, camera=camera).frames(SHAPE) != without).any()
    np.testing.assert_array_equal(scene(world + marker, camera=camera, markers="target").frames(SHAPE), without)


@pytest.mark.parametrize(
    "useless",
    [
        '<camera pos="0 -2 .3" xyaxes="-1 0 0 0 0 1"/>',
        '<camera pos="0 -200 .3" xyaxes="1 0 0 0 0 1"/>',
        '<camera pos="0 -2 .3" xyaxes="1 0 0 0 0 1"/><geom type="box" size="1 .01 1" pos="0 -1.5 0"/>',
    ],
    ids=["looks away", "too far", "behind a wall"],
)
def test_the_default_view_passes_over_a_camera_that_misses_the_agent(scene, useless):
    world = f'{FLOOR}{useless}<body pos="0 0 .3">{SLIDE}<geom size=".2"/></body>'
    assert agent_in(scene(world, camera=0)).sum() <= 4
    assert agent_in(scene(world)).sum() >= 20


@pytest.mark.parametrize("own_camera", ["", '<camera pos="0 -2 1" xyaxes="1 0 0 0 .4 1"/>'])
def test_the_default_view_stands_still_until_the_agent_would_leave_it(scene, own_camera):
    joints = f'{SLIDE}<joint type="slide" axis="0 1 0"/>'
    env = scene(f'{FLOOR}{own_camera}<body pos="0 0 .3">{joints}<geom size=".2"/></body>')
    state = np.repeat(env.state, 7, axis=0)
    state[:, :2] = [(0, 0), (0.04, 0), (50, 0), (-50, 0), (0, 50), (0, -50), (900, 900)]
    agent = agent_in(env, state)
    assert (agent.mean(axis=(1, 2)) > 0.01).all()
    assert not agent[:, [0, -1]].any() and not agent[:, :, [0, -1]].any()
    depths = env.render_view(state[:2], env.variation_space.defaults(2), SHAPE, View("depth"))
    around = ~agent[0] & ~agent[1]
    assert (agent[0] != agent[1]).any()
    np.testing.assert_array_equal(depths[0][around], depths[1][around])


@pytest.mark.parametrize("axis", ["1 0 0", "0 1 0", "0 0 1"])
def test_the_default_view_shows_a_whole_swing_from_a_side_that_tells_its_angles_apart(scene, axis):
    tip = "0 1 0" if axis == "1 0 0" else "1 0 0"
    arm = f'<geom type="capsule" size=".05" fromto="0 0 0 {tip}"/>'
    env = scene(f'<body pos="5 5 2"><joint name="drive" axis="{axis}"/>{arm}</body>')
    state = np.repeat(env.state, 12, axis=0)
    state[:, 0] = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    agent = agent_in(env, state)
    assert not agent[:, [0, -1]].any() and not agent[:, :, [0, -1]].any()
    rows, columns = np.nonzero(agent.any(axis=0))
    assert min(np.ptp(rows), np.ptp(columns)) > 20


def test_the_default_view_takes_in_a_small_agents_arena_and_its_objects(scene):
    walls = "".join(f'<geom type="box" size=".02 .5 .05" pos="{x} 0 .05"/>' for x in (-0.5, 0.5))
    block = '<body name="block" pos="0 -.6 .03"><freejoint/><geom type="box" size=".03 .03 .03"/></body>'
    env = scene(f'{FLOOR}{walls}<body pos="0 0 .03">{SLIDE}<geom size=".03"/></body>{block}')
    state = np.repeat(env.state, 3, axis=0)
    state[:, 0] = (-0.4, 0, 0.4)
    block_masks = masks(env, state) == 1 + env.mask_names.index("block")
    assert block_masks[0].any() and (block_masks == block_masks[0]).all()
    assert agent_in(env, state).any(axis=(1, 2)).all()

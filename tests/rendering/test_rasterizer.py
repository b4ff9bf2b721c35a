"""The default renderer, against geometry and against MuJoCo's own ray casts. Nothing here needs OpenGL."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mujoco
import numpy as np
import pytest
from PIL import Image

import stable_worldmodel as swm
from stable_worldmodel import envs
from stable_worldmodel.envs.views import View
from stable_worldmodel.variation import take

FRONT = '<camera pos="0 -2 0" xyaxes="1 0 0 0 0 1"/>'
SLIDE = '<joint name="drive" type="slide" axis="1 0 0"/>'
FLAT_LIGHT = '<visual><headlight ambient="1 1 1" diffuse="0 0 0" specular="0 0 0"/></visual>'


def draw(env, kind="pixels", shape=(64, 64), state=None):
    state = env.state if state is None else state
    return env.render_view(state, take(env.factors, np.zeros(len(state), int)), shape, View(kind))


def moved(env, positions):
    state = np.repeat(env.state, len(positions), axis=0)
    state[:, 0] = positions
    return state


def every_look(env):
    return {"variation": [key for key, leaf in env.variation_space.leaves.items() if leaf.kind == "appearance"]}


@pytest.fixture(scope="module")
def everything(everything_file):
    return envs.make_batch(str(everything_file), camera="pinhole", reset_noise=0)


def test_depths_are_where_mujocos_rays_meet_the_scene(everything):
    everything.reset(np.arange(1))
    model = everything.model
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    side = 96
    rows, columns = np.mgrid[:side, :side].reshape(2, -1) + 0.5
    focal = side / 2 / np.tan(np.radians(model.cam_fovy[0]) / 2)
    rays = np.column_stack([columns - side / 2, side / 2 - rows, np.full(side**2, -focal)]) / focal
    rays = rays @ data.cam_xmat[0].reshape(3, 3).T
    geoms = np.zeros(len(rays), np.int32)
    distances = np.zeros(len(rays))
    mujoco.mj_multiRay(
        model, data, data.cam_xpos[0], rays.ravel(), None, True, -1, geoms, distances, None, len(rays), 99
    )

    agrees = np.isclose(draw(everything, "depth", (side, side)).ravel(), distances, rtol=1 / focal)  # a pixel's width
    masks = draw(everything, "mask", (side, side)).ravel()
    for geom in range(model.ngeom):
        # Rays pass through sites, flexes and tendons, which hide a little of each geom.
        own = (geoms == geom) & (masks == 1 + everything.mask_names.index(everything.parts.geoms[geom]))
        assert own.sum() > 0.8 * (geoms == geom).sum() > 20, geom
        assert agrees[own].mean() > 0.97, geom


def test_a_frame_depends_on_its_row_alone(everything):
    everything.reset(np.arange(12), [every_look(everything), None, {"variation": ["geom", "light"]}] * 4)
    factors = everything.factors | {"step_idx": np.arange(12)}
    shape = (220, 210)  # enough for several threads
    frames = everything.render(everything.state, factors, shape)
    assert len({frame.tobytes() for frame in frames}) == 9

    def alone(row):
        return everything.render(everything.state[[row]], take(factors, [row]), shape)[0]

    with ThreadPoolExecutor(3) as threads:
        np.testing.assert_array_equal(list(threads.map(alone, range(11, -1, -1))), frames[::-1])
    assert everything.render(everything.state[:0], take(factors, slice(0)), shape).shape == (0, *shape, 3)


def test_frames_are_those_that_datasets_have_recorded(everything):
    """A dataset replays only with the renderer that drew it. A renderer that draws otherwise needs a new name."""
    everything.reset(np.arange(3), [None, every_look(everything), every_look(everything)])
    recorded = np.asarray(Image.open(Path(__file__).with_name("everything.png")))
    assert everything.renderer == "swm-raster"
    assert (np.hstack(everything.frames((48, 64))) != recorded).mean() < 0.001


@pytest.mark.parametrize("renderer", ["raster", "smooth"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (41, 7)])
def test_any_image_size_shows_the_middle_of_the_view(scene, renderer, shape):
    env = scene(f'{FRONT}<body>{SLIDE}<geom size=".7" rgba="1 0 0 1"/></body>', FLAT_LIGHT, renderer=renderer)
    middle = (0, shape[0] // 2, shape[1] // 2)
    assert draw(env, shape=shape)[middle].tolist() == [255, 0, 0]
    assert draw(env, "mask", shape)[middle] == 1


def test_smoothing_blends_edges_alone(scene):
    world = f'{FRONT}<body>{SLIDE}<geom size=".5" rgba="1 1 1 1"/></body>'
    sharp = draw(scene(world, FLAT_LIGHT))
    smooth = draw(scene(world, FLAT_LIGHT, renderer="smooth"))
    assert np.unique(sharp).tolist() == [0, 255]
    assert np.unique(smooth).tolist() == [0, 64, 128, 191, 255]
    assert smooth.mean() == pytest.approx(sharp.mean(), rel=0.02)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_a_scene_looks_the_same_at_any_scale(scene, scale):
    def at(size):
        mesh = f'<asset><mesh name="m" builtin="supertorus" params="24 .4 1 1" scale="{size} {size} {size}"/></asset>'
        return scene(
            f"""<light directional="true" dir=".3 .3 -1"/><geom type="plane" size="{9 * size} {9 * size} 1"/>
            <body pos="0 0 {2 * size}"><inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>
            <joint name="drive" axis="0 1 0"/><geom type="mesh" mesh="m"/>
            <geom type="capsule" size="{0.3 * size}" fromto="0 0 0 {3 * size} 0 0"/></body>""",
            mesh,
        )

    usual = at(1.0)
    scaled = at(scale)
    assert (draw(usual, "mask") == 1 + usual.mask_names.index("agent")).mean() > 0.03
    assert np.abs(draw(scaled).astype(int) - draw(usual)).mean() < 0.5
    assert np.isclose(draw(scaled, "depth"), scale * draw(usual, "depth"), rtol=1e-3).mean() > 0.995


@pytest.mark.parametrize(
    "ground", ['type="box" size="50 50 1" pos="0 0 -1.5"', 'type="mesh" mesh="slab" pos="0 0 -1.5"']
)
def test_what_reaches_behind_the_camera_is_cut_and_not_dropped(scene, ground):
    corners = " ".join(f"{x} {y} {z}" for x in (-50, 50) for y in (-50, 50) for z in (-1, 1))
    header = f'<asset><mesh name="slab" vertex="{corners}"/></asset>'
    env = scene(f'{FRONT}<geom {ground}/><body pos="0 0 .5">{SLIDE}<geom size=".1"/></body>', header, camera=0)
    below_the_horizon = (np.arange(34, 64) + 0.5 - 32) / 32 * np.tan(np.radians(22.5))
    expected = np.tile(0.5 / below_the_horizon[:, None], 64)
    np.testing.assert_allclose(draw(env, "depth")[0, 34:], expected, rtol=1e-3)


@pytest.mark.parametrize(
    "rod", ['type="capsule" size=".002 .5"', 'type="cylinder" size=".002 .5"', 'type="box" size=".002 .002 .5"']
)
def test_a_rod_thinner_than_a_pixel_never_vanishes(scene, rod):
    env = scene(f"{FRONT}<body>{SLIDE}<geom {rod}/></body>", camera=0)
    masks = draw(env, "mask", state=moved(env, np.linspace(-0.05, 0.05, 41)))
    assert np.isin(masks[:, 16:48].sum(axis=2), (1, 2)).all()


def test_a_distant_floor_does_not_shimmer(scene):
    header = f"""{FLAT_LIGHT}<asset><material name="m" texture="t" texrepeat="5 5" texuniform="true" rgba="1 1 1 1"/>
        <texture name="t" type="2d" builtin="checker" rgb1="0 0 0" rgb2="1 1 1" width="64" height="64"/></asset>"""
    world = f"""<geom type="plane" size="0 0 1" material="m"/>
        <body pos="0 9 1">{SLIDE}<geom size="1"/><camera pos="0 -9 0" xyaxes="1 0 0 0 0 1"/></body>"""
    env = scene(world, header, camera=0)
    frames = draw(env, state=moved(env, np.linspace(0, 0.2, 9)))
    assert np.abs(frames[:, 34:39, :16].astype(int) - 127).max() <= 3
    assert frames[:, -1].std() > 20


def test_a_shadow_falls_where_the_light_is_blocked(scene):
    env = scene(
        f"""<light directional="true" dir="1 0 -1" pos="0 0 5" specular="0 0 0"/><geom type="plane" size="9 9 1"/>
        <camera pos="0 0 4" projection="orthographic" fovy="4"/><body pos="0 0 1">{SLIDE}<geom size=".3"/></body>""",
        '<visual><headlight diffuse="0 0 0" specular="0 0 0"/></visual>',
    )
    floor = draw(env, "mask")[0] == 1 + env.mask_names.index("floor")
    brightness = draw(env)[0, ..., 0]
    rows, columns = np.nonzero(floor & (brightness < (int(brightness[0, 0]) + brightness[32, 48]) / 2))
    pixels_per_metre = 16
    assert (rows.mean(), columns.mean()) == pytest.approx((31.5, 31.5 + pixels_per_metre), abs=0.5)
    assert len(rows) == pytest.approx(np.pi * np.sqrt(2) * (0.3 * pixels_per_metre) ** 2, rel=0.15)


def test_translucent_things_blend_from_back_to_front(scene):
    pane = '<geom type="box" size=".3 .01 .3" pos="0 {} 0" rgba="{}"/>'
    panes = pane.format(-0.5, "1 0 0 .5") + pane.format(0, "0 1 0 .5") + pane.format(0.5, "0 0 1 1")
    env = scene(f"{FRONT}<body>{SLIDE}{panes}</body>", FLAT_LIGHT)
    np.testing.assert_allclose(draw(env)[0, 32, 32], (191, 48, 16), atol=1)  # as in MuJoCo, each lets through 1/4


@pytest.mark.parametrize("lens", ['distortion="-.3 .1 .02 -.03"', 'projection="fisheye" distortion=".1"'])
def test_a_lens_bends_the_picture_by_its_formula(scene, lens):
    camera = f'<camera pos="0 -2 0" xyaxes="1 0 0 0 0 1" fovy="70" {lens}/>'
    env = scene(f'{camera}<body pos="1.2 0 .8">{SLIDE}<geom size=".08"/></body>', camera=0)
    x = 0.6
    y = -0.4
    squared = x * x + y * y
    if "fisheye" in lens:
        angle = np.arctan(np.sqrt(squared))
        bent = np.array([x, y]) * angle * (1 + 0.1 * angle**2) / np.sqrt(squared)
    else:
        tangential = (2 * 0.02 * x * y - 0.03 * (squared + 2 * x * x), 0.02 * (squared + 2 * y * y) - 2 * 0.03 * x * y)
        bent = np.array([x, y]) * (1 - 0.3 * squared + 0.1 * squared**2) + tangential
    rows, columns = np.nonzero(draw(env, "mask", (128, 128))[0])
    assert (columns.mean(), rows.mean()) == pytest.approx(63.5 + bent * 64 / np.tan(np.radians(35)), abs=0.6)


def test_a_diverged_state_harms_no_other_frame(everything):
    everything.reset(np.zeros(4, int))
    state = everything.state.copy()
    state[:3] = np.array([np.nan, np.inf, 1e30])[:, None]
    with np.errstate(all="ignore"):
        frames = everything.render(state, everything.factors, (32, 32))
    np.testing.assert_array_equal(frames[3], everything.frames((32, 32))[3])


def test_several_cameras_become_columns(everything_file, tmp_path):
    cameras = ["pinhole", {"name": "top", "elevation": -90, "distance": 4}]
    world = swm.World(everything_file, camera=cameras, depth=True, masks=True, image_shape=32, max_episode_steps=2)
    world.collect(tmp_path / "data.h5", episodes=1, progress=False)
    data = swm.data.load_dataset(tmp_path / "data.h5")
    for kind in ("pixels", "depth", "mask"):
        assert (data.get_col_data(f"{kind}.pinhole") != data.get_col_data(f"{kind}.top")).any()
    alone = swm.World(everything_file, camera="pinhole", image_shape=32).reset(seed=0)[0]["pixels"]
    np.testing.assert_array_equal(data.get_col_data("pixels.pinhole")[0], alone[0])


@pytest.mark.parametrize(
    ("camera", "message"),
    [
        ("pinhol", "Did you mean 'pinhole'"),
        (99, "from 0 to 6"),
        (["close", "close"], "name of its own"),
        ([], "from 1"),
    ],
)
def test_a_wrong_camera_is_named(everything_file, camera, message):
    with pytest.raises(ValueError, match=message):
        envs.make_batch(str(everything_file), camera=camera)

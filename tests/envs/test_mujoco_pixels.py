"""Both MuJoCo renderers."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel import envs
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.variation import take

SHAPE = (48, 64)
EVERYTHING = {"variation": ["all", "camera", "light", "geom", "body"]}


def make(env_id, renderer):
    env = envs.make_batch(env_id, renderer=renderer)
    env.reset(episode_seeds(0, range(1)))
    try:
        env.frames(SHAPE)
    except ImportError as error:
        pytest.skip(str(error))
    return env


@pytest.fixture(scope="module", params=["warp", "opengl"])
def hopper(request):
    env = make("Hopper-v5", request.param)
    yield env
    env.close()


def test_every_appearance_and_geometry_factor_changes_the_pixels(hopper):
    hopper.reset(episode_seeds(0, range(1)))
    plain, leaves = hopper.frames((96, 96)), hopper.variation_space.leaves
    for key, leaf in leaves.items():
        if leaf.kind in ("appearance", "geometry"):
            changed = hopper.render(hopper.state, hopper.factors | {key: leaf.range[1][None]}, (96, 96))
            assert (changed != plain).any(), key
    np.testing.assert_array_equal(hopper.frames((96, 96)), plain)


def test_each_floor_texture_is_another_picture(hopper):
    count = hopper.variation_space["floor.texture"].limits[1] + 1
    hopper.reset(np.zeros(count, int), None, {"floor.texture": np.arange(count)})
    assert len({frame.tobytes() for frame in hopper.frames(SHAPE)}) == count


def test_a_frame_depends_on_its_row_alone(hopper):
    count = 70 if hopper.renderer == "mujoco-warp" else 4  # more than one launch
    hopper.reset(episode_seeds(0, range(count)), [EVERYTHING, None] * (count // 2))
    frames = hopper.frames(SHAPE)
    for row in (count - 1, 2, 1):
        alone = hopper.render(hopper.state[[row]], take(hopper.factors, [row]), SHAPE)
        np.testing.assert_array_equal(alone[0], frames[row])
    with ThreadPoolExecutor(1) as other_thread:
        np.testing.assert_array_equal(other_thread.submit(hopper.frames, SHAPE).result(), frames)
    assert hopper.render(hopper.state[:0], take(hopper.factors, slice(0)), SHAPE).shape == (0, *SHAPE, 3)


@pytest.mark.parametrize("renderer", ["warp", "opengl"])
def test_surfaces_that_face_the_camera_have_their_labelled_colours(renderer):
    env = make("swm/Reacher-v1", renderer)
    pins = {"agent.color": (100, 200, 30), "finger.color": (10, 40, 250), "background.color": (77, 0, 131)}
    env.reset(episode_seeds(0, range(1)), {"variation_values": pins, "state": [0, 0, 0, 0]})
    frame = env.frames((129, 129))[0]
    for (row, column), color in zip([(64, 80), (64, 119), (5, 5)], pins.values(), strict=True):
        np.testing.assert_allclose(frame[row, column], color, atol=2)
    env.close()


@pytest.mark.parametrize("env_id", ["swm/CheetahDMControl-v0"])
def test_opengl_looks_like_the_suites_own_picture(env_id):
    env = make(env_id, "opengl")
    script = """
import sys, numpy as np
from dm_control import suite
env = suite.load("cheetah", "run", task_kwargs={"random": 0})
env.reset()
sys.stdout.buffer.write(env.physics.render(48, 64, camera_id=0).tobytes())
"""
    backend = {"MUJOCO_GL": "egl"} if sys.platform == "linux" else {}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=backend | dict(os.environ))
    if done.returncode:
        pytest.skip("dm_control cannot render here")
    theirs = np.frombuffer(done.stdout, np.uint8).reshape(*SHAPE, 3)
    assert np.abs(env.frames(SHAPE)[0].astype(int) - theirs).mean() < 0.5
    env.close()


def test_a_preset_backend_is_respected_and_its_library_named(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    monkeypatch.setitem(sys.modules, "mujoco.osmesa", None)
    with pytest.raises(ImportError, match="libOSMesa") as error:
        swm.World("swm/Reacher-v1", renderer="opengl").reset()
    assert "egl" not in str(error.value)


def test_threads_change_no_byte_and_the_file_replays(tmp_path):
    world = swm.World("Hopper-v5", image_shape=SHAPE, max_episode_steps=20)
    files = [tmp_path / f"{workers}.h5" for workers in (1, 3)]
    for path in files:
        world.collect(path, 9, options={"variation": ["all"]}, workers=int(path.stem))
    with h5py.File(files[0]) as one, h5py.File(files[1]) as three:
        for name in one:
            np.testing.assert_array_equal(one[name][:], three[name][:])
        factors = {key: one[f"variation.{key}"][:] for key in world.envs.variation_space.leaves}
        np.testing.assert_array_equal(world.envs.render(one["sim_state"][:], factors, SHAPE), one["pixels"][:])
        assert "mujoco-warp" in str(dict(one.attrs))


UNUSUAL = """
<mujoco>
  <compiler fusestatic="true" meshdir="assets"/>
  <option><flag sleep="enable"/></option>
  <asset><mesh name="wedge" file="wedge.obj"/></asset>
  <default><geom type="capsule" fromto="0 0 0 .3 0 0" size=".05"/></default>
  <worldbody>
    <flexcomp name="cloth" type="grid" count="3 3 1" spacing=".2 .2 .2" pos="0 1 1" dim="2" radius=".02">
      <edge equality="true"/><pin id="0"/>
    </flexcomp>
    <body pos="0 0 .5"><joint name="j" axis="0 1 0"/><geom/><body pos=".3 0 0"><site size=".1"/></body></body>
    <body name="odd.name/1" pos="-.5 0 .5"><joint type="ball"/><geom/></body>
    <site type="box" size=".1 .1 .1"/>
  </worldbody>
  <actuator><position joint="j" kp="10" timeconst=".1" delay="0.1" nsample="60"/></actuator>
</mujoco>
"""


def test_an_mjcf_file_with_unusual_features_replays(tmp_path):
    (tmp_path / "assets").mkdir()
    corners = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\n"
    (tmp_path / "assets" / "wedge.obj").write_text(corners + "f 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n")
    (tmp_path / "unusual.xml").write_text(UNUSUAL)
    world = swm.World(tmp_path / "unusual.xml", 2)
    assert "odd_name_1.color" in world.envs.variation_space.curated
    world.reset(seed=0, options=EVERYTHING)
    infos = [world.step()[1] for _ in range(6)]
    world.reset(seed=0, options={**EVERYTHING, "state": infos[2]["sim_state"]})
    for info in infos[3:]:
        again = world.step(info["action"])[1]
    for name in ("sim_state", "pixels"):
        np.testing.assert_array_equal(again[name], infos[-1][name])
        assert (again[name] != infos[0][name]).any()

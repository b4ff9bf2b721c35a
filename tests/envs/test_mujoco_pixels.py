"""Stored MuJoCo frames can be drawn again from their states."""

import h5py
import numpy as np

import stable_worldmodel as swm

SHAPE = (48, 64)
EVERYTHING = {"variation": ["all", "camera", "light", "geom", "body"]}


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
        assert "swm-raster" in str(dict(one.attrs))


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

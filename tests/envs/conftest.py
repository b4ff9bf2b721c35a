from importlib.util import find_spec

import pytest

from stable_worldmodel import envs

EXTRAS = {"dmc": "dm_control", "robotics": "gymnasium_robotics", "ogbench": "ogbench"}

CART = """
<mujoco>
  <option timestep="0.01" gravity="0 0 {gravity}"/>
  <worldbody>
    <light pos="0 0 3" dir="0.3 0.2 -1" directional="true"/>
    <camera name="side" pos="0 -2.5 0.8" xyaxes="1 0 0 0 0.2 1"/>
    <geom name="ground" type="plane" size="4 4 .1" friction="{floor}" rgba=".3 .5 .3 1"/>
    <body name="sled" pos="0 0 .1">
      <joint name="slide" type="slide" axis="1 0 0" damping="{damping}"/>
      <joint name="lift" type="slide" axis="0 0 1"/>
      <geom name="sled" type="box" size=".3 .1 .1" mass="2" friction="{sled}"/>
      <body name="pole" pos="0 0 .1">
        <joint name="hinge" axis="0 1 0"/>
        <geom name="pole" type="capsule" fromto="0 0 0 .1 0 .6" size="{radius}" mass="{mass}"
              contype="0" conaffinity="0"/>
        <body name="bob" pos=".1 0 {height}"><geom size=".1" mass=".1" contype="0" conaffinity="0"/></body>
      </body>
    </body>
  </worldbody>
  <actuator><motor name="drive" joint="slide" gear="{gear}" ctrlrange="-1 1"/></actuator>
</mujoco>
"""
NOMINAL = {
    "gravity": -9.81,
    "floor": 0.3,
    "sled": 0.6,
    "damping": 1,
    "height": 0.6,
    "radius": 0.08,
    "mass": 0.5,
    "gear": 40,
}


@pytest.fixture
def write_cart(tmp_path):
    """Writes the MJCF file of a sled with a pole, with any of its numbers changed."""

    def write(name="cart.xml", **changes):
        path = tmp_path / name
        path.write_text(CART.format(**NOMINAL | changes))
        return path

    return write


def pytest_runtest_setup(item):
    """A test whose `env_id` needs a missing extra is skipped."""
    entry = envs.registered().get(getattr(getattr(item, "callspec", None), "params", {}).get("env_id"))
    for extra, module in EXTRAS.items():
        if entry and f"(extra {extra})" in entry.about and not find_spec(module):
            pytest.skip(f"needs the {extra} extra")

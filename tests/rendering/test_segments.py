"""What the renderers say of each rigid thing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stable_worldmodel as swm
from stable_worldmodel.envs.views import MAIN_VIEW
from stable_worldmodel.rendering.segments import CENTRE, SIZE, measure


@given(st.integers(0, 2**32), st.integers(3, 20), st.integers(3, 20), st.integers(1, 5))
def test_measures_equal_their_definitions(seed, height, width, cell):
    rng = np.random.default_rng(seed)
    mask = np.kron(rng.integers(0, 3, (height, width)), np.ones((1, 3))).astype(np.uint8)
    depth = rng.uniform(1, 2, mask.shape).astype(np.float32)
    found = measure(mask[None], np.zeros(3, bool), cell, depth[None])
    assert not found.geometry[0, 2].any() and not found.cover[0, 2].any()

    unit = max(mask.shape) / 2
    for segment in np.unique(mask[mask > 0]) - 1:
        rows, columns = np.nonzero(mask == segment + 1)
        points = (columns + 0.5 - mask.shape[1] / 2 + 1j * (rows + 0.5 - mask.shape[0] / 2)) / unit
        offsets = points - points.mean()
        radius = np.sqrt(np.mean(np.abs(offsets) ** 2))
        powers = [offsets * np.abs(offsets) ** 2 / radius**2, offsets**2 / radius]
        powers += [offsets**3 / radius**2, offsets**4 / radius**3]
        centre = [points.mean().real, points.mean().imag, depth[rows, columns].mean()]
        wanted = [*centre, len(rows) ** 0.5 / (2 * unit), radius, *np.mean(powers, axis=1).view(float)]
        np.testing.assert_allclose(found.geometry[0, segment], wanted, atol=1e-4)

        pixels = np.zeros(found.cover.shape[2:])
        np.add.at(pixels, (rows // cell, columns // cell), 1)
        np.testing.assert_allclose(found.cover[0, segment], 255 * pixels / cell**2, atol=0.51)


def segments_of(world, **options):
    world.reset(seed=0, options=options)
    env = world.envs
    return env.segments(env.state, env.factors, (64, 64), MAIN_VIEW, cell=4)


def test_markers_and_distractors_are_no_segments():
    world = swm.World("swm/PushT-v1", 8)
    found = segments_of(world, variation_values={"distractor.number": 3})
    names = np.array(world.envs.mask_names)
    assert list(names[found.geometry[..., SIZE].any(0)]) == ["wall", "block", "agent"]
    assert list(names[found.is_agent]) == ["agent"]
    np.testing.assert_allclose(256 * (found.geometry[:, found.is_agent][:, 0, :2] + 1), world.envs.state[:, :2], atol=2)


@pytest.mark.parametrize("camera", [None, {"lookat": (0, 0, 0), "distance": 5, "azimuth": 30, "elevation": -70}])
def test_a_centre_is_a_place_in_the_world_whether_or_not_the_camera_follows(camera, root):
    world = swm.World(root / "benchmarks" / "scenes" / "rover.xml", 32, camera=camera)
    centres = segments_of(world).geometry[:, 0, CENTRE]
    places = world.envs.locate("rover", world.envs.state)
    centres = centres[:, :2] - centres[:, :2].mean(0)
    places = places[:, :2] - places[:, :2].mean(0)
    metres = np.sqrt((places**2).sum() / (centres**2).sum())
    assert np.median(np.linalg.norm(metres * centres - places, axis=1)) < 0.05  # half the rover's radius


def test_without_goals_a_tracked_agents_centres_do_not_grow_as_it_travels():
    world = swm.World("Hopper-v5", 2, image_shape=64)
    here = segments_of(world)
    env = world.envs
    env.qpos(env.state)[:, 0] += 10
    there = env.segments(env.state, env.factors, (64, 64), MAIN_VIEW, cell=4)
    assert here.geometry[..., SIZE].all()
    np.testing.assert_allclose(there.geometry, here.geometry, atol=0.02)

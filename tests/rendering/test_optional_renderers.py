"""OpenGL and the ray tracer, and the rasterizer beside OpenGL."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import stable_worldmodel as swm
from stable_worldmodel import envs
from stable_worldmodel.envs.views import View
from stable_worldmodel.variation import take

SHAPE = (48, 64)
EVERYTHING = {"variation": ["all", "camera", "light", "geom", "body"]}


def make(env_id, renderer, **arguments):
    env = envs.make_batch(env_id, renderer=renderer, **arguments)
    env.reset(np.arange(1))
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


def test_every_offered_factor_changes_the_pixels(hopper):
    hopper.reset(np.arange(1))
    plain = hopper.frames(SHAPE)
    for key, leaf in hopper.variation_space.leaves.items():
        if leaf.kind == "appearance":
            other = leaf.range[0] if (leaf.range[1] == leaf.init_value).all() else leaf.range[1]
            assert (hopper.render(hopper.state, hopper.factors | {key: other[None]}, SHAPE) != plain).any(), key
    np.testing.assert_array_equal(hopper.frames(SHAPE), plain)


def test_a_frame_depends_on_its_row_alone(hopper):
    count = 70 if hopper.renderer == "mujoco-warp" else 4  # more than one launch
    hopper.reset(np.arange(count), [EVERYTHING, None] * (count // 2))
    frames = hopper.frames(SHAPE)
    for row in (count - 1, 2, 1):
        alone = hopper.render(hopper.state[[row]], take(hopper.factors, [row]), SHAPE)
        np.testing.assert_array_equal(alone[0], frames[row])
    with ThreadPoolExecutor(1) as other_thread:
        np.testing.assert_array_equal(other_thread.submit(hopper.frames, SHAPE).result(), frames)


def test_the_ray_tracer_draws_the_frames_of_release_0_2():
    env = make("Hopper-v5", "warp")
    looks = [["all"], ["all", "camera", "light", "geom"], ["floor.texture"]]
    env.reset(np.arange(4), [None, *({"variation": keys} for keys in looks)])
    released = np.asarray(Image.open(Path(__file__).with_name("hopper-0.2.0.png")))
    assert (np.hstack(env.frames((32, 40))) != released).mean() < 0.001  # another CPU may round a few otherwise


def test_a_missing_ray_tracer_is_named():
    script = """
import sys
sys.modules["warp"] = None
import stable_worldmodel as swm
swm.World("swm/Reacher-v1", renderer="warp").reset()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[warp]"' in done.stderr


@pytest.mark.parametrize("camera", ["pinhole", "orthographic", "calibrated", "close", "aimed"])
def test_the_rasterizer_draws_what_opengl_draws(everything_file, camera):
    theirs = make(str(everything_file), "opengl", camera=camera, reset_noise=0)
    ours = make(str(everything_file), "raster", camera=camera, reset_noise=0)
    errors = np.abs(ours.frames((224, 224)).astype(int) - theirs.frames((224, 224))).max(axis=-1)
    theirs.close()
    masks = ours.render_view(ours.state, ours.factors, (224, 224), View("mask"))
    assert (errors > 40).mean() < 0.04  # the edges of shadows and of texels
    for label in np.unique(masks[masks > 0]):
        assert np.median(errors[masks == label]) <= 20, ours.mask_names[label - 1]


def test_opengl_looks_like_the_suites_own_picture():
    pytest.importorskip("dm_control")
    env = make("swm/CheetahDMControl-v0", "opengl")
    script = """
import sys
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

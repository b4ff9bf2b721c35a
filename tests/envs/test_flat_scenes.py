"""Scenery, masks and depth of every flat env, and the pictures that scenery is made from."""

import hashlib

import numpy as np
import pytest
from PIL import Image

import stable_worldmodel as swm
from stable_worldmodel import envs
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.envs.base import View
from stable_worldmodel.rendering import textures
from stable_worldmodel.rendering.backgrounds import Backgrounds
from stable_worldmodel.variation import take

SHAPE = (64, 64)
SEEDS = episode_seeds(0, range(4))
CASES = [
    ("swm/PushT-v1", {}),
    ("swm/PushT-v1", {"style": "galilai"}),
    ("swm/TwoRoom-v1", {}),
    ("swm/TwoRoom-v1", {"style": "galilai"}),
    ("swm/CartPoleControl-v1", {}),
    ("swm/PendulumControl-v1", {}),
    ("swm/AcrobotControl-v1", {}),
    ("swm/MountainCarControl-v0", {}),
]


@pytest.fixture(scope="module", params=CASES, ids=str)
def env(request):
    name, arguments = request.param
    return envs.make_batch(name, **arguments)


def extras(env):
    return env.variation_space.select("extras")


def test_each_scenery_factor_shows_in_its_range_and_held_out(env):
    space = env.variation_space
    later = {"step_idx": np.full(len(SEEDS), 20)}
    for key in extras(env):
        options = {"variation_values": space[key].needs}
        env.reset(SEEDS, options)
        state = env.state
        plain = env.render(state, env.factors | later, SHAPE)
        has_held_out = not np.array_equal(space[key].range, space[key].limits)
        assert has_held_out or key == "distractor.position"
        for option in ("variation", "variation_held_out")[: 2 if has_held_out else 1]:
            env.reset(SEEDS, options | {option: [key]})
            assert np.array_equal(env.state, state), key
            assert (env.render(state, env.factors | later, SHAPE) != plain).any(), (key, option)


def test_a_frame_does_not_depend_on_its_neighbours(env):
    rich = {"variation": ["all", "extras"]}
    floor = {"variation": ["*.texture", "light"]}
    env.reset(SEEDS, [rich, None, floor, floor])
    together = env.frames(SHAPE)
    for row in range(len(SEEDS)):
        assert np.array_equal(env.render(env.state[[row]], take(env.factors, [row]), SHAPE)[0], together[row])


def test_all_leaves_scenery_alone_and_older_files_need_not_name_it(env):
    env.reset(SEEDS, {"variation": ["all", "*.color"]})
    defaults = env.variation_space.defaults(len(SEEDS))
    own = {key: values for key, values in env.factors.items() if key not in extras(env)}
    if any(key.endswith(".color") for key in own):
        np.testing.assert_equal(env.factors, defaults | own)
    assert np.array_equal(env.render(env.state, own, SHAPE), env.render(env.state, defaults | own, SHAPE))


def test_masks_follow_the_camera_and_depth_orders_the_parts(env):
    env.reset(SEEDS, {"variation_values": {"camera.roll": 90, "distractor.number": 3}})
    upright = env.factors | {"camera.roll": np.zeros(len(SEEDS))}
    turned, masks = (env.render_view(env.state, each, (128, 128), View("mask")) for each in (env.factors, upright))
    assert (turned == np.rot90(masks, axes=(1, 2))).mean() > 0.98
    assert {env.mask_names.index("distractor") + 1, len(env.mask_names)} <= set(np.unique(masks))
    depth = env.render_view(env.state, upright, (128, 128), View("depth"))
    assert (np.diff([depth[masks == part].mean() for part in np.unique(masks)]) < 0).all()


def test_a_mask_covers_the_pixels_of_its_parts_colour():
    world = swm.World("swm/PushT-v1", 4, (224, 224), masks=True)
    observation, info = world.reset(seed=0, options={"variation": ["*.color"]})
    for part in ("agent", "block", "goal"):
        painted = (observation["pixels"] == info[f"variation.{part}.color"][:, None, None]).all(-1)
        masked = info["mask"] == world.envs.mask_names.index(part) + 1
        assert masked[painted].all() and painted.sum() > 0.75 * masked.sum()


@pytest.mark.parametrize(
    ("name", "state", "digest"),
    [
        ("swm/PushT-v1", [100, 120, 300, 280, 0.7, 0, 0], "b863dc010e66c821"),
        ("swm/TwoRoom-v1", [60.3, 150.6], "f7644be518746b30"),
    ],
)
def test_frames_are_those_of_release_0_2(name, state, digest):
    options = {"state": state, "variation": ["appearance"]}
    frames = swm.World(name, 3, SHAPE).reset(seed=0, options=options)[0]["pixels"]
    assert hashlib.sha256(frames.tobytes()).hexdigest()[:16] == digest


def test_light_and_camera_do_what_their_values_say():
    def frame(**values):
        options = {"state": [60, 150], "variation_values": values}
        return swm.World("swm/TwoRoom-v1", 1, (224, 224)).reset(seed=0, options=options)[0]["pixels"][0]

    plain = frame()
    assert frame(**{"light.color": (255, 51, 0)})[100, 50].tolist() == [255, 51, 0]
    right_and_up = frame(**{"camera.position_delta": (14 / 224, 7 / 224)})
    assert np.abs(right_and_up[7:, :-14].astype(int) - plain[:-7, 14:]).max() <= 1


@pytest.mark.parametrize("moving", [{"camera.shake": 0.02}, {"distractor.number": 2, "distractor.speed": 0.02}])
def test_what_moves_by_itself_is_stored_as_it_was_seen(moving):
    world = swm.World("swm/TwoRoom-v1", 1, SHAPE, max_episode_steps=4)
    world.set_policy(swm.policy.DoNothingPolicy())
    options = {"variation_values": moving}
    seen = [world.reset(seed=0, options=options)[0]["pixels"][0]] + [world.step()[0]["pixels"][0] for _ in range(4)]
    assert len({frame.tobytes() for frame in seen}) == 5
    assert np.array_equal(world.rollout(SEEDS[:1], options).columns["pixels"][:], seen)


def test_held_out_patterns_come_from_other_families():
    low, high = textures.texture_factor().range
    trained = {textures.family(number) for number in range(low + 1, high + 1)}
    held_out = {textures.family(number) for number in range(high + 1, textures.LAST + 1)}
    assert len(trained) == len(held_out) == 4 and trained.isdisjoint(held_out)
    patterns = textures.atlas()[1:]
    assert patterns.std(axis=(1, 2)).min() > 40 and len(np.unique(patterns, axis=0)) == textures.LAST


def test_a_folder_holds_out_whole_subfolders(tmp_path):
    for scene in range(5):
        (tmp_path / "frames" / f"scene{scene}").mkdir(parents=True)
        for name in ("a.PNG", "b.bmp"):
            Image.new("RGB", (9, 20), (scene, 0, 0)).save(tmp_path / "frames" / f"scene{scene}" / name)
    (tmp_path / "._a.png").write_text("what macOS leaves behind")
    world = swm.World("swm/TwoRoom-v1", 60, (16, 16), backgrounds=tmp_path)
    for option, scenes in (("variation", {0, 1, 2, 3, 255}), ("variation_held_out", {4})):
        frames = world.reset(seed=0, options={option: ["background.image"]})[0]["pixels"]
        assert set(np.median(frames[..., 0], axis=(1, 2))) == scenes


def test_a_folder_of_backgrounds_is_known_by_its_pictures(tmp_path, monkeypatch):
    def collect(folder, episodes):
        arguments = {"backgrounds": folder}
        swm.collect("swm/TwoRoom-v1", tmp_path / "a.h5", episodes, image_shape=16, env_kwargs=arguments)

    for folder in ("photos", "copy"):
        (tmp_path / folder).mkdir()
        Image.new("RGB", (9, 9), "red").save(tmp_path / folder / "a.png")
    monkeypatch.chdir(tmp_path)
    collect("photos", episodes=2)
    monkeypatch.chdir(tmp_path / "copy")
    collect(".", episodes=3)
    swm.data.rerender_dataset(tmp_path / "a.h5", "b.h5")

    Image.new("RGB", (9, 9), "blue").save(tmp_path / "photos" / "0.png")
    with pytest.raises(ValueError, match="pictures with the content"):
        collect(tmp_path / "photos", episodes=4)
    with pytest.raises(ValueError, match="moved or changed"):
        swm.data.rerender_dataset(tmp_path / "a.h5", "c.h5")


def test_a_video_plays_forwards_and_backwards(tmp_path):
    av = pytest.importorskip("av")
    with av.open(str(tmp_path / "film.mp4"), "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=32, height=32)
        for level in (40, 120, 200):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (32, 32), (level,) * 3))))
        container.mux(stream.encode())
    pictures, index = Backgrounds(tmp_path).pictures(np.array([1] * 6 + [0]), np.arange(7), (8, 8))
    assert pictures[index[:6]].mean(axis=(1, 2, 3)) == pytest.approx([40, 120, 200, 120, 40, 120], abs=5)
    assert index[6] == -1


@pytest.mark.parametrize(("name", "message"), [("cut.jpg", "cut.jpg"), ("notes.txt", "no image or video")])
def test_a_folder_without_usable_pictures_is_refused_at_once(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"\xff\xd8\xff")
    with pytest.raises(ValueError, match=message):
        swm.World("swm/PushT-v1", backgrounds=tmp_path)

"""What a WorldDataModule serves."""

import pickle
from itertools import islice

import numpy as np
import pytest
import torch

import stable_worldmodel as swm
from stable_worldmodel.trainers import WorldDataModule
from stable_worldmodel.trainers.sampler import ClipLayout

ROOMS = "swm/TwoRoom-v1"


def sample(path, size=200, frames=3, restyle=True, **layout):
    data = WorldDataModule(path, frameskip=5, restyle=restyle, validation=0.1)
    return data, data.sampler.sample(ClipLayout(frames, canonical=True, **layout), size)


def restyled_factors(data, count=2000):
    appearance = data.sampler.appearance
    episodes = data.source.env.variation_space.defaults(len(data.source.train.lengths)) | data.source.train.factors()
    rows = {key: np.resize(values, (count, *values.shape[1:])) for key, values in episodes.items()}
    return appearance.restyler.restyled(rows, seeds=np.arange(count))


def test_a_batch_is_what_a_models_loss_takes(small_data):
    data = WorldDataModule(small_data, num_steps=4, frameskip=5, batch_size=32)
    batch = next(iter(data.train_dataloader()))
    assert batch["pixels"].shape == (32, 4, 32, 32, 3) and batch["pixels"].dtype == torch.uint8
    stored = data.source.train.read("action", batch["rows"][:, :1].numpy() + np.arange(15))
    assert np.array_equal(batch["action"], stored.reshape(32, 3, 10))
    assert all(term.isfinite() for term in swm.models.build_model("lewm", data.spec).loss(batch).values())


def test_clips_stay_in_their_episode_and_hold_no_padding(small_data):
    data, batch = sample(small_data, frames=4, padding=1, goal_reach=20)
    episodes = data.source.train.read("seed", batch["rows"].numpy())
    assert (episodes == episodes[:, :1]).all()
    assert batch["action"].isfinite().all()
    steps = data.source.train.read("step_idx", batch["rows"].numpy())
    at_start = steps[:, 1] == 0
    assert at_start.any() and not batch["action"][at_start, 0].any()
    assert batch["pixels"].shape[1] == 5 and np.array_equal(steps[:, 4] - steps[:, 1], batch["goal_steps"])
    assert batch["goal_steps"].min() == 1 and 15 < batch["goal_steps"].max() <= 20


def test_an_epoch_serves_each_clip_once_and_validation_repeats_itself(small_data):
    data = WorldDataModule(small_data, num_steps=2, batch_size=16, observations="state")
    loader = data.train_dataloader()
    first, second = (torch.cat([batch["rows"][:, 0] for batch in loader]) for _ in range(2))
    clips = (data.source.train.lengths - 5).clip(0).sum()
    assert clips - 16 < len(first) == len(first.unique()) <= clips
    assert not torch.equal(first, second)
    validation = data.val_dataloader()
    assert torch.equal(next(iter(validation))["state"], next(iter(validation))["state"])


def test_several_discrete_actions_are_one_hot_each(tmp_path):
    path = swm.collect("swm/PushT-Discrete-v1", tmp_path / "d.h5", 3, image_shape=None, max_episode_steps=6)
    data = WorldDataModule(path, num_steps=2, frameskip=1, batch_size=4)
    batch = next(iter(data.train_dataloader()))
    stored = data.source.train.read("action", batch["rows"][:, 0].numpy())
    assert np.array_equal(batch["action"].view(4, 2, -1).argmax(-1), stored) and (batch["action"].sum(-1) == 2).all()


@pytest.mark.parametrize(("last_reward", "ends", "counts"), [(1, False, False), (1, True, True), (2, False, True)])
def test_a_constant_reward_counts_only_where_episodes_can_end(last_reward, ends, counts, tmp_path):
    rng = np.random.default_rng(0)
    outcomes = {"reward": np.float32([0, 1, 1, last_reward]), "terminated": np.array([False, False, False, ends])}
    episodes = [{"state": rng.random((4, 2)), "action": rng.random((4, 1)), **outcomes} for _ in range(3)]
    assert WorldDataModule(swm.data.write_dataset(tmp_path / "d.h5", episodes)).spec.has_reward == counts


def test_discrete_actions_may_be_negative(tmp_path):
    episodes = [{"state": np.full((4, 2), n) + np.eye(4, 2), "action": np.array([-1, 1, 0, 0])} for n in range(3)]
    data = WorldDataModule(swm.data.write_dataset(tmp_path / "d.h5", episodes), num_steps=4, batch_size=1)
    assert next(iter(data.train_dataloader()))["action"].tolist() == [[[1, 0, 0], [0, 0, 1], [0, 1, 0]]]


def test_a_batch_that_cannot_fit_is_refused(tmp_path):
    path = swm.collect(ROOMS, tmp_path / "d.h5", 3, image_shape=224, max_episode_steps=5)
    with pytest.raises(ValueError, match="smaller batch_size"):
        WorldDataModule(path, frameskip=1, batch_size=10**6).train_dataloader()


def test_neither_workers_nor_a_spawned_copy_change_a_batch(small_data):
    here, copied = (WorldDataModule(small_data, batch_size=8, num_workers=count) for count in (0, 3))
    loaders = [here.train_dataloader(), pickle.loads(pickle.dumps(copied)).train_dataloader()]
    for alone, threaded in islice(zip(*loaders, strict=True), 12):
        assert all(torch.equal(alone[key], threaded[key]) for key in alone)


def test_twins_never_straddle_the_validation_split(small_data, tmp_path):
    again = swm.data.rerender_dataset(small_data, tmp_path / "again.h5", variation="agent.color")
    merged = swm.data.merge_datasets([small_data, again], tmp_path / "both.h5")
    splits = WorldDataModule(merged, validation=0.3).source.splits
    train, validation = (set(splits[name].at_start("seed")) for name in ("train", "validation"))
    assert (len(train), len(validation)) == (42, 18) and not train & validation


def test_restyling_draws_each_frame_from_the_datasets_own_ranges(tmp_path):
    ranges = {"background.color": [[40, 40, 150], [80, 80, 200]]}
    path = swm.collect(ROOMS, tmp_path / "d.h5", 40, variation_ranges=ranges, image_shape=32)
    data, batch = sample(path)
    corner = batch["pixels"][:, :, 0, 0].numpy()
    default = (corner == 255).all(-1)
    assert default.mean() == pytest.approx(0.1 + 0.9 * 0.2, abs=0.05)
    assert ((corner[~default] >= [40, 40, 150]) & (corner[~default] <= [80, 80, 200])).all()
    assert (corner[:, 0] != corner[:, 1]).any(-1).mean() > 0.85
    assert (batch["pixels"][:, :, 20, 16] < 128).all()  # the wall, which the dataset did not vary
    assert (batch["canonical.pixels"][:, :, 0, 0] == 255).all()
    assert data.sampler.appearance.seen.restyled == ("background.color",)

    corner = sample(path, restyle_per="clip")[1]["pixels"][:, :, 0, 0]
    assert (corner == corner[:, :1]).all() and len(corner[:, 0].unique(dim=0)) > 100

    data, batch = sample(path, restyle=False)
    assert np.array_equal(batch["pixels"], data.source.train.read("pixels", batch["rows"].numpy()))


def test_restyling_keeps_out_of_a_range_that_was_selected_away(tmp_path):
    path = swm.collect(ROOMS, tmp_path / "d.h5", 200, "background.color", image_shape=16, max_episode_steps=5)
    dark = np.flatnonzero(swm.data.load_dataset(path).at_start("variation.background.color")[:, 0] < 128)
    data = WorldDataModule(swm.data.select_episodes(path, tmp_path / "dark.h5", episodes=dark.tolist()))
    colors = restyled_factors(data)["background.color"]
    drawn = colors[(colors != 255).any(-1)]
    assert drawn[:, 0].max() < 128 and drawn[:, 1].max() > 215


def test_a_default_that_was_split_off_is_neither_shown_nor_called_seen(tmp_path):
    everything = {"background.color": [0, 255]}
    path = swm.collect(ROOMS, tmp_path / "d.h5", 80, variation_ranges=everything, image_shape=16, max_episode_steps=5)
    light = {"background.color": [[128] * 3, [255] * 3]}
    swm.data.split_dataset(path, tmp_path / "train.h5", tmp_path / "test.h5", ranges=light)
    data = WorldDataModule(tmp_path / "train.h5")
    assert (restyled_factors(data)["background.color"] < 128).any(-1).all()
    white = {"background.color": np.full((1, 3), 255, np.uint8)}
    assert data.sampler.appearance.seen.novelty(white, data.source.env.variation_space).ood


def test_restyling_after_held_out_draws_stays_among_them(tmp_path):
    settings = {"variation_held_out": "agent.color", "image_shape": 16, "max_episode_steps": 5}
    data = WorldDataModule(swm.collect(ROOMS, tmp_path / "d.h5", 60, **settings))
    colors = restyled_factors(data)["agent.color"]
    assert ((colors < 32) | (colors > 223)).any(-1).all()


SCENERY = ["background.image", "*.texture", "light", "camera", "distractor"]


@pytest.mark.parametrize("env", [ROOMS, "swm/Reacher-v1"])
@pytest.mark.parametrize("in_the_data", [True, False])
def test_scenery_is_restyled_within_its_training_range(env, in_the_data, tmp_path):
    variation = SCENERY if in_the_data else None
    path = swm.collect(env, tmp_path / "d.h5", 30, variation, image_shape=24, max_episode_steps=6)
    data = WorldDataModule(path, restyle_factors=None if in_the_data else SCENERY)
    space = data.source.env.variation_space
    factors = restyled_factors(data)
    assert set(data.sampler.appearance.seen.restyled) == set(space.select(SCENERY))
    for key in space.select(SCENERY):
        leaf = space.leaves[key]
        is_default = (factors[key] == leaf.init_value).reshape(2000, -1).all(1)
        assert (leaf.within(factors[key], leaf.range) | is_default).all(), key
        least, most = (0.2, 0.7) if in_the_data else (0.7, 0.9)
        assert least < is_default.mean() < most, key
    batch = data.sampler.sample(ClipLayout(frames=1, canonical=True, masks=True), size=40)
    is_changed = (batch["pixels"] != batch["canonical.pixels"]).flatten(1).any(1)
    assert is_changed.float().mean() > 0.7
    assert batch["mask.pixels"].shape == batch["depth.pixels"].shape == (40, 1, 24, 24) and batch["mask.pixels"].any()


def test_restyling_keeps_parts_visible(tmp_path):
    red_room = {"background.color": [250, 10, 10]}  # in which the agent's default red would vanish
    path = swm.collect(ROOMS, tmp_path / "d.h5", 20, "agent.color", variation_values=red_room, image_shape=16)
    colors = restyled_factors(WorldDataModule(path))["agent.color"]
    assert np.linalg.norm(colors.astype(float) - [250, 10, 10], axis=1).min() >= 64


def test_a_recordings_cameras_and_vectors_are_all_read(recording, recwarn):
    spec = WorldDataModule(recording).spec
    assert spec.images == {"top": (16, 16, 3), "wrist": (96, 128, 3)}
    assert spec.vectors == {"joints": 2, "force": 1}
    assert not [warning for warning in recwarn if "reads" in str(warning.message)]
    assert WorldDataModule(recording, observations=["wrist", "force"], image_shape=24).spec.images == {
        "wrist": (24, 24, 3)
    }


def test_a_column_that_is_left_out_is_named(small_data, episodes_of, tmp_path):
    path = swm.data.write_dataset(tmp_path / "d.h5", episodes_of(small_data, ["pixels", "proprio", "state", "action"]))
    with pytest.warns(UserWarning, match="reads pixels, proprio, and not state"):
        assert WorldDataModule(path).source.state_column == "state"


def test_augmentation_changes_colours_and_nothing_else(recording):
    data = WorldDataModule(recording, frameskip=1)
    batch = data.sampler.sample(ClipLayout(frames=1), size=200)
    shown = batch["top"][:, 0].numpy()
    stored = data.source.train.read("top", batch["rows"][:, 0].numpy())
    assert (shown == stored).all(axis=(1, 2, 3)).mean() == pytest.approx(0.1, abs=0.06)
    assert len(np.unique(shown[:, -1, -1], axis=0)) > 150
    for frame, original in zip(shown, stored, strict=True):
        is_object = original[..., 0] == 250
        assert np.array_equal((frame == frame[is_object][0]).all(-1), is_object)
    assert data.sampler.appearance.seen.looks == "augmented"


def test_without_a_simulator_canonical_frames_are_silhouettes(small_data, episodes_of, tmp_path):
    episodes = episodes_of(small_data, ["pixels", "action", "variation.background.color"])
    data, batch = sample(swm.data.write_dataset(tmp_path / "d.h5", episodes), frames=1)
    rows = batch["rows"][:, 0].numpy()
    background = data.source.train.read("variation.background.color", rows)[:, None, None]
    is_background = (data.source.train.read("pixels", rows) == background).all(-1)
    assert np.array_equal(batch["canonical.pixels"][:, 0, :, :, 0] == 0, is_background)

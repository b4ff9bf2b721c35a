"""What training saw, judged against fresh draws whose distribution is known."""

import json

import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel import data
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.data.seen import Seen, drawn_ranges
from stable_worldmodel.episode import factors_of

ROOMS = "swm/TwoRoom-v1"
NOISE = {"target": "observation", "mode": "gauss", "params": {"sigma": 9}}
ROTATE = {"target": "action", "mode": "rotate", "params": {"degrees": 90}}


def collect(path, episodes=60, env=ROOMS, **more):
    return swm.collect(env, path, episodes, image_shape=None, max_episode_steps=2, workers=1, **more)


def measure(path):
    with EpisodeReader(path) as reader:
        space = reader.origin.world.make_env().variation_space if reader.origin else None
        seen = Seen.measure(reader, space)
    assert Seen.from_json(json.loads(json.dumps(seen.to_json()))) == seen
    return seen


def place(seen, env=ROOMS, count=50, shifts=(), **options):
    """The novelty of fresh episodes under these reset options."""
    world = swm.World(env, image_shape=None, max_episode_steps=1)
    episodes = world.rollout(episode_seeds(0, range(count), test=True), options)
    first_rows = {name: values[episodes.offsets] for name, values in episodes.columns.items()}
    starts = first_rows.get(seen.start_column)
    return seen.novelty(factors_of(first_rows), world.envs.variation_space, starts, shifts)


def pinned(seen, key, value):
    return place(seen, variation_values={key: value})


@pytest.mark.parametrize("episodes", [8, 40, 600])
@pytest.mark.parametrize(
    "env, options",
    [
        (ROOMS, {}),
        (ROOMS, {"variation": "all"}),
        (ROOMS, {"variation_held_out": ["agent.speed", "wall.color"]}),
        ("swm/PushT-v1", {"variation": "all"}),
        ("CartPole-v1", {}),
    ],
)
def test_fresh_draws_from_the_training_distribution_are_in(tmp_path, env, options, episodes):
    for seed in range(2):
        seen = measure(collect(tmp_path / f"{seed}.h5", episodes, env, seed=seed, **options))
        found = place(seen, env, **options)
        assert found.ood is False or (episodes < 40 and found.ood is None), found


def test_the_training_range_of_a_factor_drawn_held_out_is_out(tmp_path):
    seen = measure(collect(tmp_path / "a.h5", variation_held_out=["agent.speed", "wall.color"]))
    found = place(seen, variation_values={"agent.speed": 7, "wall.color": [200, 60, 200]})
    assert found.outside.keys() == {"agent.speed", "wall.color"}


def test_a_split_off_range_stays_out_after_other_episodes_are_appended(tmp_path):
    whole = collect(tmp_path / "a.h5", 80, variation="agent.speed")
    train, _ = data.split_dataset(whole, tmp_path / "b.h5", tmp_path / "c.h5", ranges={"agent.speed": [4.8, 5.6]})
    assert pinned(measure(train), "agent.speed", 5).ood
    seen = measure(collect(train, 30, seed=1))  # at the default speed, 5
    assert [pinned(seen, "agent.speed", speed).ood for speed in (5, 5.3, 8)] == [False, True, False]
    assert pinned(measure(collect(train, 200, seed=2, variation="agent.speed")), "agent.speed", 5.3).ood is False


def test_a_gap_that_no_record_mentions_is_found(tmp_path):
    whole = collect(tmp_path / "a.h5", 200, variation="agent.speed")
    with EpisodeReader(whole) as reader:
        speeds = reader.factors()["agent.speed"][:, 0]
    path = data.delete_episodes(whole, tmp_path / "b.h5", np.flatnonzero((speeds > 4) & (speeds < 8)).tolist())
    seen = measure(path)
    found = pinned(seen, "agent.speed", 6)
    low, high = swm.World(ROOMS).envs.variation_space["agent.speed"].range
    assert found.distance == pytest.approx(2 / (high - low)[0], rel=0.1)
    assert pinned(seen, "agent.speed", 3).ood is False
    assert len(drawn_ranges(EpisodeReader(path))["agent.speed"]) == 2


def test_draws_from_a_selected_range_are_in_and_values_past_it_out(tmp_path):
    whole = collect(tmp_path / "a.h5", variation="agent.speed")
    seen = measure(data.select_episodes(whole, tmp_path / "b.h5", ranges={"agent.speed": [3, 8]}))
    assert place(seen, count=300, variation_ranges={"agent.speed": [3, 8]}).ood is False
    assert pinned(seen, "agent.speed", 8.2).ood


def test_a_value_far_from_a_few_labels_is_not_called_in(tmp_path):
    whole = collect(tmp_path / "a.h5", 12, variation="agent.speed")
    slowest = np.argsort(EpisodeReader(whole).factors()["agent.speed"][:, 0])[:4]
    seen = measure(data.select_episodes(whole, tmp_path / "b.h5", episodes=slowest.tolist()))
    assert "agent.speed" in pinned(seen, "agent.speed", 10).unknown


def test_starts_elsewhere_are_out_with_or_without_a_factor_for_them(tmp_path):
    corner = {"agent.position": [[22, 22], [60, 60]]}
    seen = measure(collect(tmp_path / "a.h5", variation_ranges=corner))
    assert list(place(seen).outside) == ["agent.position"]
    assert place(seen, variation_ranges=corner).ood is False
    world = swm.World("CartPole-v1", max_episode_steps=2)
    world.collect(tmp_path / "b.h5", 40, options={"env_options": {"low": 0.03, "high": 0.05}})
    assert list(place(measure(tmp_path / "b.h5"), "CartPole-v1").outside) == ["start"]


def test_values_of_two_runs_are_not_known_together(tmp_path):
    path = collect(collect(tmp_path / "a.h5", variation="agent.speed"), seed=1, variation="agent.radius")
    seen = measure(path)
    assert place(seen, variation="agent.radius").ood is False
    assert place(seen, variation=["agent.speed", "agent.radius"]).ood is None


def test_the_absence_of_a_constant_shift_is_out(tmp_path):
    rotated = measure(collect(tmp_path / "a.h5", shifts=[ROTATE]))
    assert place(rotated).unseen_shifts == ("no action rotate",)
    assert place(rotated, shifts=rotated.shifts).ood is False
    assert place(measure(collect(tmp_path / "b.h5")), shifts=[ROTATE]).unseen_shifts == ("action rotate",)


def test_shifts_of_a_file_without_a_world_count(tmp_path):
    rng = np.random.default_rng(0)
    episodes = [{"pixels": np.zeros((3, 8, 8, 3), np.uint8), "action": rng.random((2, 1))} for _ in range(4)]
    clean = data.write_dataset(tmp_path / "a.h5", episodes)
    noisy = data.shift_dataset(clean, tmp_path / "b.h5", [NOISE])
    assert measure(noisy).novelty({}).unseen_shifts == ("no observation gauss",)
    mixed = measure(data.merge_datasets([clean, noisy], tmp_path / "c.h5"))
    assert not mixed.novelty({}).unseen_shifts and not mixed.novelty({}, shifts=mixed.shifts).unseen_shifts


def test_without_labels_or_data_nothing_is_known(tmp_path):
    states = np.random.default_rng(0).uniform(20, 200, (40, 3, 2))
    path = data.write_dataset(tmp_path / "a.h5", [{"state": state, "action": state[1:]} for state in states])
    for seen in (Seen(), Seen.from_json(None), measure(path)):
        assert pinned(seen, "agent.color", "blue").ood is None


def test_restyling_and_augmenting_add_to_what_was_seen(tmp_path):
    seen = measure(collect(tmp_path / "a.h5"))
    restyled = seen.after_restyling({"wall.color": [[[32] * 3, [223] * 3]]})
    answers = [pinned(each, "wall.color", [90, 40, 99]).ood for each in (seen, seen.after_augmenting(), restyled)]
    assert answers == [True, None, False]


def test_a_record_of_version_0_2_says_no_more_than_it_proves():
    defaults = swm.World(ROOMS).envs.variation_space
    anywhere = [[[14, 14], [210, 210]]]
    record = {"looks": "recorded", "restyled": [], "pinned": {}, "excluded": [], "run_seeds": [0], "shifts": []}

    def old(speeds, **changes):
        factors = {"agent.position": anywhere, "target.position": anywhere, "agent.speed": [speeds]}
        return Seen.from_json(record | {"factors": factors} | changes)

    trained, limits = ([end.tolist() for end in getattr(defaults["agent.speed"], name)] for name in ("range", "limits"))
    assert pinned(old(trained), "agent.speed", 7).ood is False
    assert pinned(old(trained), "agent.speed", limits[1]).ood is True
    assert pinned(old(limits), "agent.speed", 7).ood is None  # it may have been drawn held out
    assert pinned(old(trained, run_seeds=[0, 1]), "agent.speed", 7).ood is None  # a split may have been forgotten

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import stable_worldmodel as swm
from stable_worldmodel.data import column_statistics, load_dataset, statistics

SHARED = Path(__file__).parents[3] / "shared" / "data"
KEYS = ["pixels", "action", "state", "step_idx", "ep_idx"]
LAYOUTS = {
    "today": lambda values: {"chunks": (1, *values.shape[1:])},
    "contiguous": lambda values: {},
    "blosc": lambda values: {"chunks": (100, *values.shape[1:]), **hdf5plugin.Blosc("lz4", 5)},
}


def foreign(path, columns, layout="today"):
    with h5py.File(path, "w", libver="latest") as file:
        for name, values in columns.items():
            file.create_dataset(name, data=values, **{} if name in ("ep_len", "ep_offset") else LAYOUTS[layout](values))
    return path


@pytest.fixture(params=["ours", *LAYOUTS])
def any_layout(request, rooms, content, tmp_path):
    columns = {name: content(rooms)[name] for name in [*KEYS, "ep_len", "ep_offset"]}
    return rooms if request.param == "ours" else foreign(tmp_path / "peer.h5", columns, request.param)


@pytest.mark.parametrize("num_steps, frameskip", [(1, 1), (4, 5), (3, 2)])
def test_windows_follow_the_rule_in_every_layout(any_layout, rooms, content, num_steps, frameskip):
    file, span = content(rooms), num_steps * frameskip
    dataset = load_dataset(any_layout, num_steps=num_steps, frameskip=frameskip, keys_to_load=KEYS)
    clips = [(e, start) for e, length in enumerate(file["ep_len"]) for start in range(length - span + 1)]
    assert dataset.clip_indices == clips and len(dataset) == len(clips)
    assert bool(dataset.provenance) == (any_layout == rooms)
    (batch,) = dataset.loader(len(clips))
    rows = np.array([file["ep_offset"][e] + start for e, start in clips])[:, None] + np.arange(span)
    np.testing.assert_equal(batch["action"].numpy(), file["action"][rows].reshape(-1, num_steps, 2 * frameskip))
    assert np.array_equal(batch["pixels"], file["pixels"][rows[:, ::frameskip]].transpose(0, 1, 4, 2, 3))
    assert (batch["ep_idx"] == batch["ep_idx"][:, :1]).all()
    torch.testing.assert_close(dataset[-1], {name: values[-1] for name, values in batch.items()}, equal_nan=True)
    with pytest.raises(IndexError):
        dataset[len(clips)]


@pytest.mark.skipif(not (SHARED / "peer-pusht.h5").exists(), reason="needs the peer's sample file")
def test_the_peers_sample_gives_the_peers_values():
    for load in json.loads((SHARED / "peer-pusht.json").read_text())["loads"]:
        dataset = load_dataset(SHARED / "peer-pusht.h5", num_steps=load["num_steps"], frameskip=load["frameskip"])
        assert len(dataset) == load["length"]
        assert {name: list(value.shape) for name, value in dataset[0].items()} == load["shapes"]
        assert {name: str(value.dtype) for name, value in dataset[0].items()} == load["dtypes"]
        for window in load["windows"].values():
            sample = dataset[window["index"]]
            sample["pixels_sum_per_frame_and_channel"] = sample["pixels"].sum((2, 3))
            assert dataset.clip_indices[window["index"]] == (window["episode"], window["start"])
            for name in window.keys() & sample.keys():
                np.testing.assert_equal(sample[name].double().numpy(), np.array(window[name], float))


def test_read_takes_any_rows_from_any_thread(any_layout, rooms, content):
    pixels, dataset = content(rooms)["pixels"], load_dataset(any_layout)
    picks = [np.random.default_rng(i).integers(len(pixels), size=(i, 3, 2)) for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        for rows, frames in zip(picks, pool.map(lambda rows: dataset.read("pixels", rows), picks), strict=True):
            assert np.array_equal(frames, pixels[rows])
    for rows in ([-1], [len(pixels)], [0.5]):
        with pytest.raises(ValueError, match="row"):
            dataset.read("pixels", rows)


def test_a_subset_is_numbered_as_its_own_file(rooms):
    whole, part = load_dataset(rooms, 2, 3), load_dataset(rooms, 2, 3, episodes=[9, 4])
    assert part.lengths.tolist() == whole.lengths[[9, 4]].tolist()
    assert part.get_col_data("ep_idx")[part.offsets].tolist() == [9, 4]
    torch.testing.assert_close(part.load_episode(1), whole.load_episode(4), equal_nan=True)
    torch.testing.assert_close(part[2], whole.load_chunk([9], [2], [8])[0], equal_nan=True)
    with pytest.raises(ValueError, match="no rows"):
        whole.load_chunk([4], [0], [whole.lengths[4] + 2])


def test_the_loader_visits_every_window_in_a_seeded_order(rooms):
    dataset = load_dataset(rooms, 2, keys_to_load=["ep_idx", "step_idx"])

    def order(loader):
        return [(int(e[0]), int(t[0])) for b in loader for e, t in zip(b["ep_idx"], b["step_idx"], strict=True)]

    loader = dataset.loader(64, shuffle=True, seed=1)
    first, second = order(loader), order(loader)
    assert first != second and sorted(first) == sorted(second) == dataset.clip_indices
    assert first == order(dataset.loader(7, shuffle=True, seed=1))
    assert len(order(dataset.loader(64, drop_last=True))) == len(dataset) // 64 * 64
    with pytest.raises(ValueError, match="longest episode"):
        load_dataset(rooms, 10, 5).loader()


@pytest.mark.parametrize("context, workers", [(None, 2), ("spawn", 1)])
def test_plain_dataloader_workers(rooms, context, workers):
    dataset = load_dataset(rooms, 4, 5, KEYS)
    expected = list(dataset.loader(32))
    found = list(DataLoader(dataset, 32, num_workers=workers, multiprocessing_context=context))
    torch.testing.assert_close(found, expected, equal_nan=True)


def test_a_worker_refuses_a_file_that_was_replaced(tmp_path, collect):
    sent = pickle.dumps(load_dataset(collect(tmp_path / "a.h5", 3)))
    collect(tmp_path / "a.h5", 3, seed=1, overwrite=True)
    with pytest.raises(ValueError, match="has changed"):
        pickle.loads(sent)


def test_transform_cache_and_merged_columns(rooms):
    dataset = load_dataset(
        rooms,
        2,
        keys_to_load=["state"],
        transform=lambda sample: sample | {"size": sample["both"].shape[0]},
        keys_to_cache=["state"],
        keys_to_merge={"both": ["state", "step_idx"]},
    )
    batch = next(iter(dataset.loader(5)))
    assert batch["size"].tolist() == [2] * 5 and dataset.get_dim("both") == 3
    assert torch.equal(batch["both"][..., :2].float(), batch["state"])
    assert dataset.get_row_data([1, 2])["both"][:, 2].tolist() == [1, 2]


def test_missing_and_inconsistent_columns_are_named(tmp_path, rooms, content):
    with pytest.raises(ValueError, match=r"lacks 'pixel', 'qpos'.*Did you mean 'pixels'"):
        load_dataset(rooms, keys_to_load=["pixel", "action", "qpos"])
    with pytest.raises(FileNotFoundError, match=r"none\.h5"):
        load_dataset(tmp_path / "none.h5")
    good = {"ep_len": np.array([4, 4]), "ep_offset": np.array([0, 4]), "state": np.ones((8, 2))}
    for number, (columns, message) in enumerate(
        [
            ({"state": good["state"]}, "lacks ep_len and ep_offset"),
            (good | {"action": np.ones((6, 2))}, "'action' has 6 rows.*episode 1"),
            (good | {"ep_offset": np.array([0, 3])}, "episode 0 run into the next"),
        ]
    ):
        with pytest.raises(ValueError, match=message):
            load_dataset(foreign(tmp_path / f"{number}.h5", columns))


def test_rows_that_were_never_written_are_not_zeros(tmp_path):
    path = foreign(tmp_path / "a.h5", {"ep_len": np.array([4, 4]), "ep_offset": np.array([0, 4])})
    with h5py.File(path, "r+") as file:
        file.create_dataset("state", (8, 2), float, chunks=(1, 2))[:6] = 1
    assert load_dataset(path).read("state", range(6)).all()
    with pytest.raises(ValueError, match="'state' cannot be read in episode 1"):
        load_dataset(path).get_col_data("state")


def test_statistics_match_float64_and_skip_padding(tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "_VALUES_AT_ONCE", 14)
    rng = np.random.default_rng(0)
    columns = {
        "action": rng.normal(size=(50, 2)).astype(np.float32),
        "bytes": rng.integers(200, 256, (50, 3), np.uint8),
        "far": 1e9 + rng.normal(size=50),
        "constant": np.full((50, 2), 0.1),
        "reward": np.where(np.arange(50) % 10, rng.normal(size=50), np.nan),
    }
    columns["action"][9::10] = 1e6
    path = swm.data.write_dataset(
        tmp_path / "a.h5", [{k: v[i : i + 10] for k, v in columns.items()} for i in range(0, 50, 10)]
    )
    dataset = load_dataset(path, episodes=range(4))
    for name, values in columns.items():
        values = values[:40].astype(float)[np.arange(40) % 10 < (9 if name == "action" else 10)]
        std = np.ones(2) if name == "constant" else np.nanstd(values, 0)
        expected = np.nanmean(values, 0), std, np.nanmin(values, 0), np.nanmax(values, 0)
        np.testing.assert_allclose(column_statistics(dataset, name), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        lambda samples: samples,
        lambda samples: samples[::-1],
        lambda samples: samples[:2],
        lambda samples: [sample.update(pixels=sample["pixels"].transpose(2, 3)) or sample for sample in samples],
        lambda samples: [sample.update(pixels=sample["pixels"] / 2, more=1) or sample for sample in samples],
    ],
)
def test_samples_collate_as_plain_dicts_would_whatever_was_done_to_them(rooms, change):
    with swm.data.load_dataset(rooms, 2, 2, ["pixels", "state"]) as dataset:
        samples = change(dataset.__getitems__([5, 90, 40]))
    collate = torch.utils.data.default_collate
    torch.testing.assert_close(collate(samples), collate([dict(sample) for sample in samples]))

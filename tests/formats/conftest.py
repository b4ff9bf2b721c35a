"""The same small recording, written in each outside layout."""

import io
import json
from dataclasses import dataclass
from fractions import Fraction

import h5py
import numpy as np
import pytest
from PIL import Image

LENGTHS = (6, 4, 5)
FPS = 10


@dataclass(frozen=True)
class Recorded:
    """One row a step. Each frame is flat, in a colour of its own, so that lossy codecs keep it recognisable."""

    frames: np.ndarray
    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray


def recorded():
    rng = np.random.default_rng(0)
    colors = iter(rng.permutation([[r, g, b] for r in (40, 120, 200) for g in (40, 120, 200) for b in (40, 200)]))
    return [
        Recorded(
            frames=np.stack([np.full((32, 48, 3), next(colors), np.uint8) for _ in range(length)]),
            states=rng.random((length, 3), np.float32),
            actions=rng.random((length, 2), np.float32),
            rewards=rng.random(length, np.float32),
        )
        for length in LENGTHS
    ]


def joined(episodes, name):
    return np.concatenate([getattr(episode, name) for episode in episodes])


def write_video(path, frames, fps=FPS):
    av = pytest.importorskip("av")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", fps, {"crf": "10", "g": "4"}, height=32, width=48)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = number, Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def write_parquet(path, columns):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(arrow.table(columns), path)


def encoded(frame, kind):
    file = io.BytesIO()
    Image.fromarray(frame).save(file, kind)
    return file.getvalue()


def lerobot_rows(numbered):
    rows = {name: [] for name in ("observation.state", "action", "next.reward", "timestamp", "episode_index")}
    for number, episode in numbered:
        rows["observation.state"] += list(episode.states)
        rows["action"] += list(episode.actions)
        rows["next.reward"] += list(episode.rewards)
        rows["timestamp"] += list(np.arange(len(episode.actions), dtype=np.float32) / FPS)
        rows["episode_index"] += [number] * len(episode.actions)
    return rows | {"task_index": [number % 2 for number in rows["episode_index"]]}


def lerobot_info(folder, version, camera, **more):
    features = {
        "observation.images.top": {"dtype": camera, "shape": [3, 32, 48]},
        "observation.state": {"dtype": "float32", "shape": [3]},
        "action": {"dtype": "float32", "shape": [2]},
    }
    totals = {"total_episodes": len(LENGTHS), "total_frames": sum(LENGTHS)}
    (folder / "meta").mkdir(parents=True, exist_ok=True)
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 2, "features": features, **totals, **more}
    (folder / "meta" / "info.json").write_text(json.dumps(info))


def lerobot_v2(folder, episodes, camera="video"):
    template = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    lerobot_info(folder, "v2.1", camera, video_path=template)
    listed = [{"episode_index": number, "length": length} for number, length in enumerate(LENGTHS)]
    tasks = [{"task_index": number, "task": task} for number, task in enumerate(["wipe", "pour the café"])]
    for name, rows in (("episodes", listed), ("tasks", tasks)):
        (folder / "meta" / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for number, episode in enumerate(episodes):
        rows = lerobot_rows([(number, episode)])
        if camera == "video":
            name = template.format(episode_chunk=number // 2, video_key="observation.images.top", episode_index=number)
            write_video(folder / name, episode.frames)
        else:
            rows["observation.images.top"] = [{"bytes": encoded(f, "PNG"), "path": None} for f in episode.frames]
        write_parquet(folder / f"data/chunk-{number // 2:03d}/episode_{number:06d}.parquet", rows)
    return folder


def lerobot_v3(folder, episodes):
    template = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    lerobot_info(folder, "v3.0", "video", video_path=template)
    write_parquet(folder / "data/chunk-000/file-000.parquet", lerobot_rows(enumerate(episodes)))
    write_parquet(folder / "meta/tasks.parquet", {"task_index": [0, 1], "__index_level_0__": ["wipe", "pour the café"]})
    place = {"chunk_index": [0, 0, 0], "file_index": [0, 0, 1], "from_timestamp": [0, LENGTHS[0] / FPS, 0]}
    listed = {f"videos/observation.images.top/{name}": values for name, values in place.items()}
    listed |= {"episode_index": [0, 1, 2], "length": LENGTHS}
    write_parquet(folder / "meta/episodes/chunk-000/file-000.parquet", listed)
    for number, part in enumerate([episodes[:2], episodes[2:]]):
        write_video(folder / f"videos/observation.images.top/chunk-000/file-00{number}.mp4", joined(part, "frames"))
    return folder


def robomimic(folder, episodes, next_obs=False):
    with h5py.File(folder / "demo.hdf5", "w") as file:
        file.create_group("data").attrs["problem_info"] = json.dumps({"language_instruction": "open the drawer"})
        for number, episode in zip((1, 2, 10), episodes, strict=True):
            demo = file.create_group(f"data/demo_{number}")
            steps = slice(-1 if next_obs else None)
            demo.update(actions=episode.actions[steps], rewards=episode.rewards[steps], states=episode.states[steps])
            demo.update({"obs/agentview_rgb": episode.frames[steps], "obs/joints": episode.states[steps]})
            if next_obs:
                demo.update({"next_obs/agentview_rgb": episode.frames[1:], "next_obs/joints": episode.states[1:]})
        file["mask/valid"] = np.array([b"demo_2"])
    return folder / "demo.hdf5"


def last_rows():
    return np.isin(np.arange(sum(LENGTHS)), np.cumsum(LENGTHS) - 1)


def d4rl(folder, episodes):
    with h5py.File(folder / "d4rl.hdf5", "w") as file:
        file.update(observations=joined(episodes, "states"), actions=joined(episodes, "actions"))
        terminals = np.arange(sum(LENGTHS)) == LENGTHS[0] - 1
        file.update(rewards=joined(episodes, "rewards"), terminals=terminals, timeouts=last_rows() & ~terminals)
        file.update({"infos/qpos": joined(episodes, "states"), "metadata/policy/weight": np.ones((2, 2))})
    return folder / "d4rl.hdf5"


def ogbench(folder, episodes):
    arrays = {"observations": joined(episodes, "frames"), "qpos": joined(episodes, "states")}
    np.savez_compressed(folder / "cube.npz", **arrays, actions=joined(episodes, "actions"), terminals=last_rows())
    return folder / "cube.npz"


def videos(folder, episodes):
    for number, episode in zip((1, 2, 10), episodes, strict=True):
        write_video(folder / f"take{number}.mp4", episode.frames)
        table = np.column_stack([episode.actions, episode.states, episode.rewards])
        header = "action_0,action_1,state_0,state_1,state_2,reward"
        np.savetxt(folder / f"take{number}.csv", table, delimiter=",", header=header, comments="")
    return folder


def galilai_folder(folder, episodes, video=False):
    columns = {"action": joined(episodes, "actions"), "state": joined(episodes, "states"), "ep_len": LENGTHS}
    for name, values in (columns | {"ep_offset": np.cumsum(LENGTHS) - LENGTHS}).items():
        np.savez(folder / f"{name}.npz", values)
    (folder / "pixels").mkdir()
    for number, episode in enumerate(episodes):
        if video:
            write_video(folder / f"pixels/ep_{number}.mp4", episode.frames, fps=25)
        for step, frame in enumerate([] if video else episode.frames):
            (folder / f"pixels/ep_{number}_step_{step}.jpeg").write_bytes(encoded(frame, "JPEG"))
    return folder


def galilai_lance(folder, episodes):
    lance, arrow = pytest.importorskip("lance"), pytest.importorskip("pyarrow")

    def lists(values):
        return arrow.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])

    columns = {
        "episode_idx": np.repeat(np.arange(3, dtype=np.int32), LENGTHS),
        "step_idx": np.concatenate([np.arange(length, dtype=np.int32) for length in LENGTHS]),
        "pixels": [encoded(frame, "JPEG") for frame in joined(episodes, "frames")],
        "action": lists(joined(episodes, "actions")),
        "state": lists(joined(episodes, "states")),
        "variation_agent_start_position": lists(np.ones((sum(LENGTHS), 2), np.float32)),
    }
    lance.write_dataset(arrow.table(columns), folder / "push.lance")
    return folder / "push.lance"


LAYOUTS = {
    "lerobot v2": lerobot_v2,
    "lerobot images": lambda *given: lerobot_v2(*given, camera="image"),
    "lerobot v3": lerobot_v3,
    "robomimic": robomimic,
    "robomimic next_obs": lambda *given: robomimic(*given, next_obs=True),
    "d4rl": d4rl,
    "ogbench": ogbench,
    "videos": videos,
    "galilai images": galilai_folder,
    "galilai videos": lambda *given: galilai_folder(*given, video=True),
    "galilai lance": galilai_lance,
}


@pytest.fixture(scope="session")
def episodes():
    return recorded()


@pytest.fixture
def written(tmp_path, episodes):
    """Writes the recording in a layout, and returns its path."""

    def write(layout):
        (tmp_path / "source").mkdir()
        return LAYOUTS[layout](tmp_path / "source", episodes)

    return write


@pytest.fixture(name="write_video")
def write_video_fixture():
    return write_video

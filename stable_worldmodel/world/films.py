"""Films of episodes, each beside its goal."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from stable_worldmodel.envs.batch import BatchEnv
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.episode import Episodes
from stable_worldmodel.world.rollouts import with_lazy_frames

MAX_FILMS = 10_000
AT_ONCE = 16
"""How many episodes are filmed in one batch, whose frames may all be in memory."""

_SHAPE = (224, 224)  # for a World that has no pixels of its own
_GAP = 2


def film_names(count: int) -> list[str]:
    """MP4 files where PyAV is installed, and otherwise GIFs."""
    if count > MAX_FILMS:
        raise ValueError(f"video writes a film of every episode, and {MAX_FILMS:,} at most; got {count:,} episodes.")
    suffix = "mp4" if find_spec("av") else "gif"
    return [f"episode_{number}.{suffix}" for number in range(count)]


def write_films(paths: list[Path], episodes: Episodes, env: BatchEnv) -> None:
    """One film for each of the episodes that `env` has just run: its cameras side by side, and then its goal."""
    if isinstance(env, Simulator) and episodes.columns.keys().isdisjoint(env.views):
        episodes = with_lazy_frames(episodes, env, _SHAPE)
    cameras = [episodes.columns[column] for column, view in env.views.items() if view.kind == "pixels"]
    shape = (cameras[0].shape[1], cameras[0].shape[2])
    goals = env.goal_frames(shape) if isinstance(env, Simulator) else None
    for number, path in enumerate(paths):
        first = episodes.offsets[number]
        panels = [camera[first : first + episodes.lengths[number]] for camera in cameras]
        if goals is not None:
            panels.append(np.broadcast_to(goals[number], panels[0].shape))
        gap = np.full((*panels[0].shape[:2], _GAP, 3), 128, np.uint8)
        frames = np.concatenate([part for panel in panels for part in (gap, panel)][1:], axis=2)
        write = _write_mp4 if path.suffix == ".mp4" else _write_gif
        write(path, frames, fps=min(max(round(env.fps), 1), 50))


def _write_gif(path: Path, frames: np.ndarray, fps: int) -> None:
    first, *rest = map(Image.fromarray, frames)
    first.save(path, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)


def _write_mp4(path: Path, frames: np.ndarray, fps: int) -> None:
    import av  # an extra

    _, height, width, _ = frames.shape
    even = np.pad(frames, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)], mode="edge")  # as H.264 needs
    with av.open(str(path), "w") as container:
        size = {"height": even.shape[1], "width": even.shape[2]}
        stream = container.add_stream("h264", rate=fps, options={"crf": "16"}, pix_fmt="yuv420p", **size)
        for frame in even:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())

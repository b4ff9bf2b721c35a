"""Turns scenes into records, and shares them out among threads that each run the compiled loop."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel._internal.parallel import spare_cores
from stable_worldmodel.rendering.mujoco.scenes import Scenes
from stable_worldmodel.rendering.mujoco.stage import Stage
from stable_worldmodel.rendering.raster import meshes, optics
from stable_worldmodel.rendering.raster.frames import Frames, Workspace, draw
from stable_worldmodel.rendering.raster.items import Items
from stable_worldmodel.rendering.raster.lanes import COUNT, TILE
from stable_worldmodel.rendering.raster.lenses import Film, film_for
from stable_worldmodel.rendering.raster.records import CAMERA, DEPTH, LAYERS, NONE, OWNER, Assets
from stable_worldmodel.rendering.raster.styles import Styles, patterns_for
from stable_worldmodel.rendering.raster.triangles import SCRATCH_SHAPE

_PIXELS_PER_THREAD = 1 << 18
_MAX_THREADS = 8
_SHADOW_MAP_SIDES = 2
"""The shadow map is this many times as wide as the frame."""
_MAX_SHADOW_MAP_TILES = 512
_CACHE_LINE = 64

_NO_PIXELS = np.empty((0, 0, 0, 3), np.uint8)
_NO_LAYERS = np.empty((0, 2, 0, 0, COUNT), np.float32)


class Rasterizer:
    """With `smooth`, each pixel is the mean of 2 x 2 samples."""

    def __init__(self, stage: Stage, smooth: bool = False) -> None:
        self._stage = stage
        self._smoothing = 2 if smooth else 1
        self._films: dict[tuple[int, int, int], Film] = {}
        self.items = Items(stage)
        self._styles = Styles(stage)
        self._lights = optics.Lights(stage.model)
        self._no_meshes = meshes.pack([])
        self._own = threading.local()

    def draw(self, scenes: Scenes, frames: np.ndarray) -> None:
        count, height, width, _ = frames.shape
        film = self._film(scenes.viewpoint.camera, self._smoothing * height, self._smoothing * width)
        records = self._records(scenes, film)
        pictures = _tiled(scenes.background.pictures, film)
        padded = (TILE * pictures.shape[1], TILE * pictures.shape[2])
        if padded == (film.height, film.width) == (height, width) and film.sources is None:
            self._run(scenes, records, pictures, frames, _NO_LAYERS)
            return
        samples = np.empty((count, *padded, 3), np.uint8)
        self._run(scenes, records, pictures, samples, _NO_LAYERS)
        if self._smoothing == 1:
            frames[:] = film.develop(samples)[:, :height, :width]
        else:
            _halve(film.develop(samples), frames)

    def draw_depths(self, scenes: Scenes, depths: np.ndarray) -> None:
        """Fill (frames, height, width) with metres along the camera's axis, and 0 towards the sky."""
        _, height, width = depths.shape
        film = self._film(scenes.viewpoint.camera, height, width)
        layers = self._layers(scenes, self._records(scenes, film), film)
        depths[:] = film.develop(np.where(layers[:, OWNER] == NONE, 0, layers[:, DEPTH]))[:, :height, :width]

    def draw_masks(self, scenes: Scenes, masks: np.ndarray) -> None:
        """Fill (frames, height, width) with the number of each pixel's part, counted from 1."""
        _, height, width = masks.shape
        film = self._film(scenes.viewpoint.camera, height, width)
        records = self._records(scenes, film)
        labels = np.append(records.styles[0]["label"][records.items[0]["part"]], np.uint8(0))
        owners = self._layers(scenes, records, film)[:, OWNER].astype(np.intp)
        masks[:] = film.develop(labels.take(owners))[:, :height, :width]

    def draw_items(self, scenes: Scenes, shape: tuple[int, int], labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Masks and depths at once. A mask holds `labels[i]` where it shows the i-th of `items`, and else 0."""
        height, width = shape
        film = self._film(scenes.viewpoint.camera, height, width)
        records = self._records(scenes, film)
        layers = self._layers(scenes, records, film)
        with_distractors_and_sky = np.pad(labels, (0, records.items.shape[1] - len(labels) + 1))
        masks = with_distractors_and_sky.take(layers[:, OWNER].astype(np.intp))
        return film.develop(masks)[:, :height, :width], film.develop(layers[:, DEPTH])[:, :height, :width]

    def close(self) -> None:
        self._own = threading.local()

    def _film(self, camera: int, height: int, width: int) -> Film:
        if (camera, height, width) not in self._films:
            self._films[camera, height, width] = film_for(self._stage.model, self._stage.cameras[camera], height, width)
        return self._films[camera, height, width]

    def _layers(self, scenes: Scenes, records: Frames, film: Film) -> np.ndarray:
        """(frames, 2, height, width): each pixel's depth and owner, up to the end of the last tile."""
        no_pictures = _tiled(_NO_PIXELS, film)
        _, rows, columns, _ = no_pictures.shape
        layers = np.empty((len(scenes), 2, rows, columns, COUNT), np.float32)
        self._run(scenes, records, no_pictures, _NO_PIXELS, layers)
        untiled = layers.reshape(-1, 2, rows, columns, TILE, TILE).swapaxes(3, 4)
        return untiled.reshape(-1, 2, TILE * rows, TILE * columns)

    def _records(self, scenes: Scenes, film: Film) -> Frames:
        return Frames(
            items=self.items.of(scenes),
            styles=self._styles.of(scenes),
            lights=self._lights.of(scenes),
            cameras=optics.cameras_of(self._stage, scenes, film),
            atmospheres=optics.atmospheres_of(scenes, self.items.sky_texture),
        )

    def _run(
        self, scenes: Scenes, records: Frames, pictures: np.ndarray, pixels: np.ndarray, layers: np.ndarray
    ) -> None:
        """Fill whichever of `pixels` and `layers` is not empty."""
        count, item_count = records.items.shape
        _, rows, columns, _ = pictures.shape
        assets = Assets(self.items.meshes, self._no_meshes, self.items.textures, patterns_for(records.styles), pictures)
        worthwhile = min(count * rows * columns * COUNT // _PIXELS_PER_THREAD, count, _MAX_THREADS)
        threads = min(spare_cores(), worthwhile) if worthwhile > 1 else 1
        workspaces = self._workspaces(threads, rows, columns, item_count)

        def draw_rows(chosen: slice, own_assets: Assets, workspace: Workspace) -> None:
            draw(Frames(*(array[chosen] for array in records)), own_assets, workspace, pixels[chosen], layers[chosen])

        def share(thread: int) -> None:
            first = thread * count // threads
            last = (thread + 1) * count // threads
            if not self.items.is_soft:
                draw_rows(slice(first, last), assets, workspaces[thread])
                return
            for row in range(first, last):
                soft_meshes = self.items.soft_meshes(scenes, row, records.items[row])
                draw_rows(slice(row, row + 1), assets._replace(soft_meshes=soft_meshes), workspaces[thread])

        if threads == 1:
            share(0)
            return
        with ThreadPoolExecutor(threads - 1) as pool:
            others = pool.map(share, range(1, threads))
            share(0)
            list(others)

    def _workspaces(self, count: int, rows: int, columns: int, items: int) -> list[Workspace]:
        """Each calling thread keeps those of its last image size, since fresh memory is slow to touch."""
        kept = getattr(self._own, "workspaces", [])
        if kept and (kept[0].canvas.shape[1:3] != (rows, columns) or len(kept[0].distances) < items):
            kept = []
        kept += [_workspace(rows, columns, len(kept[0].distances) if kept else items) for _ in range(len(kept), count)]
        self._own.workspaces = kept
        return kept


def _tiles(pixels: int) -> int:
    return -(-pixels // TILE)


def _workspace(rows: int, columns: int, items: int) -> Workspace:
    side = min(_SHADOW_MAP_SIDES * max(rows, columns), _MAX_SHADOW_MAP_TILES)
    return Workspace(
        canvas=_aligned((LAYERS, rows, columns, COUNT), fill=0),
        shadow_map=_aligned((1, side, side, COUNT), fill=np.inf),
        light_camera=np.zeros(1, CAMERA),
        triangles=_aligned(SCRATCH_SHAPE, fill=0),
        distances=np.empty(items),
    )


def _aligned(shape: tuple[int, ...], fill: float) -> np.ndarray:
    """An array of float32 in which each tile is one cache line."""
    size = int(np.prod(shape))
    memory = np.full(size + COUNT, fill, np.float32)
    start = -memory.ctypes.data % _CACHE_LINE // memory.itemsize
    return memory[start : start + size].reshape(shape)


def _tiled(pictures: np.ndarray, film: Film) -> np.ndarray:
    """Pictures stretched over the film, and laid out like the colour layer of a canvas."""
    rows = _tiles(film.height)
    columns = _tiles(film.width)
    tiled = np.empty((len(pictures), rows, columns, COUNT), np.float32)
    if len(pictures):
        source_rows = np.arange(TILE * rows).clip(max=film.height - 1) * pictures.shape[1] // film.height
        source_columns = np.arange(TILE * columns).clip(max=film.width - 1) * pictures.shape[2] // film.width
        _fill_tiles(pictures, source_rows, source_columns, tiled)
    return tiled


@kernel
def _fill_tiles(pictures: np.ndarray, source_rows: np.ndarray, source_columns: np.ndarray, tiled: np.ndarray) -> None:
    for picture in range(len(pictures)):
        for y in range(len(source_rows)):
            line = pictures[picture, source_rows[y]]
            for x in range(len(source_columns)):
                source = np.uint64(source_columns[x])
                color = line[source, 0] | line[source, 1] << 8 | line[source, 2] << 16
                tiled[picture, y // TILE, x // TILE, y % TILE * TILE + x % TILE] = np.int32(color)


@kernel
def _halve(samples: np.ndarray, frames: np.ndarray) -> None:
    """Each pixel of `frames` becomes the mean of 2 x 2 samples."""
    count, height, width, _ = frames.shape
    for frame in range(count):
        for y in range(height):
            upper = samples[frame, 2 * y].reshape(-1)
            lower = samples[frame, 2 * y + 1].reshape(-1)
            line = frames[frame, y].reshape(-1)
            for x in range(width):
                for channel in range(3):
                    left = 6 * x + channel
                    line[3 * x + channel] = (upper[left] + upper[left + 3] + lower[left] + lower[left + 3] + 2) >> 2

"""Our LZ4 coder beside the stock one (`pip install lz4`), on PushT's frames, in CPU time.

The stock side reads with `read_direct_chunk`, a frame to a chunk, and is spared the checksums that ours verifies.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import h5py
import hdf5plugin
import lz4.block
import numpy as np
from common import milliseconds, print_table

import stable_worldmodel as swm
from stable_worldmodel.data.clips import Clips
from stable_worldmodel.data.hdf5.chunks import Packed
from stable_worldmodel.data.reader import EpisodeReader

EPISODES = {64: 100, 224: 12}
BATCH = 64
BLOCK_START = 16


def stock_read(dataset: h5py.Dataset, rows: np.ndarray) -> np.ndarray:
    out = np.empty((rows.size, *dataset.shape[1:]), np.uint8)
    size = out[0].nbytes
    flat = out.reshape(-1).data
    read_chunk = dataset.id.read_direct_chunk
    for number, row in enumerate(rows.ravel().tolist()):
        block = read_chunk((row, 0, 0, 0))[1][BLOCK_START:]
        flat[number * size : (number + 1) * size] = lz4.block.decompress(block, uncompressed_size=size)
    return out


def compare(folder: Path, side: int) -> list[list]:
    reader = EpisodeReader(swm.collect("swm/PushT-v1", folder / f"{side}.h5", EPISODES[side], "all", image_shape=side))
    frames = reader.get_col_data("pixels")
    clips = Clips(reader.lengths, span=20)
    rng = np.random.default_rng(0)

    def rows() -> np.ndarray:
        return clips.rows(rng.integers(len(clips), size=BATCH))[:, ::5]

    def rate(call: Callable[[], object], count: int) -> float:
        return 1000 * count / min(milliseconds(call)["cpu"] for _ in range(5))

    with h5py.File(folder / f"stock-{side}.h5", "w") as file:
        stock = file.create_dataset("pixels", data=frames, chunks=(1, *frames.shape[1:]), **hdf5plugin.LZ4())
        assert np.array_equal(stock_read(stock, np.arange(9)), frames[:9])
        stock_row = [
            stock.id.get_storage_size() / len(frames),
            rate(lambda: [lz4.block.compress(frame, store_size=False) for frame in frames[:500]], 500),
            rate(lambda: stock_read(stock, rows()), BATCH),
        ]
    our_row = [
        Packed.of(frames).nbytes / len(frames),
        rate(lambda: Packed.of(frames[:500]), 500),
        rate(lambda: reader.read("pixels", rows()), BATCH),
    ]
    return [[side, "Ours", *our_row], [side, "Stock", *stock_row]]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        table = [row for side in EPISODES for row in compare(Path(name), side)]
    print_table(["px", "Coder", "Bytes a frame", "Frames encoded per CPU-second", "Clips read per CPU-second"], table)

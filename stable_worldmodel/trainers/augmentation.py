"""Colour augmentation, which stands in for restyling where no simulator can draw the frames again."""

import numpy as np
from numba import njit

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel._internal.streams import Streams

UNCHANGED_SHARE = 0.1
_DARK = (0.0, 96.0)
_BRIGHT = (160.0, 255.0)
_SILHOUETTE_GAIN = 4
_MEDIAN_STRIDE = 13  # a prime, so that the pixels which are counted lie in all columns


def recolor(frames: np.ndarray, seeds: np.ndarray, camera: str) -> None:
    """In place: shuffle each frame's channels, and map each channel to a random range, rising or falling.

    Args:
        frames: (frames, height, width, 1 or 3) bytes, contiguous.
        camera: the frames' column. Each gets its own draws.
    """
    channels = frames.shape[-1]
    streams = Streams(seeds, f"augmentation/{camera}")
    changed = np.flatnonzero(streams.uniform() >= UNCHANGED_SHARE)
    dark = streams.uniform(*_DARK, shape=(channels,))
    bright = streams.uniform(*_BRIGHT, shape=(channels,))
    falling = streams.uniform(shape=(channels,)) < 0.5
    order = streams.uniform(shape=(channels,)).argsort(axis=1)
    black_becomes = np.where(falling, bright, dark)
    white_becomes = np.where(falling, dark, bright)
    _map_channels(frames.reshape(len(frames), -1), changed, order, black_becomes, white_becomes)


@kernel
def _map_channels(
    frames: np.ndarray, changed: np.ndarray, order: np.ndarray, black_becomes: np.ndarray, white_becomes: np.ndarray
) -> None:
    channels = order.shape[1]
    tables = np.empty((channels, 256), np.uint8)
    for i in changed:
        for channel in range(channels):
            slope = (white_becomes[i, channel] - black_becomes[i, channel]) / 255
            for level in range(256):
                tables[channel, level] = black_becomes[i, channel] + slope * level
        frame = frames[i]
        if channels == 1:
            for pixel in range(len(frame)):
                frame[pixel] = tables[0, frame[pixel]]
            continue
        # Unsigned indices spare numba its check for negative ones, which would double the time.
        red_from = np.uint64(order[i, 0])
        green_from = np.uint64(order[i, 1])
        blue_from = np.uint64(order[i, 2])
        for pixel in range(len(frame) // 3):
            at = np.uint64(3 * pixel)
            red = tables[0, frame[at + red_from]]
            green = tables[1, frame[at + green_from]]
            blue = tables[2, frame[at + blue_from]]
            frame[at] = red
            frame[at + np.uint64(1)] = green
            frame[at + np.uint64(2)] = blue


def silhouettes(frames: np.ndarray) -> np.ndarray:
    """White wherever a frame differs from its median colour: one appearance for frames of any colours."""
    count, _, _, channels = frames.shape
    pixels = np.ascontiguousarray(frames).reshape(count, -1, channels)
    result = np.empty_like(pixels)
    _draw_silhouettes(pixels, result)
    return result.reshape(frames.shape)


@kernel
def _draw_silhouettes(frames: np.ndarray, result: np.ndarray) -> None:
    """Both are (frames, pixels, channels)."""
    count, pixels, channels = frames.shape
    median = np.empty(channels, np.int64)
    for i in range(count):
        for channel in range(channels):
            median[channel] = _median_level(frames[i, ::_MEDIAN_STRIDE, channel])
        for pixel in range(pixels):
            distance = 0
            for channel in range(channels):
                distance += abs(frames[i, pixel, channel] - median[channel])
            brightness = min(_SILHOUETTE_GAIN * distance, 255)
            for channel in range(channels):
                result[i, pixel, channel] = brightness


@njit(inline="always")
def _median_level(levels: np.ndarray) -> int:
    counts = np.zeros(256, np.int64)
    for level in levels:
        counts[level] += 1
    median = 0
    below = counts[0]
    while 2 * below < len(levels):
        median += 1
        below += counts[median]
    return median

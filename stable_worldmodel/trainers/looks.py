"""The images that training shows: restyled, colour-augmented or as recorded.

A colour that holds for an episode is perfectly predictable, so a model encodes it in place of what moves.
A fresh look for every frame takes that away.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.data import provenance
from stable_worldmodel.models import Spec
from stable_worldmodel.trainers.source import Source
from stable_worldmodel.variation import Constraint, Factors, Variation, depth_in, take

DEFAULT_LOOK_SHARE = 0.1
DEFAULT_VALUE_SHARE = 0.2
"""In the other frames, how often each factor keeps its default. Without such mixed looks, a model learns that
one default colour, such as a white background, implies all the others."""


class Looks:
    """Attributes: `mode` is `restyled`, `augmented` or `recorded`; `boxes` has the varied appearance factors."""

    def __init__(self, source: Source, spec: Spec, restyle: bool) -> None:
        self.source, self.spec, self.coverage = source, spec, source.coverage()
        leaves = source.env.variation_space.leaves if source.env else {}
        self.boxes = {
            key: boxes
            for key, boxes in self.coverage.items()
            if (leaves[key].kind == "appearance" if key in leaves else "color" in key)
            if len(boxes) > 1 or boxes[0][0] != boxes[0][1]
        }
        runs = [run.get("variation", {}) for run in source.train.provenance.get("runs", [])] or [{}]
        self.pinned = {k: v for k, v in runs[0].get("pinned", {}).items() if self.coverage.get(k) == [[v, v]]}
        self.holes = [
            hole for hole in runs[0].get("excluded", []) if all(hole in run.get("excluded", []) for run in runs)
        ]
        self.mode = "recorded"
        if restyle and spec.image and not source.redraws(spec):
            self.mode = "augmented"
        elif restyle and spec.image and self.boxes:
            self.mode = "restyled"
        self._factors = {id(part): source.factors_in(part) for part in source.parts.values() if self.mode == "restyled"}
        self._variation = lru_cache(self._make_variation)

    def seen(self) -> dict[str, Any]:
        """What training shows the model, for the evaluator to tell in from out of distribution."""
        factors = dict(self.coverage)
        if self.mode == "restyled":
            factors |= {key: [*factors[key], [value.tolist()] * 2] for key, value in self._default_look().items()}
        restyled = list(self.boxes) if self.mode == "restyled" else []
        return {
            "looks": self.mode,
            "restyled": restyled,
            "pinned": self.pinned,
            "excluded": self.holes,
            "run_seeds": provenance.seeds(self.source.train.provenance),
            "factors": factors,
            "shifts": self.source.world.get("shifts", []),
        }

    def _default_look(self) -> dict[str, Any]:
        assert self.source.env is not None
        return {key: self.source.env.variation_space.leaves[key].init_value for key in self.boxes}

    def _make_variation(self, picks: tuple[int, ...]) -> Variation:
        """Draws each factor from the box with its number in `picks`."""
        assert self.source.env is not None
        ranges = {key: boxes[pick] for pick, (key, boxes) in zip(picks, self.boxes.items(), strict=True)}
        pins = {key: low for key, (low, high) in ranges.items() if low == high}
        options = {"variation_ranges": ranges, "variation_values": pins}
        variation = Variation(self.source.env.variation_space, options, always=())
        variation.constraints += [
            Constraint(tuple(hole), lambda f, hole=hole: depth_in(hole, f) < 0, "it was split off")  # type: ignore[misc]
            for hole in self.holes
        ]
        return variation

    def _stored_factors(self, part: Any, rows: np.ndarray) -> Factors:
        return take(self._factors[id(part)], np.searchsorted(part.offsets, rows, "right") - 1)

    def _render(self, part: Any, rows: np.ndarray, factors: Factors) -> np.ndarray:
        assert self.source.simulator is not None
        height, width, _ = self.spec.image_shape
        return self.source.simulator.render(part.read("sim_state", rows), factors, (height, width))

    def plain(self, part: Any, rows: np.ndarray) -> np.ndarray:
        """The rows in one look, as far as that can be had."""
        if self.mode == "restyled":
            factors = self._stored_factors(part, rows)
            for key, value in self._default_look().items():
                factors[key][:] = value
            return self._render(part, rows, factors)
        frames = part.read(self.spec.image, rows)
        return _silhouettes(frames) if self.mode == "augmented" and self.boxes else frames

    def shown(self, part: Any, rows: np.ndarray, seeds: np.ndarray, choice: int) -> np.ndarray:
        """The rows, each in the look that its seed gives. `choice` picks among a factor's several ranges."""
        untouched = seeds % 1000 < 1000 * DEFAULT_LOOK_SHARE
        if self.mode != "restyled":
            frames = part.read(self.spec.image, rows)
            return _recolor(frames, seeds, untouched) if self.mode == "augmented" else frames
        variation = self._variation(tuple(choice % len(boxes) for boxes in self.boxes.values()))
        factors = variation.redraw(self._stored_factors(part, rows), seeds)
        mixed = {key: values.copy() for key, values in factors.items()}
        for key, value in self._default_look().items():
            mixed[key][Streams(seeds, f"default/{key}").uniform() < DEFAULT_VALUE_SHARE] = value
        valid = variation.satisfied(mixed, self.boxes)
        for key, value in self._default_look().items():
            factors[key][valid] = mixed[key][valid]
            factors[key][untouched] = value
        return self._render(part, rows, factors)


def _recolor(frames: np.ndarray, seeds: np.ndarray, untouched: np.ndarray) -> np.ndarray:
    """Shuffle each frame's channels, and map each to a random range, rising or falling."""
    result, channels = frames.copy(), frames.shape[-1]
    for i in np.flatnonzero(~untouched):
        rng = np.random.default_rng(seeds[i])
        ends = rng.permuted(np.stack([rng.uniform(0, 96, channels), rng.uniform(160, 255, channels)]), axis=0)
        tables = np.linspace(ends[0], ends[1], 256, axis=1).astype(np.uint8)
        for channel, source in enumerate(rng.permutation(channels)):
            result[i, ..., channel] = tables[channel].take(frames[i, ..., source])
    return result


def _silhouettes(frames: np.ndarray) -> np.ndarray:
    """White wherever a frame differs from its median colour."""
    median = np.median(frames[:, ::4, ::4], axis=(1, 2), keepdims=True).astype(np.int16)
    distance = np.abs(frames - median).sum(-1, keepdims=True)
    return np.repeat((4 * distance).clip(max=255).astype(np.uint8), frames.shape[-1], axis=-1)

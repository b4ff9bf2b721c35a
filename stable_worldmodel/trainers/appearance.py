"""The three ways in which training shows images: as recorded, augmented, or restyled."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from stable_worldmodel.data.finite import require_finite
from stable_worldmodel.data.seen import Seen, drawn_ranges
from stable_worldmodel.episode import LABEL, STEP, Arrays
from stable_worldmodel.models import Spec
from stable_worldmodel.models.nn.images import cell_size, resize
from stable_worldmodel.models.spec import segment_keys
from stable_worldmodel.trainers.augmentation import recolor, silhouettes
from stable_worldmodel.trainers.restyling import Ranges, Restyler
from stable_worldmodel.trainers.source import SIM_STATE, Source, SplitName
from stable_worldmodel.variation import Factors, take


class Recorded:
    """The stored frames. Methods take row numbers, and give (rows, height, width, channels) for each image."""

    def __init__(self, source: Source, spec: Spec, seen: Seen) -> None:
        self.source = source
        self.spec = spec
        self.seen = seen

    def shown(self, split: SplitName, rows: np.ndarray, seeds: np.ndarray) -> Arrays:
        """What the model sees. Rows with equal seeds get the same appearance."""
        return self.stored(split, rows)

    def canonical(self, split: SplitName, rows: np.ndarray) -> Arrays:
        """The same scenes, all in one appearance as far as that can be had."""
        return self.stored(split, rows)

    def stored(self, split: SplitName, rows: np.ndarray) -> Arrays:
        return self._sized({key: self.source.splits[split].read(key, rows) for key in self.spec.images})

    def masks_and_depths(self, split: SplitName, rows: np.ndarray) -> Arrays:
        """`mask.<image>` and `depth.<image>` of the canonical images; nothing where no simulator can draw them."""
        if not can_redraw(self.source, self.spec):
            return {}
        states = self.source.splits[split].read(SIM_STATE, rows)
        factors = self._canonical_factors(split, rows)
        drawn = {}
        with self.source.borrowed_simulator() as simulator:
            for key, (height, width, _) in self.spec.images.items():
                for kind in ("mask", "depth"):
                    view = replace(simulator.views[key], kind=kind)
                    drawn[f"{kind}.{key}"] = simulator.render_view(states, factors, (height, width), view)
        return drawn

    def segments(self, split: SplitName, rows: np.ndarray) -> Arrays:
        """The `segment_keys` of the canonical images; nothing where no simulator can draw them."""
        if not can_redraw(self.source, self.spec):
            return {}
        return self._segments(self.source.splits[split].read(SIM_STATE, rows), self._canonical_factors(split, rows))

    def near_goal(self, split: SplitName, rows: np.ndarray, seeds: np.ndarray) -> Arrays:
        """Images and segments of these scenes moved near the task's goal; nothing where they cannot be."""
        return {}

    def _segments(self, states: np.ndarray, factors: Factors) -> Arrays:
        entries = {}
        with self.source.borrowed_simulator() as simulator:
            for key, shape in self.spec.images.items():
                drawn = simulator.segments(
                    states, factors, (shape[0], shape[1]), simulator.views[key], cell_size(shape)
                )
                if drawn is not None:
                    names = segment_keys(key)
                    entries[names.geometry] = drawn.geometry
                    entries[names.cover] = drawn.cover
                    entries[names.is_agent] = np.tile(drawn.is_agent, (len(states), 1))
        return entries

    @cached_property
    def _factors(self) -> dict[SplitName, Factors]:
        """Every factor of each episode. A file that is older than a factor has it at its default."""
        assert self.source.env is not None
        space = self.source.env.variation_space
        factors = {}
        for split, episodes in self.source.splits.items():
            labels = episodes.factors()
            unsound = [LABEL + key for key, values in labels.items() if not np.isfinite(values).all()]
            require_finite(episodes, unsound)  # which says where
            factors[split] = space.defaults(len(episodes.lengths)) | labels
        return factors

    def _recorded_factors(self, split: SplitName, rows: np.ndarray) -> Factors:
        """With each row's step, by which distractors move and cameras shake."""
        offsets = self.source.splits[split].offsets
        episodes = np.searchsorted(offsets, rows, "right") - 1
        return take(self._factors[split], episodes) | {STEP: rows - offsets[episodes]}

    def _canonical_factors(self, split: SplitName, rows: np.ndarray) -> Factors:
        return self._recorded_factors(split, rows)

    def _sized(self, images: Arrays) -> Arrays:
        """As the model would resize them, but before anything else is spent on their pixels."""
        return {key: resize(torch.from_numpy(frames), self.spec.images[key]).numpy() for key, frames in images.items()}


class Augmented(Recorded):
    """The stored frames in random colours."""

    def __init__(self, source: Source, spec: Spec, seen: Seen) -> None:
        super().__init__(source, spec, seen.after_augmenting())
        self._colors_vary = bool(_varied_appearance(source))

    def shown(self, split: SplitName, rows: np.ndarray, seeds: np.ndarray) -> Arrays:
        images = {key: np.ascontiguousarray(frames) for key, frames in self.stored(split, rows).items()}
        for key, frames in images.items():
            recolor(frames, seeds, camera=key)
        return images

    def canonical(self, split: SplitName, rows: np.ndarray) -> Arrays:
        images = self.stored(split, rows)
        return {key: silhouettes(frames) for key, frames in images.items()} if self._colors_vary else images


class Restyled(Recorded):
    """The stored states, drawn again by the simulator."""

    def __init__(self, source: Source, spec: Spec, seen: Seen, ranges: Ranges, rare: Collection[str]) -> None:
        super().__init__(source, spec, seen)
        assert source.simulator is not None
        space = source.simulator.variation_space
        self.restyler = Restyler(space, ranges, seen.excluded, self._factors["train"], rare)
        self.seen = seen.after_restyling(self.restyler.shown_ranges())

    def shown(self, split: SplitName, rows: np.ndarray, seeds: np.ndarray) -> Arrays:
        states = self.source.splits[split].read(SIM_STATE, rows)
        return self._drawn(states, self.restyler.restyled(self._recorded_factors(split, rows), seeds))

    def canonical(self, split: SplitName, rows: np.ndarray) -> Arrays:
        return self._drawn(self.source.splits[split].read(SIM_STATE, rows), self._canonical_factors(split, rows))

    def near_goal(self, split: SplitName, rows: np.ndarray, seeds: np.ndarray) -> Arrays:
        recorded = self._recorded_factors(split, rows)
        with self.source.borrowed_simulator() as simulator:
            states = simulator.near_goal(self.source.splits[split].read(SIM_STATE, rows), recorded, seeds)
        if states is None:
            return {}
        images = self._drawn(states, self.restyler.restyled(recorded, seeds))
        return images | self._segments(states, self._canonical_factors(split, rows))

    def _canonical_factors(self, split: SplitName, rows: np.ndarray) -> Factors:
        return self.restyler.made_canonical(self._recorded_factors(split, rows))

    def _drawn(self, states: np.ndarray, factors: Factors) -> Arrays:
        images = {}
        with self.source.borrowed_simulator() as simulator:
            for key in self.spec.images:
                recorded_shape = self.source.columns[key].shape[1:3]
                images[key] = simulator.render_view(states, factors, recorded_shape, simulator.views[key])
        return self._sized(images)


def appearance_for(source: Source, spec: Spec, restyle: bool, further_factors: Sequence[str] = ()) -> Recorded:
    """Restyled where the simulator can redraw the frames, and augmented where it cannot."""
    if further_factors and not (restyle and can_redraw(source, spec)):
        raise ValueError("`restyle_factors` needs `restyle`, and frames that a simulator can draw again.")
    seen = Seen.measure(source.train, source.env.variation_space if source.env else None)
    if not (restyle and spec.images):
        return Recorded(source, spec, seen)
    if not can_redraw(source, spec):
        return Augmented(source, spec, seen)
    varied = _varied_appearance(source)
    ranges = {**_training_ranges(source, further_factors), **varied}
    if not ranges:
        return Recorded(source, spec, seen)
    return Restyled(source, spec, seen, ranges, rare=ranges.keys() - varied.keys())


def can_redraw(source: Source, spec: Spec) -> bool:
    """Whether the model's images are the simulator's own pictures of the stored states."""
    if source.simulator is None or not spec.images:
        return False
    is_shifted = any(shift["target"] == "observation" for shift in source.whole.shifts)
    return not is_shifted and all(key in source.simulator.views for key in spec.images)


def _training_ranges(source: Source, patterns: Sequence[str]) -> Ranges:
    """The env's own training range of each appearance factor that these keys, groups or globs name."""
    assert source.env is not None
    space = source.env.variation_space
    ranges: dict[str, list] = {}
    for pattern in patterns:
        keys = [key for key in space.select(pattern) if space.leaves[key].kind == "appearance"]
        if not keys:
            raise ValueError(f"Restyling changes only appearance, and {pattern!r} names no appearance factor.")
        ranges |= {key: [[end.tolist() for end in space.leaves[key].range]] for key in keys}
    return ranges


def _varied_appearance(source: Source) -> Ranges:
    """The ranges of the appearance factors that differ among the training episodes."""
    declared = source.env.variation_space.leaves if source.env else {}
    varied = {}
    for key, ranges in drawn_ranges(source.train).items():
        low, high = ranges[0]
        is_color = np.shape(low) == (3,) and np.asarray(low).dtype.kind in "iu"  # the clue in a file without an env
        is_appearance = declared[key].kind == "appearance" if key in declared else is_color
        if is_appearance and (len(ranges) > 1 or low != high):
            varied[key] = ranges
    return varied

"""What a model's card says about the data behind it, so that evaluation needs no dataset."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stable_worldmodel.data import column_statistics
from stable_worldmodel.data.identity import TrainedOn
from stable_worldmodel.models import ModelCard, ReferenceFrame, Split, Stage, WorldModel
from stable_worldmodel.trainers.appearance import can_redraw
from stable_worldmodel.trainers.datamodule import WorldDataModule
from stable_worldmodel.trainers.sampler import ClipLayout
from stable_worldmodel.trainers.source import SIM_STATE
from stable_worldmodel.world.replay import require_same_picture

_FRAMES_FOR_SCALES = 64


def describing(card: ModelCard, data: WorldDataModule) -> ModelCard:
    """The card of a model that has been trained on this data module."""
    source = data.source
    split = Split(
        train=sorted(source.train.episodes.tolist()),
        validation=sorted(source.splits["validation"].episodes.tolist()),
    )
    return replace(
        card,
        world=source.world,
        state_column=source.state_column,
        seen=data.sampler.appearance.seen,
        scales=_scales(data),
        reference=_reference_frame(data),
        split=split,
        trained_on=TrainedOn.of(source.train),
    )


def signals_of(model: WorldModel, stages: Sequence[Stage], data: WorldDataModule) -> tuple[str, ...]:
    """What these stages learn from, in words."""
    looks = data.sampler.appearance.seen.looks
    is_drawn = can_redraw(data.source, data.spec)
    used = {
        "observations": True,
        "actions": True,
        "rewards": model.predicts_reward,
        f"{looks} frames": looks != "recorded",
        "frames in the default look": looks == "restyled" and any(stage.canonical for stage in stages),
        "masks and depth": is_drawn and any(stage.masks or stage.segments for stage in stages),
    }
    return tuple(name for name, is_used in used.items() if is_used)


def remembering(card: ModelCard, earlier: ModelCard) -> ModelCard:
    """A model that meets new data has not forgotten the old. Where the two differ, what it saw is unknown."""
    if not earlier.trained_on:
        return card
    ids = tuple(sorted({*earlier.trained_on.ids, *card.trained_on.ids}))
    seen = card.seen if card.seen == earlier.seen else None
    return replace(card, seen=seen, trained_on=replace(earlier.trained_on, ids=ids))


def _scales(data: WorldDataModule) -> dict[str, list]:
    """The standard deviation of each entry that the model reads: per number of a vector, per channel of an image."""
    scales = {}
    for key in data.spec.vectors:
        statistics = column_statistics(data.source.train, key)
        scales[key] = np.where(statistics.max > statistics.min, statistics.std, 0.0).tolist()
    if data.spec.images:
        frames = data.sampler.sample(ClipLayout(frames=1), _FRAMES_FOR_SCALES)
        for key in data.spec.images:
            levels = frames[key].flatten(0, -2).float()
            scales[key] = [round(std, 1) for std in levels.std(0).tolist()]
    return scales


def _reference_frame(data: WorldDataModule) -> ReferenceFrame | None:
    """A stored frame and what it shows, which lets any later renderer be checked against this one."""
    simulator = data.source.simulator
    if simulator is None or data.spec.image is None or not can_redraw(data.source, data.spec):
        return None
    episodes = data.source.train
    frames = episodes.read(data.spec.image, [0])
    states = episodes.read(SIM_STATE, [0])
    factors = {key: values[:1] for key, values in episodes.factors().items()}
    require_same_picture(simulator, states, factors, frames, str(episodes.path))
    declared = simulator.variation_space.leaves
    changed = {key: values[0] for key, values in factors.items() if (values[0] != declared[key].init_value).any()}
    return ReferenceFrame.of(states[0], changed, frames[0])

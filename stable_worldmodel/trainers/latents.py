"""Latents that are computed once, for the stages that leave the encoder alone."""

import numpy as np
import torch
from torch import Tensor

from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.models import WorldModel
from stable_worldmodel.models.running import fast_math, frames_at_once
from stable_worldmodel.trainers.loader import Consumer, made_ahead
from stable_worldmodel.trainers.sampler import SEED_LIMIT, ClipSampler
from stable_worldmodel.trainers.source import SplitName

CACHE_BYTES = 4 * 2**30
_TRAINING_CLIPS_PER_VALIDATION_CLIP = 50
_SEGMENTED_ROWS_AT_ONCE = 256


def episodes_to_cache(episodes: EpisodeReader, clips: int, latent_size: int) -> int:
    """As many of the first episodes as `clips` draws can use and memory allows. Their order is random."""
    rows = min(clips, CACHE_BYTES // (4 * latent_size))
    enough = int(np.searchsorted(episodes.offsets + episodes.lengths, rows)) + 1
    # However few clips are drawn, take in an episode that is as long as they come.
    up_to_a_long_one = int(episodes.lengths[:256].argmax()) + 1
    return min(max(enough, up_to_a_long_one), len(episodes.lengths))


def cache_latents(sampler: ClipSampler, model: WorldModel, clips: int, consumer: Consumer, progress: bool) -> None:
    """Fill `sampler.latents` for stages that draw `clips` clips in all."""
    wanted: dict[SplitName, int] = {"train": clips, "validation": clips // _TRAINING_CLIPS_PER_VALIDATION_CLIP}
    for split, episodes in sampler.source.splits.items():
        count = episodes_to_cache(episodes, wanted[split], model.latent_size)
        sampler.latents[split] = _encoded(sampler, model, split, episodes.lengths[:count], consumer, progress)


@torch.no_grad()
def _encoded(
    sampler: ClipSampler, model: WorldModel, split: SplitName, lengths: np.ndarray, consumer: Consumer, progress: bool
) -> np.ndarray:
    """The latent of each row of a split's first episodes, which have these lengths."""
    total = int(lengths.sum())
    rows_at_once = _SEGMENTED_ROWS_AT_ONCE if model.caches_segments else 4 * frames_at_once(model)
    first_seed = sampler.generator("cache", split).integers(SEED_LIMIT)
    ends = np.cumsum(lengths)
    restyles_each_frame = all(stage.restyle_per == "frame" for stage in model.stages() if stage.cached)

    def observations(first: int) -> dict[str, Tensor]:
        rows = np.arange(first, min(first + rows_at_once, total))
        if model.caches_segments:
            arrays = sampler.vectors(split, rows) | sampler.appearance.segments(split, rows)
        elif model.caches_canonical:
            arrays = sampler.vectors(split, rows) | sampler.canonical_images(split, rows)
        else:
            appearances = rows if restyles_each_frame else np.searchsorted(ends, rows, "right")
            arrays = sampler.observations(split, rows, seeds=first_seed + appearances)
        return {key: torch.from_numpy(values) for key, values in arrays.items()}

    latents = torch.empty(total, model.latent_size)
    firsts = range(0, total, rows_at_once)
    with progress_bar(f"Caching {split} latents", total, progress) as advance, fast_math(model.device):
        for first, observation in zip(firsts, made_ahead(observations, firsts, consumer), strict=True):
            encoded = model.cache({key: values.to(model.device) for key, values in observation.items()})
            latents[first : first + len(encoded)] = encoded.cpu()
            advance(len(encoded))
    return latents.numpy()

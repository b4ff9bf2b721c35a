"""Whether a folder holds the very run that is asked for."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from stable_worldmodel._internal.records import require_same
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.models import ModelCard, read_card
from stable_worldmodel.models.folder import CONFIG

Identity = dict[str, Any]
"""The JSON of a card, less what came of the run."""

_OUTCOMES = ("health", "cost", "cached_episodes", "origin", "learned_from")
_PLANNED_STEPS = "planned steps"
_ADVICE = "Choose another folder, or pass overwrite to replace it."


def with_steps_taken(card: ModelCard, steps: Mapping[str, int]) -> ModelCard:
    """The card of a run that may have stopped early. It then notes the planned steps too."""
    assert card.training is not None
    planned = {name: stage.steps for name, stage in card.training.stages.items()}
    if planned == steps:
        return card
    stages = {name: replace(stage, steps=steps[name]) for name, stage in card.training.stages.items()}
    settings = card.training.settings | {_PLANNED_STEPS: planned}
    return replace(card, training=replace(card.training, stages=stages, settings=settings))


def identity_of(card: ModelCard) -> Identity:
    identity = {key: value for key, value in card.to_json().items() if key not in _OUTCOMES}
    if training := identity["training"]:
        for name, steps in training["settings"].pop(_PLANNED_STEPS, {}).items():
            training["stages"][name]["steps"] = steps
    return identity


def require_same_run(folder: Path, card: ModelCard, episodes: EpisodeReader) -> None:
    """Raise unless the folder's finished model is what training on these episodes with this card would give."""
    stored = read_card(folder)
    if not is_released(stored):
        require_same_identity(folder, identity_of(stored), identity_of(card))
        return
    # Version 0.2.0 noted which episodes it trained on, but no checksum of their rows.
    is_same_data = stored.split.train == card.split.train and stored.trained_on.holds(episodes).all()
    is_untouched = episodes.path.stat().st_mtime <= (folder / CONFIG).stat().st_mtime
    if not (is_same_data and is_untouched):
        raise ValueError(f"{folder} holds another model, trained on other data or before it last changed. {_ADVICE}")
    wanted = _comparable_with_released(card)
    found = _comparable_with_released(stored)
    wanted["arguments"] = {name: value for name, value in wanted["arguments"].items() if name in found["arguments"]}
    require_same(f"{folder} holds another model", found, wanted, _ADVICE)


def is_released(card: ModelCard) -> bool:
    """Whether version 0.2.0 has written it."""
    return bool(card.trained_on.fingerprints) and not card.trained_on.ids


def _comparable_with_released(card: ModelCard) -> dict[str, Any]:
    """Without what follows from a sample of the data, which that version drew differently."""
    identity = identity_of(card)
    return {
        **{key: identity[key] for key in ("model", "spec", "heads")},
        "arguments": {name: value for name, value in card.arguments.items() if not isinstance(value, list)},
        "training": (identity["training"] or {}) | {"data": None},
        "the appearance of its frames": card.seen.looks if card.seen else None,
    }


def require_same_identity(folder: Path, stored: Identity, wanted: Identity) -> None:
    if stored["training"] and "settings" not in stored["training"]:
        raise ValueError(
            f"{folder} holds an unfinished run of version 0.2.0, whose batches came in another order. "
            "Finish it with that version, or pass overwrite to start afresh."
        )
    problem = f"{folder} holds another model"
    require_same(problem, _causes(stored), _causes(wanted), _ADVICE)
    require_same(problem, stored, wanted, _ADVICE)


def _causes(identity: Identity) -> dict[str, Any]:
    """What much else follows from, and so is named alone if it differs."""
    training = identity.get("training") or {}
    return {
        "the env": (identity.get("world") or {}).get("env_name"),
        "the model": identity.get("model"),
        "the appearance of its frames": (identity.get("seen") or {}).get("looks"),
        "the seed": training.get("seed"),
        "the data's fingerprint": training.get("data"),
    }

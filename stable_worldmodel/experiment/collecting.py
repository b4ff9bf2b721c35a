"""`swm.collect`: plain collection, or with `rounds`, collection that trains a planner to improve its data."""

from pathlib import Path
from typing import Annotated, Any

from stable_worldmodel._internal.settings import between, signature_of, typed
from stable_worldmodel.world.collect_command import collect as collect_once

_OWN_ARGUMENTS = """
        rounds: this many times, train on the episodes so far and collect more with that model's planner.
            The policy and each round collect equal shares of the episodes.
        train: arguments of `train`, for the rounds.
        plan: planner settings, for the rounds. `action_noise`, 0.2 by default, is the exploration.
"""


def _collect(
    *arguments: Any,
    rounds: Annotated[int, between(0, 100)] = 0,
    train: dict[str, Any] | None = None,
    plan: dict[str, Any] | None = None,
    **keywords: Any,
) -> Path:
    if not rounds:
        if train or plan:
            raise ValueError("`train` and `plan` are for collecting in rounds; give `rounds` too.")
        return collect_once(*arguments, **keywords)
    from stable_worldmodel.experiment.improving import collect_in_rounds

    given = signature_of(collect_once).bind(*arguments, **keywords).arguments
    return collect_in_rounds(**given, rounds=rounds, train=train, plan=plan)


# Flags and help come from the signature and the docstring, so these list the arguments of both functions.
_plain = signature_of(collect_once)
_own = [each for each in signature_of(_collect).parameters.values() if each.kind is each.KEYWORD_ONLY]
_collect.__signature__ = _plain.replace(parameters=[*_plain.parameters.values(), *_own])  # type: ignore[attr-defined]
_collect.__doc__ = (collect_once.__doc__ or "").rstrip() + _OWN_ARGUMENTS
_collect.__name__ = _collect.__qualname__ = "collect"

collect = typed(_collect)

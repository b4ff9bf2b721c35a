"""The types and limits of settings that commands and suites share. It loads nothing heavy, so `--help` is quick."""

from typing import Annotated, Literal

from stable_worldmodel._internal.settings import between

Goals = Literal["fixed", "replayed", "task"]
EpisodeCount = Annotated[int, between(2, 100_000)]
Steps = Annotated[int, between(1, 10_000)]
SearchBudget = Annotated[int, between(2, 10_000)]

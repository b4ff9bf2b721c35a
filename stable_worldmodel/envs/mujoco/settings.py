"""The types of the arguments that several MuJoCo envs take."""

from typing import Annotated

from stable_worldmodel._internal.settings import between

FrameSkip = Annotated[int, between(1, 100_000)]
Distance = Annotated[float, between(1e-9)]

Revision = Annotated[int, between(1, 2)]
"""1 is an env as version 0.2 had it, which is how the files that it stored are read."""

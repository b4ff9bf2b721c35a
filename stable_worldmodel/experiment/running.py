"""`run`: collect, train and evaluate in one call. This module loads no torch, so that its help is quick."""

from pathlib import Path
from typing import Annotated, Any, Literal

from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.settings import Count, ImageShape, Seed, between, typed


@typed
def run(
    env: str = "swm/TwoRoom-v1",
    out: str | Path = "runs/demo",
    episodes: Count | None = None,
    variation: str | list[str] | None = None,
    image_shape: ImageShape | Literal["auto"] | None = "auto",
    model: str | Any = "keypoints",
    restyle: bool = True,
    steps: Count | None = None,
    suite: str | Path | None = None,
    test_episodes: Annotated[int, between(2)] | None = None,
    seed: Seed = 0,
    device: str = "auto",
    collect: dict[str, Any] | None = None,
    train: dict[str, Any] | None = None,
    evaluate: dict[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Collect, train and evaluate: data.h5, model/, results.json and report.html. Run again, it resumes.

    Args:
        env: an id from `swm envs`, that of any Gymnasium env, or an MJCF file.
        out: the folder for everything.
        episodes: how many to collect; by default what suits the env.
        variation: the factors to draw. By default, with pixels, the env's colours, geometry and physics, and for the
            default model its scenery too; for `parts` the colours alone; without pixels, nothing.
        image_shape: one side or (height, width); `auto` is the env's choice, and null uses state vectors.
        model: as for `train`.
        restyle: show every training frame in a fresh appearance.
        steps: optimizer steps in all; by default what suits the env.
        suite: as for `evaluate`. By default the env's standard suite.
        test_episodes: episodes per scenario.
        seed: of the data and the training.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        collect: further arguments of `collect`.
        train: further arguments of `train`, such as {model_args: {width: 128}}.
        evaluate: further arguments of `evaluate`.
        overwrite: replace the data and the model in the folder.
        progress: show progress and print the table.
    """
    arguments = dict(locals())
    with progress_bar("Checking the settings", None, progress):
        from stable_worldmodel.experiment.phases import phases_of

        phases = phases_of(arguments)
        phases.check()
    return phases.run()

"""`run`: collect, train and evaluate in one call."""

from pathlib import Path
from typing import Any


def run(
    env: str = "swm/TwoRoom-v1",
    out: str | Path = "runs/demo",
    episodes: int | None = None,
    variation: str | list[str] | None = None,
    image_shape: int | tuple[int, int] | str | None = "auto",
    model: str = "parts",
    restyle: bool = True,
    steps: int | None = None,
    suite: str | Path | None = None,
    test_episodes: int | None = None,
    seed: int = 0,
    device: str = "auto",
    collect: dict[str, Any] | None = None,
    train: dict[str, Any] | None = None,
    evaluate: dict[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Collect, train and evaluate: data.h5, model/, results.json and report.html. Run again, it resumes.

    Args:
        env: an id from `swm envs`, or that of any Gymnasium env.
        out: the folder for everything.
        episodes: how many to collect; by default what suits the env.
        variation: the factors to draw. By default the colours with pixels, and nothing without.
        image_shape: one side or (height, width); `auto` is the env's choice, and null uses state vectors.
        model: as for `train`.
        restyle: show every training frame in a fresh look.
        steps: optimizer steps in all; by default what suits the env.
        suite: as for `evaluate`. By default the env's standard suite.
        test_episodes: episodes per scenario.
        seed: of the data and the training.
        device: `auto`, `cpu` or `cuda`.
        collect: further arguments of `collect`.
        train: further arguments of `train`, such as {model_args: {width: 128}}.
        evaluate: further arguments of `evaluate`.
        overwrite: replace the data and the model in the folder.
        progress: show progress and print the table.
    """
    from stable_worldmodel import evaluation, trainers, world
    from stable_worldmodel._internal import checks
    from stable_worldmodel._internal.progress import progress_bar
    from stable_worldmodel.data import inspect_dataset, provenance
    from stable_worldmodel.evaluation.standard import color_factors
    from stable_worldmodel.evaluation.testsets import TestSet, load_suite
    from stable_worldmodel.models import full_arguments, model_class

    folder, shared = Path(out).expanduser(), {"seed": seed, "overwrite": overwrite, "progress": progress}
    phases: dict[str, Any] = {
        "collect": world.collect,
        "train": trainers.train,
        "evaluate": evaluation.evaluate,
    }
    more = {
        name: checks.entries(f"argument of {name}", given, checks.parameters(phases[name]))
        for name, given in zip(phases, (collect, train, evaluate), strict=True)
    }
    # Whatever can be found wrong is found before minutes go into data and training.
    full_arguments(model_class(more["train"].get("model", model)), more["train"].get("model_args"))
    if more["train"].keys() & {"devices", "nodes", "stop_after"}:
        raise ValueError("`run` trains in one process, to the end; for several, or a pause, use `train` itself.")
    if test_episodes is not None:
        checks.whole("test_episodes", test_episodes, 2)
    if steps is not None:
        checks.whole("steps", steps, 1)
    shape = (image_shape, image_shape) if isinstance(image_shape, int) else image_shape
    with (
        progress_bar("Checking the settings", None, progress),
        world.World(env, image_shape=shape, **more["collect"].get("env_kwargs") or {}) as probe,  # type: ignore[arg-type]
    ):
        if variation is None and probe.image_shape:
            variation = color_factors(probe.envs.variation_space)
        if suite is not None and not isinstance(loaded := load_suite(suite), TestSet):
            TestSet.draw(loaded.tried_in(probe.env_name, probe.env_kwargs))
    recipe = probe.envs.recipe

    data, model_folder = folder / "data.h5", folder / "model"
    collecting: dict[str, Any] = {
        "episodes": recipe.episodes if episodes is None else episodes,
        "variation": variation,
        "image_shape": image_shape,
    }
    collecting = {"env": env, "out": data, **collecting, **shared} | more["collect"]
    if data.exists() and model_folder.exists() and not collecting["overwrite"]:
        # Collection would add episodes, and the model there would no longer match its data.
        stored = inspect_dataset(data)
        seeds = provenance.seeds(stored["provenance"])
        name = stored["provenance"].get("world", {}).get("env_name")
        if (name, seeds, stored["episodes"]) != (probe.env_name, [collecting["seed"]], collecting["episodes"]):
            raise ValueError(
                f"{folder} holds a run on {stored['episodes']} episodes of {name}, seed {', '.join(map(str, seeds))}. "
                "Choose another folder, or pass overwrite to replace it."
            )
    phases["collect"](**collecting)
    training = {"model": model, "restyle": restyle, "steps": steps, "device": device}
    phases["train"](**{"data": data, "out": model_folder, **training, **shared} | more["train"])
    testing = {"suite": suite, "episodes": test_episodes, "device": device, "progress": progress}
    return phases["evaluate"](**{"model": model_folder, "out": folder, **testing} | more["evaluate"])

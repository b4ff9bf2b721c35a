"""The OODEvaluator, which ties the parts together:

1. An Agent wraps the model or policy.
2. An EpisodeSource holds a TestSet, and turns each of its scenarios into Rollouts, live or from a recording.
3. Each Metric computes a value per episode from those. The Measurer gathers them, on several cores if that pays.
4. The Summarizer makes estimates of the values. These are the Results, from which `report` makes tables and a page.
"""

import copy
import inspect
import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel import __version__
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.records import plain
from stable_worldmodel._internal.settings import Count, Seed, typed
from stable_worldmodel.episode import Arrays
from stable_worldmodel.evaluation.agent import Agent
from stable_worldmodel.evaluation.arguments import EpisodeCount, Goals
from stable_worldmodel.evaluation.measuring import Measurement, Measurer
from stable_worldmodel.evaluation.metrics import BUILT_IN, Metric, added_metrics
from stable_worldmodel.evaluation.outputs import evaluation_folder, write_evaluation
from stable_worldmodel.evaluation.pictures import Pictures
from stable_worldmodel.evaluation.results import Protocol, Results
from stable_worldmodel.evaluation.sharing import measure_all
from stable_worldmodel.evaluation.sources.choosing import Request, in_its_env, open_source
from stable_worldmodel.evaluation.suite import Suite
from stable_worldmodel.evaluation.summarizing import Summarizer, summary
from stable_worldmodel.models import needs_action_statistics
from stable_worldmodel.models.adopted import AwaitingEnv


class OODEvaluator:
    """Measures prediction and control in every scenario of a suite. All input is checked when it is built.

    Args:
        model: a model folder, a WorldModel, a policy, or a function from info to actions.
        suite: a Suite, its YAML file or mapping, or a frozen TestSet or its `.npz` file. By default the
            env's standard suite.
        env: by default the suite's, or else the one that the model was trained in.
        episodes: overrules the suite's.
        seed: overrules the suite's.
        data: take the episodes from this dataset's held-out ones. If no env can be set to its states, only
            prediction is measured.
        plan: planner settings; see WorldModelPolicy.
        image_shape: of the pixels that a plain policy sees.
        batch_size: episodes run at once. It changes no result.
        metrics: further Metrics: instances, classes or names.
        goals: overrules the suite's.
        ceiling: also run the model's planner on the true simulator.
        state_column: the column of `data` that holds the true state: for an env to be set to, or without one, for
            predictions to be scored against.
        actions: for a model folder that does not say how its actions were normalized, the dataset that it was
            trained on, or their `mean` and `std`. By default `data`.
    """

    @typed
    def __init__(
        self,
        model: Any,
        suite: Any = None,
        env: str | None = None,
        episodes: EpisodeCount | None = None,
        seed: Seed | None = None,
        data: Path | None = None,
        plan: Mapping[str, Any] | None = None,
        image_shape: Any = "auto",
        batch_size: Count | None = None,
        device: str = "auto",
        progress: bool = True,
        *,
        metrics: list[Any] | None = None,
        goals: Goals | None = None,
        ceiling: bool = False,
        state_column: str | None = None,
        actions: Any = None,
    ) -> None:
        self.progress = progress
        self.batch_size = batch_size
        self.added_metrics = added_metrics(metrics or [])
        if actions is None and isinstance(model, str | Path) and needs_action_statistics(model):
            actions = data
        request = Request(suite, env, episodes, seed, goals, data, state_column, image_shape, ceiling)
        if isinstance(model, AwaitingEnv):
            model = in_its_env(model, request)
        self.agent = Agent(model, plan, device, actions)
        self._open(request)

    def _open(self, request: Request) -> None:
        self._request = request
        self.source = open_source(self.agent, request)
        self.testset = self.source.testset
        self._require_needs_met()

        self.skipped = dict(self.testset.skipped)
        self.indices = []
        nominal_views: dict[int, Arrays] = {}
        for index, scenario in enumerate(self.testset.suite.scenarios):
            with self.testset.suite.trying(scenario, self.skipped):
                self.source.require_effect(index, nominal_views)
                self.indices.append(index)

    def _require_needs_met(self) -> None:
        available = {"replay": True, "control": self.source.acts, "prediction": self.agent.model is not None}
        for metric in self.added_metrics:
            if not available[metric.needs]:
                raise ValueError(
                    f"The metric {metric.name!r} needs {metric.needs}, which this evaluation does not have. "
                    "If it reads something else, set its `needs`."
                )

    def with_suite(self, suite: Suite, fresh_episodes: bool = False) -> OODEvaluator:
        """The same agent in the same env, on another suite. `fresh_episodes` draws them even if `data` was given."""
        world = self.source.world_settings()
        request = replace(self._request, suite=suite, episodes=None, seed=None, goals=None, world=world)
        other = copy.copy(self)
        other._open(replace(request, data=None) if fresh_episodes and world else request)
        return other

    def run(self, out: str | Path | None = None) -> dict[str, Any]:
        """What `results.json` holds. With `out`, the report's files are written there, and a stopped run goes on."""
        if out is None:
            return self.measure()[0].to_json()
        with evaluation_folder(Path(out)) as folder:
            results, pictures = self.measure(keep_in=folder.path)
            with progress_bar("Writing the report", None, self.progress):
                write_evaluation(folder, results, pictures)
            self.forget_progress(folder.path)
        return results.to_json()

    def measure(self, keep_in: Path | None = None) -> tuple[Results, list[Pictures]]:
        """Args: `keep_in` is a folder in which finished scenarios wait for a run that has to start again."""
        metrics = [*BUILT_IN, *self.added_metrics]
        measurer = Measurer(self.source, metrics, self.batch_size)
        # Nothing tells whether a plain policy is still the same one, so its runs start afresh.
        kept = self._progress_folder(keep_in) if keep_in and self.agent.model else None
        paths = {index: kept / f"{index}.npz" for index in self.indices} if kept else {}
        done = {index: Measurement.load(path) for index, path in paths.items() if path.exists()}
        waiting = [index for index in self.indices if index not in done]
        with (
            progress_bar("Evaluating", len(self.indices), self.progress) as advance,
            closing(measure_all(measurer, waiting)) as measured,
        ):
            advance(len(done))
            for index, measurement in zip(waiting, measured, strict=True):
                done[index] = measurement
                if kept:
                    measurement.save(paths[index])
                advance(1)
        measurements = [done[index] for index in self.indices]
        return self._results(metrics, measurements), [measurement.pictures for measurement in measurements]

    def forget_progress(self, folder: Path) -> None:
        shutil.rmtree(self._progress_folder(folder), ignore_errors=True)

    def _progress_folder(self, folder: Path) -> Path:
        """Named for all that the measurements depend on."""
        about = self.agent.info()
        metrics = [_identity_of(metric) for metric in self.added_metrics]
        identity = [self.testset.hash, self.source.identity(), about.policy, about.device, about.bf16, metrics]
        return folder / f".partial-{sha256(json.dumps([identity, __version__]).encode()).hexdigest()[:16]}"

    def _results(self, metrics: Sequence[Metric], measurements: Sequence[Measurement]) -> Results:
        summarizer = Summarizer(self.source, metrics, nominal=measurements[0])
        scenarios = [
            summarizer.scenario_result(index, measured, self.source.novelty(index))
            for index, measured in zip(self.indices, measurements, strict=True)
        ]
        first_clips = np.unique(self.source.episode_of, return_index=True)[1]
        return Results(
            env=self.testset.suite.env,
            model=self.agent.info(),
            protocol=self._protocol(),
            score=summarizer.score.name,
            metrics=[metric.info() for metric in metrics],
            summary=summary(scenarios, summarizer.score.info()),
            skipped=self.skipped,
            scenarios=scenarios,
            seeds=self.testset.seeds[first_clips].tolist(),
        )

    def _protocol(self) -> Protocol:
        testset = self.testset
        suite = testset.suite
        is_recording = testset.world is None
        reader = self.source.state_reader
        return Protocol(
            env=suite.env,
            episodes=suite.episodes,
            seed=suite.seed,
            goal_offset=testset.goal_offset,
            budget=testset.budget,
            goals=suite.goals,
            warmup=suite.warmup or None,
            env_kwargs=plain(suite.env_kwargs),
            variation_values=plain(suite.variation_values),
            shifts=[shift.to_dict() for shift in suite.shifts] or None,
            pairs=suite.pairs,
            data=self.source.data,
            starts=len(testset.seeds) if is_recording else None,
            state_column=reader.column if reader and is_recording else None,
            testset=testset.hash,
            version=__version__,
        )


def _identity_of(metric: Metric) -> list[Any]:
    """Its name, settings and, where Python has it, its source."""
    try:
        code = inspect.getsource(type(metric))
    except OSError, TypeError:
        code = type(metric).compute.__code__.co_code.hex()
    return [metric.name, plain(vars(metric)), code]

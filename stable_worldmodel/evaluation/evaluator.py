"""The OODEvaluator: runs a subject through every scenario of a test set."""

import json
import shutil
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel import __version__
from stable_worldmodel._internal import checks
from stable_worldmodel._internal.files import write_arrays
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel.data import load_dataset
from stable_worldmodel.data.provenance import env_arguments
from stable_worldmodel.envs import resolve
from stable_worldmodel.evaluation import novelty, recorded, results
from stable_worldmodel.evaluation.comparison import FORMAT
from stable_worldmodel.evaluation.outputs import write_outputs
from stable_worldmodel.evaluation.standard import standard_suite
from stable_worldmodel.evaluation.subject import Subject
from stable_worldmodel.evaluation.suite import Scenario, Suite, blame
from stable_worldmodel.evaluation.testsets import TestSet, load_suite, make_world
from stable_worldmodel.evaluation.trial import Trial
from stable_worldmodel.shifts import MODES
from stable_worldmodel.variation import dotted
from stable_worldmodel.world.replay import fingerprints


def _is_live(dataset: Any) -> bool:
    """Whether the episodes run in an env, rather than being clips of a file."""
    return dataset is None or "sim_state" in dataset.column_names


class OODEvaluator:
    """Measures prediction and control in every scenario of a suite. All input is checked when it is built.

    Args:
        model: a model folder, a WorldModel, a policy, or a function from info to actions.
        suite: a Suite, its YAML file or mapping, or a frozen TestSet or its `.npz` file. By default the
            env's standard suite.
        env: by default the suite's, or else the one that the model was trained in.
        episodes: overrules the suite's.
        seed: overrules the suite's.
        data: take the episodes from this dataset's held-out ones. If it holds no simulator state, only
            prediction is measured.
        plan: planner settings; see WorldModelPolicy.
        image_shape: of the pixels that a plain policy sees.
        batch_size: episodes run at once. It changes no result.
    """

    def __init__(
        self,
        model: Any,
        suite: Suite | TestSet | Mapping[str, Any] | str | Path | None = None,
        env: str | None = None,
        episodes: int | None = None,
        seed: int | None = None,
        data: str | Path | None = None,
        plan: Mapping[str, Any] | None = None,
        image_shape: Any = "auto",
        batch_size: int | None = None,
        device: str = "auto",
        progress: bool = True,
    ) -> None:
        self.subject, self.progress = Subject(model, plan, device), progress
        dataset, given = None if data is None else load_dataset(data), None if suite is None else load_suite(suite)
        if isinstance(given, TestSet):
            if (episodes, seed, data) != (None, None, None):
                raise ValueError("A frozen test set has its own episodes; `episodes`, `seed` and `data` do not apply.")
            chosen = given.suite.tried_in(resolve(env or given.suite.env or ""), {})
        else:
            chosen = self._suite(given, env, dataset, image_shape).resized(episodes, seed)
        world = make_world(chosen, self.subject.image_shape(image_shape)) if _is_live(dataset) else None
        self.subject.require_fit(chosen, world, data)

        trained_on = self.subject.record.get("split", {}).get("fingerprints", ())
        if isinstance(given, TestSet):
            self.testset = given
        elif dataset is not None:
            self.testset = recorded.from_dataset(chosen, dataset, trained_on, world)
        else:
            self.testset = TestSet.draw(chosen, world)
        self._same_file = world is None and bool(np.isin(fingerprints(dataset), trained_on).any())
        size = None if batch_size is None else checks.whole("batch_size", batch_size, 1)
        self.trial = Trial(self.subject, self.testset, world, dataset, size)

        self.skipped, self.indices = dict(self.testset.skipped), []
        for index, scenario in enumerate(self.testset.suite.scenarios):
            with chosen.trying(scenario, self.skipped):
                self.trial.check(index)
                self.indices.append(index)

    def _suite(self, given: Any, env: str | None, dataset: Any, image_shape: Any) -> Suite:
        subject, live = self.subject, _is_live(dataset)
        origin = (dataset is not None and dataset.provenance.get("world")) or subject.record.get("world", {})
        named = env or origin.get("env_name") or (given and given.env)
        env = resolve(named) if named and live else None
        arguments = env_arguments(origin) if env == origin.get("env_name") else {}
        if given is not None:
            return given.tried_in(env, arguments) if env else given
        if env is None and live:
            raise ValueError("Name the `env` to evaluate in, or a dataset as `data`: the model's own data did not say.")
        # The nominal scenario keeps what all training episodes were pinned to.
        pins = subject.record.get("seen", {}).get("pinned") if dataset is None else None
        pixels = subject.reads_pixels and bool(subject.model or make_world(Suite(env), image_shape).image_shape)
        return standard_suite(
            env,
            pixels,
            subject.scale,
            env_kwargs=arguments or None,
            variation_values=pins or None,
        )

    def run(self, out: str | Path | None = None) -> dict[str, Any]:
        """The results. With `out`, the report's files are written there, and an interrupted run goes on."""
        folder = None if out is None else Path(out).expanduser()
        testset, about = self.testset, self.subject.describe()
        # Nothing tells whether a plain policy is still the same one, so its runs start afresh.
        identity = [testset.hash, about["policy"], about.get("device"), about.get("bf16"), __version__]
        key = sha256(json.dumps(identity).encode()).hexdigest()[:16]
        partial = folder / f".partial-{key}" if folder and self.subject.model else None
        measured = []
        with progress_bar("Evaluating", len(self.indices), self.progress) as advance:
            for index in self.indices:
                with blame(f"Scenario {testset.suite.scenarios[index].name!r}"):
                    measured.append(self._measure(index, partial))
                advance(1)

        records = [{name: values for name, values in one.items() if ":" not in name} for one in measured]
        score = next(name for name in results.SCORES if name in results.per_episode(records[0]))
        scenarios = [
            self._describe(index, one) | results.scenario_entry(own, records[0], score)
            for index, one, own in zip(self.indices, measured, records, strict=True)
        ]
        source = {"data": Path(self.trial.dataset.path).name} if self.trial.dataset is not None else {}
        result = {
            "format": FORMAT,
            "env": testset.suite.env,
            "model": about,
            "protocol": {
                **testset.suite.protocol(),
                **source,
                "testset": testset.hash,
                "version": __version__,
            },
            "score": score,
            "summary": results.summary(scenarios, score),
            "skipped": self.skipped,
            "scenarios": scenarios,
            "seeds": testset.seeds.tolist(),
        }
        if folder:
            media = [
                {name[6:]: values for name, values in one.items() if name.startswith("media:")} for one in measured
            ]
            with progress_bar("Writing the report", None, self.progress):
                write_outputs(folder, result, media)
            if partial:
                shutil.rmtree(partial)
        return result

    def _measure(self, index: int, partial: Path | None) -> dict[str, np.ndarray]:
        path = partial / f"{index}.npz" if partial else None
        if path and path.exists():
            with np.load(path) as stored:
                return dict(stored)
        measured = self.trial.measure(index)
        if path:
            write_arrays(path, measured)
        return measured

    def _describe(self, index: int, measured: Mapping[str, np.ndarray]) -> dict[str, Any]:
        scenario, space = (
            self.testset.suite.scenarios[index],
            self.trial.world.envs.variation_space if self.trial.world else None,
        )
        outside = {name[8:]: float(value) for name, value in measured.items() if name.startswith("outside:")}
        return {
            **scenario.plain(),
            "group": novelty.group_of(scenario, space),
            **({"nominal_severity": self._nominal_severity(scenario)} if scenario.curve else {}),
            **novelty.verdict(scenario, outside, self.subject.record.get("seen"), self._familiar()),
            "episodes": int(self.testset.scenes["keep"][index].sum()),
        }

    def _familiar(self) -> bool | None:
        """Whether the nominal episodes come from where the training ones did; None if nothing tells."""
        record = self.subject.record
        if self.trial.world is not None:
            return "seen" not in record or env_arguments(record["world"]) == (self.testset.suite.env_kwargs or {})
        return self._same_file or None

    def _nominal_severity(self, scenario: Scenario) -> float | None:
        """Where the nominal scenario lies on a curve, if its swept number is all that the scenario changes."""
        pins, shifts = dict(dotted(scenario.variation_values or {})), scenario.shifts
        if scenario.options().keys() - {"variation_values"} or len(pins) + len(shifts) != 1:
            return None
        if pins and self.trial.world:
            space = self.trial.world.envs.variation_space
            ((key, value),) = pins.items()
            usual = self.testset.scenes.get(f"variation.{space.select(key)[0]}")
            default = np.unique(space.leaves[space.select(key)[0]].init_value if usual is None else usual[0])
            return float(default[0]) if len(default) == 1 and np.all(np.ravel(value) == scenario.severity) else None
        swept = [
            name
            for name, value in shifts[0]["params"].items()
            if value == scenario.severity and name in (scenario.curve or "")
        ]
        if not swept or shifts[0]["params"].keys() - {swept[0], "keys", "steps", "param", "index"}:
            return None
        return MODES[shifts[0]["target"]][shifts[0]["mode"]].neutral(swept[0])

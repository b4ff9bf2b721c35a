"""The OODEvaluator: runs a subject through every scenario of a test set."""

import io
import json
import shutil
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel import __version__, checks
from stable_worldmodel.data import load_dataset
from stable_worldmodel.envs import resolve
from stable_worldmodel.evaluation import novelty, recorded, results
from stable_worldmodel.evaluation.comparison import FORMAT
from stable_worldmodel.evaluation.outputs import write_outputs
from stable_worldmodel.evaluation.standard import standard_suite
from stable_worldmodel.evaluation.subject import Subject
from stable_worldmodel.evaluation.suite import Scenario, Suite, blame
from stable_worldmodel.evaluation.testsets import TestSet, load_suite, make_world
from stable_worldmodel.evaluation.trial import Trial
from stable_worldmodel.files import replacing
from stable_worldmodel.progress import progress_bar
from stable_worldmodel.variation import dotted
from stable_worldmodel.world.replay import env_arguments, fingerprints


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
        self.subject = subject = Subject(model, plan, device)
        self.progress, dataset = progress, None if data is None else load_dataset(data)
        frozen = None if suite is None else load_suite(suite)
        if isinstance(frozen, TestSet) and (episodes, seed, data) != (None, None, None):
            raise ValueError("A frozen test set has its own episodes; `episodes`, `seed` and `data` do not apply.")
        trained_on = subject.record.get("split", {}).get("fingerprints", ())
        live = dataset is None or "sim_state" in dataset.column_names
        origin = (dataset.provenance if dataset is not None else subject.record).get("world", {})

        if isinstance(frozen, TestSet):
            chosen = frozen.suite.tried_in(resolve(env or frozen.suite.env or ""), {})
        else:
            chosen = self._suite(frozen, env, origin, live, dataset is None, image_shape).resized(episodes, seed)
        if subject.model and chosen.goal_offset < subject.model.spec.frameskip:
            raise ValueError(
                f"{chosen.source}: goal_offset is shorter than one step of the model, {subject.model.spec.frameskip}."
            )

        if subject.model:
            image_shape = subject.model.spec.image_shape[:2] if subject.model.spec.image == "pixels" else None
        world = make_world(chosen, image_shape) if live else None
        if world is not None:
            trained_in = subject.record.get("world", {}).get("env_name", world.env_name)
            if trained_in != world.env_name:
                raise ValueError(f"The model was trained in {trained_in}, not in {world.env_name}.")
            subject.check_renderer(world.envs)
        elif not (subject.model and subject.model.predicts and subject.record.get("probed")):
            raise ValueError(
                f"{data} holds no simulator state, so it takes a world model trained with a `state` column."
            )

        if subject.model and not (subject.acts or (subject.model.predicts and subject.record.get("probed"))):
            raise ValueError("The model has no goal or reward to plan for, and no state to be scored against.")

        if isinstance(frozen, TestSet):
            self.testset = frozen
        elif dataset is not None:
            self.testset = recorded.from_dataset(chosen, dataset, trained_on, world)
        else:
            self.testset = TestSet.draw(chosen, world)
        self._same_file = not live and bool(np.isin(fingerprints(dataset), trained_on).any())
        size = None if batch_size is None else checks.whole("batch_size", batch_size, 1)
        self.trial = Trial(subject, self.testset, world, dataset, size)
        self.skipped, self.indices = dict(self.testset.skipped), []
        for index, scenario in enumerate(self.testset.suite.scenarios):
            try:
                with blame(chosen.source, f"scenario {scenario.name!r}"):
                    self.trial.check(index)
                self.indices.append(index)
            except ValueError as error:
                if not (chosen.lenient and index):
                    raise
                self.skipped[scenario.name] = str(error.__cause__)

    def _suite(
        self, given: Any, env: str | None, origin: Mapping[str, Any], live: bool, fresh: bool, image_shape: Any
    ) -> Suite:
        subject, named = self.subject, env or origin.get("env_name") or (given and given.env)
        env = resolve(named) if named and live else None
        arguments = env_arguments(origin) if env == origin.get("env_name") else {}
        if given is not None:
            return given.tried_in(env, arguments) if env else given
        if env is None and live:
            raise ValueError("Name the `env` to evaluate in, or a dataset as `data`: the model's own data did not say.")
        # The nominal scenario keeps what all training episodes were pinned to.
        pins = subject.record.get("seen", {}).get("pinned") if fresh else None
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
        key = sha256(json.dumps([testset.hash, about["policy"], about.get("bf16"), __version__]).encode()).hexdigest()[
            :16
        ]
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
            np.savez(buffer := io.BytesIO(), allow_pickle=False, **measured)
            with replacing(path) as draft:
                draft.write_bytes(buffer.getvalue())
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
        return 1.0 if swept[0] == "factor" else 0.0 if shifts[0]["target"] != "dynamics" else None

"""Runs one scenario of a test set: the replay, the closed loop, the floors and the pictures."""

from typing import Any

import numpy as np
import torch

from stable_worldmodel.envs.base import Simulator
from stable_worldmodel.episode import CLEAN, Arrays, Episodes, factors_of
from stable_worldmodel.evaluation import bench, measures, novelty, recorded
from stable_worldmodel.evaluation.statistics import row_means
from stable_worldmodel.evaluation.subject import Subject
from stable_worldmodel.evaluation.testsets import TestSet
from stable_worldmodel.policy import RandomPolicy
from stable_worldmodel.shifts import shift_episodes
from stable_worldmodel.variation import take
from stable_worldmodel.world import World

_FRAME_BYTES = 2**28
_PICTURE = (96, 96)
_FLOORS = {"random": RandomPolicy, "do_nothing": bench.DoNothingPolicy}


class Trial:
    """Without a world, episodes are clips of `dataset`, and only prediction is measured."""

    def __init__(
        self, subject: Subject, testset: TestSet, world: World | None, dataset: Any, batch_size: int | None
    ) -> None:
        self.subject, self.testset, self.world, self.dataset = subject, testset, world, dataset
        self.model, self.suite = subject.model, testset.suite
        self.stride = self.model.spec.frameskip if self.model else 1
        self.simulator = world.envs if world and isinstance(world.envs, Simulator) else None
        if world is not None:
            self.observed = list(world.single_observation_space)
        else:
            assert self.model is not None
            self.observed = dataset.store.need(self.model.spec.keys)
            self.model.spec.require_fit(dataset.get_row_data([0]), str(dataset.path))
        shape = (
            self.model.spec.image_shape
            if self.model
            else (*world.image_shape, 3)
            if world and world.image_shape
            else ()
        )
        frames = int(np.prod(shape)) * (max(self.suite.budget, self.suite.goal_offset) + 1)
        self.batch_size = batch_size or max(1, min(1024, _FRAME_BYTES // frames))
        self._nominal: dict[tuple[int, int], Arrays] = {}
        self._nominal_views: dict[int, Arrays] = {}

    def _replay(self, index: int, rows: np.ndarray, steps: int) -> Episodes:
        testset, shifts = self.testset, self.subject.shifts(self.suite.scenarios[index], self.observed)
        if self.world is None:
            names = list(
                dict.fromkeys([*self.observed, *self.dataset.store.need([self.subject.record["state_column"]])])
            )
            clips = recorded.clips(self.dataset, testset.scenes["row"][index, rows], self.suite.goal_offset, names)
            shown = shift_episodes(clips, shifts, self.observed, testset.seeds[rows])
            return Episodes(
                clips.lengths, shown.columns | {"truth": clips.columns[self.subject.record["state_column"]]}
            )
        self.world.set_shifts(shifts)
        episodes = testset.run(self.world, index, bench.ReplayPolicy(testset.actions[rows]), steps, rows, self.stride)
        column = (self.subject.record.get("state_column") or "").removeprefix(CLEAN)
        truth = episodes.columns.get(CLEAN + column, episodes.columns.get(column))
        return Episodes(episodes.lengths, episodes.columns | ({} if truth is None else {"truth": truth}))

    def check(self, index: int) -> None:
        """Raise if a scenario cannot run, or is the nominal one to the subject and the env alike."""

        def view(index: int, count: int) -> Arrays:
            episodes = self._replay(index, np.arange(count), max(self.suite.budget, self.suite.goal_offset))
            read = self.model.spec.keys if self.model else self.observed
            names = [name for name in (*read, "sim_state", "reward") if name in episodes.columns]
            rows = bench.grid(episodes, np.arange(0, episodes.lengths.max() + self.stride, self.stride))[0].ravel()
            return {
                name: episodes.columns[name][rows] for name in names if name != "pixels" or self.subject.reads_pixels
            }

        for count in dict.fromkeys([2, min(len(self.testset.seeds), 32)]):
            if count not in self._nominal_views:
                self._nominal_views[count] = view(0, count)
            own, nominal = view(index, count) if index else {}, self._nominal_views[count]
            if not index or any(not np.array_equal(own[name], nominal[name], equal_nan=True) for name in own):
                return
            if any("goal" in key for key in (self.world.pipeline.keys if self.world else ())):
                return
        raise ValueError("it changes nothing that the model reads or that the env does.")

    def measure(self, index: int) -> Arrays:
        """Per-episode measures, NaN where left out; and `outside:<key>` distances and `media:<name>` arrays."""
        parts = [self._some(index, rows) for rows in bench.batches(len(self.testset.seeds), self.batch_size)]
        keep, found = self.testset.scenes["keep"][index], {}
        for name in dict.fromkeys(name for part in parts for name in part):
            values = [part[name] for part in parts if name in part]
            if ":" in name:
                found[name] = values[0] if name.startswith("media:") else np.max(values)
            elif len(values) == len(parts):
                found[name] = np.concatenate(values).astype(float)
                found[name][~keep] = np.nan
        return found

    def _some(self, index: int, rows: np.ndarray) -> Arrays:
        episodes, world = self._replay(index, rows, self.suite.goal_offset), self.world
        found = self._predict(index, rows, episodes) if self.model else {}
        if rows[0] == 0:
            found |= self._stills(episodes)
        if world is None:
            return found
        world.set_shifts(self.subject.shifts(self.suite.scenarios[index], self.observed))
        if not self.subject.acts:
            return found | self._outside(index, episodes)
        played = self.testset.run(world, index, self.subject.policy, self.suite.budget, rows, self.stride)
        found |= self._outside(index, max(episodes, played, key=lambda run: run.lengths.max()))
        found |= measures.control(played)
        failed = np.flatnonzero((found.get("success", 0 * rows) == 0) & self.testset.scenes["keep"][index, rows])
        if len(failed):
            found |= self._film(played, int(failed[0] if "success" in found else found["return"].argmin()))
        # The floors look at nothing, so observation shifts would only cost time.
        world.set_shifts([shift for shift in self.suite.scenarios[index].shifts if shift["target"] != "observation"])
        for floor, policy in _FLOORS.items():
            scores = measures.control(self.testset.run(world, index, policy(), self.suite.budget, rows))
            found |= {f"{floor}.{name}": scores[name] for name in ("success", "return") if name in scores}
        return found

    def _outside(self, index: int, episodes: Episodes) -> Arrays:
        assert self.world is not None
        space, seen, scenario = (
            self.world.envs.variation_space,
            self.subject.record.get("seen"),
            self.suite.scenarios[index],
        )
        sees = bool(self.model.spec.image if self.model else self.subject.reads_pixels and self.world.image_shape)
        found = novelty.distances(space, seen, factors_of(episodes.columns), scenario, sees)
        return {f"outside:{key}": np.array(distance) for key, distance in found.items()}

    def _predict(self, index: int, rows: np.ndarray, episodes: Episodes) -> Arrays:
        model = self.model
        assert model is not None
        true = "truth" in episodes.columns and self.subject.record.get("probed")
        positions = (
            self.simulator.positions
            if self.simulator and self.subject.record.get("state_column") == "sim_state"
            else np.asarray
        )
        found = measures.prediction(model, episodes, self.testset.actions[rows], positions if true else None)
        latents, states = found.pop("latents"), episodes.columns["truth"][:] if true else None
        if index == 0:
            self._nominal[rows[0], len(rows)] = {"latents": latents, "states": states}  # type: ignore[dict-item]
            found["latent_travel"] = row_means(np.linalg.norm(latents[:, 1:] - latents[:, :1], axis=-1))
        elif states is not None:
            if (rows[0], len(rows)) not in self._nominal:  # after a resume
                self._predict(0, rows, self._replay(0, rows, self.suite.goal_offset))
            nominal = self._nominal[rows[0], len(rows)]
            if np.array_equal(states, nominal["states"]):
                found["latent_shift"] = row_means(np.linalg.norm(latents - nominal["latents"], axis=-1))
        pictures = {name: found.pop(name)[0] for name in ("imagined", "truth", "guess") if name in found}
        if rows[0] == 0:
            found |= {f"media:{name}": pictures[name] for name in ("truth", "guess") if name in pictures}
            if "imagined" in pictures and "decoder" in model.heads:
                with torch.no_grad():
                    decoded = model.heads["decoder"](torch.as_tensor(pictures["imagined"], device=model.device))
                found["media:imagined"] = decoded.cpu().numpy()
        return found

    def _frames(self, episodes: Episodes, rows: np.ndarray) -> np.ndarray | None:
        """What the subject is shown, or for one that reads no image, a picture of the state."""
        key = (self.model.spec.image if self.model else None) or "pixels"
        return episodes.columns[key][rows] if key in episodes.columns else self._clean(episodes, rows)

    def _clean(self, episodes: Episodes, rows: np.ndarray) -> np.ndarray | None:
        if not (self.simulator and self.world):
            return None
        factors = take(factors_of(episodes.columns), rows)
        return self.simulator.render(episodes.columns["sim_state"][rows], factors, self.world.image_shape or _PICTURE)

    def _stills(self, episodes: Episodes) -> Arrays:
        rows = bench.grid(episodes, np.arange(0, self.suite.goal_offset + 1, self.stride))[0][0]
        stills = {"real": self._frames(episodes, rows), "clean": self._clean(episodes, rows[[0, -1]])}
        return {f"media:{name}": frames for name, frames in stills.items() if frames is not None}

    def _film(self, played: Episodes, episode: int) -> Arrays:
        """A failed episode, beside its goal."""
        length = played.lengths[episode]
        rows = played.offsets[episode] + np.arange(0, length, self.stride * (1 + length // self.stride // 32))
        frames = self._frames(played, rows)
        if frames is None:
            return {}
        if self.simulator and self.simulator.goal is not None:
            factors = take(self.simulator.factors, [episode])
            goal = self.simulator.render(self.simulator.goal[[episode]], factors, frames.shape[1:3])
            gap = np.full_like(frames[:, :, :2], 128)
            frames = np.concatenate([frames, gap, np.broadcast_to(goal, frames.shape)], axis=2)
        return {"media:film": frames}

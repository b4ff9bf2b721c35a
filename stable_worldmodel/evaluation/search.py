"""Find the break: the settings that hurt most, and the severity at which half the score is lost."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.files import write_json, write_text
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel.evaluation import standard
from stable_worldmodel.evaluation.evaluator import OODEvaluator
from stable_worldmodel.evaluation.suite import Scenario, with_value
from stable_worldmodel.spaces import Dict

_EPISODES, _HALVINGS, _WORST = 32, 4, 5


@dataclass
class Ray:
    """A way out from nominal. `value` maps 0..1 to a setting of `key`; the score still held at `holds`."""

    key: str
    value: Callable[[float], Any]
    holds: float = 0.0
    breaks: float = 1.0
    kept_at_end: float = 1.0

    def scenario(self, at: float) -> Scenario:
        name = f"{self.key}={self.value(at)}".replace(", ", ",")
        return with_value(Scenario(name), self.key, self.value(at))


def _rays(space: Dict, pixels: bool, scale: float, rng: np.random.Generator) -> list[Ray]:
    def between(start: Any, end: Any, tidy: Callable[[Any], Any]) -> Callable[[float], Any]:
        return lambda at: tidy(start + at * (end - start))

    rays = []
    for key, leaf in standard.scalar_factors(space):
        default = float(np.ravel(leaf.init_value)[0])
        for end in standard.ends(leaf, 2) if pixels or leaf.kind != "appearance" else ():
            if end != default:
                rays.append(Ray(key, between(default, end, partial(standard.filled, leaf))))
    for key in standard.color_factors(space) if pixels else ():
        default = space.leaves[key].init_value.astype(float)
        for corner in rng.choice(8, 2, replace=False):
            end = 255 * (corner >> np.arange(3) & 1)
            if (end != default).any():
                rays.append(Ray(key, between(default, end, lambda color: color.round().astype(int).tolist())))
    for mode, (parameter, level, share) in standard.NOISES.items():
        end = min(16 * level, 255) if pixels else 16 * share * scale
        rays.append(Ray(f"{mode}.{parameter}", between(0.0, end, standard.rounded)))
    if pixels:
        rays += [
            Ray("blur.sigma", between(0.0, 4.0, standard.rounded)),
            Ray("occlusion.size", between(0.0, 0.8, standard.rounded)),
        ]
    return [rays[i] for i in rng.permutation(len(rays))]


def search(make: Callable[..., OODEvaluator], start: OODEvaluator, budget: int, out: Path) -> dict[str, Any]:
    """Try up to `budget` settings on episodes of their own, then evaluate the findings on the suite's.

    Writes `search.yaml`, the findings as a suite, and `search.json`, with what was confirmed.
    """
    left, suite, world = (
        checks.whole("search_budget", budget, 2, 10_000),
        start.testset.suite,
        start.trial.world,
    )
    space = world.envs.variation_space if world else Dict()
    rays = _rays(space, start.subject.reads_pixels, start.subject.scale, np.random.default_rng(suite.seed))
    rays = rays[: max(left * 2 // 3, 1)]

    fresh = partial(make, data=None) if world else make  # a dataset's episodes are for confirming

    def kept(points: list[tuple[Ray, float]], result: dict[str, Any]) -> list[dict[str, float] | None]:
        found = {one["name"]: one["metrics"].get("retention") for one in result["scenarios"]}
        return [found.get(ray.scenario(at).name) for ray, at in points]

    def unique(points: list[tuple[Ray, float]]) -> list[Scenario]:
        return list({ray.scenario(at).name: ray.scenario(at) for ray, at in points}.values())

    def attempt(points: list[tuple[Ray, float]]) -> list[float]:
        trial = replace(suite, scenarios=unique(points), seed=suite.seed + 1, episodes=_EPISODES, lenient=True)
        result = fresh(suite=trial, progress=False).run()
        advance(len(points))
        return [one["mean"] if one else 1.0 for one in kept(points, result)]

    with progress_bar("Searching", left, start.progress) as advance:
        for ray, share in zip(rays, attempt([(ray, 1.0) for ray in rays]), strict=True):
            ray.kept_at_end = share
        rays.sort(key=lambda ray: ray.kept_at_end)
        broken = [ray for ray in rays if ray.kept_at_end < 0.5][: (left - len(rays)) // _HALVINGS]
        for _ in range(_HALVINGS if broken else 0):
            middles = [(ray, (ray.holds + ray.breaks) / 2) for ray in broken]
            for (ray, at), share in zip(middles, attempt(middles), strict=True):
                ray.holds, ray.breaks = (ray.holds, at) if share < 0.5 else (at, ray.breaks)
        advance(left - len(rays) - _HALVINGS * len(broken))  # the part of the budget that was not needed

    worst = [(ray, 1.0) for ray in rays[:_WORST]]
    edges = [(ray, at) for ray in broken for at in (ray.holds, ray.breaks) if at]
    findings = replace(suite, scenarios=unique(worst + edges), lenient=True)
    result = make(suite=findings).run(out)
    tested = replace(findings, scenarios=[one for one in findings.scenarios if one.name not in result["skipped"]])
    write_text(
        out / "search.yaml",
        yaml.safe_dump(tested.plain(), sort_keys=False, default_flow_style=None, allow_unicode=True),
    )

    def confirmed(ray: Ray, at: float) -> dict[str, Any]:
        """A setting that was not run is the nominal one."""
        return {"value": ray.value(at), "retention": kept([(ray, at)], result)[0] or {"mean": 1.0}}

    breaks = [
        {"key": ray.key, "holds": confirmed(ray, ray.holds), "breaks": confirmed(ray, ray.breaks)} for ray in broken
    ]
    for one in breaks:
        holds, fails = (one[side]["retention"]["mean"] for side in ("holds", "breaks"))  # type: ignore[index]
        one["confirmed"] = fails < 0.5 <= holds
    hurts = [{"key": ray.key, "searched_retention": ray.kept_at_end, **confirmed(ray, at)} for ray, at in worst]
    summary = {"tried": len(rays) + _HALVINGS * len(broken), "worst": hurts, "breaks": breaks}
    write_json(out / "search.json", summary)
    return result | {"search": summary}

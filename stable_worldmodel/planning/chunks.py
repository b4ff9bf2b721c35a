"""How much is planned at once.

A row is one sampled plan of one episode. The sizes follow from the model, the planner and the device, and never
from the number of envs, so that an episode's plans are the same in any batch.
"""

from dataclasses import dataclass

from stable_worldmodel.models import WorldModel
from stable_worldmodel.models.building import layer_widths
from stable_worldmodel.models.running import memory_of
from stable_worldmodel.planning.planner import Planner

_FLOAT = 4
_LIVE_LAYERS = 6  # without gradients, about this many activations of the widest layer exist at one time
_LIVE_PLANS = 8  # copies of the sampled plans and their noise


@dataclass(frozen=True)
class _Budget:
    """Small models need many rows to keep a device busy. Beyond that, more only lengthen the last chunk's padding.

    Attributes:
        episodes: the counts to choose from. They divide the usual numbers of test episodes, which then need no padding.
        work: multiply-adds of one prediction step over all rows.
        memory: bytes; an accelerator has a quarter of its own.
    """

    rows: int
    episodes: tuple[int, ...]
    work: float
    memory: int


@dataclass(frozen=True)
class ChunkSizes:
    """The sizes of one planner on one device.

    Attributes:
        episodes: how many are solved together.
        rows: the most plans that the model scores in one call.
        padded: the last episodes are filled up to a whole chunk. A model without weights has no need of that.
    """

    episodes: int
    rows: int
    padded: bool


def chunk_sizes(model: WorldModel, planner: Planner) -> ChunkSizes:
    memory = memory_of(model.device)
    if model.device.type == "cpu":
        budget = _Budget(rows=1600, episodes=(5, 10, 50), work=8e8, memory=2**29)
    else:
        budget = _Budget(rows=32_000, episodes=(5, 10, 25), work=4e10, memory=memory // 4)

    samples = planner.solver.num_samples if planner.searches(model) else 1
    plan_bytes = _LIVE_PLANS * _FLOAT * samples * planner.config.horizon * model.spec.block_size
    if plan_bytes > memory:
        raise ValueError(
            f"{samples:,} plans of {planner.config.horizon} blocks need {plan_bytes / 2**30:,.0f} GB, more than the "
            f"{model.device.type} has. Lower num_samples or the horizon."
        )

    weights = sum(parameter.numel() for parameter in model.parameters())
    rows_in_memory = max(budget.memory // _row_bytes(model, planner), 1)
    tokens_per_frame = max(model.tokens_per_step // model.history, 1)
    rows_of_work = int(budget.work // (1 + weights * tokens_per_frame))
    fitting = min(budget.rows, rows_of_work, rows_in_memory) // samples
    episodes = max((count for count in budget.episodes if count <= fitting), default=1)
    return ChunkSizes(episodes=episodes, rows=rows_in_memory, padded=weights > 0)


def _row_bytes(model: WorldModel, planner: Planner) -> int:
    widths = layer_widths(model)
    horizon = planner.config.horizon
    per_token = _LIVE_LAYERS * max(widths, default=0)
    if planner.solver.differentiates:
        per_token += 2 * horizon * sum(widths)  # every step's activations are kept
    # The window of latents, and the predicted ones: listed, stacked, and less the goal.
    latents = (2 * model.history + 3 * horizon) * model.latent_size
    return _FLOAT * (model.tokens_per_step * per_token + latents)

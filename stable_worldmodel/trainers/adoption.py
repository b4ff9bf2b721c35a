"""`adopt`: a network that was trained anywhere becomes a model that can plan, be saved and be evaluated."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stable_worldmodel._internal.settings import Count, ImageShape, typed
from stable_worldmodel.data.identity import TrainedOn
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.data.seen import Seen
from stable_worldmodel.episode import holds_images
from stable_worldmodel.models import Batch, ModelCard, Spec, Split, WorldModel, add_heads
from stable_worldmodel.models.adopted import Adopted, AwaitingEnv, Memory
from stable_worldmodel.models.blueprints import by_constructor, by_structure
from stable_worldmodel.trainers import health
from stable_worldmodel.trainers.assembly import recipe_plan, require_same_spec
from stable_worldmodel.trainers.cards import describing, remembering
from stable_worldmodel.trainers.config import Frameskip
from stable_worldmodel.trainers.datamodule import WorldDataModule
from stable_worldmodel.trainers.module import WorldModelModule
from stable_worldmodel.trainers.observations import reading_of
from stable_worldmodel.trainers.sampler import ClipLayout
from stable_worldmodel.trainers.source import Source
from stable_worldmodel.world import collect

_PROBE_EPISODES = 100
_TRIAL_CLIPS = 7  # unlike any usual size, so that a wrong shape cannot broadcast
_ERRORS_OF_MISFIT = (RuntimeError, ValueError, TypeError, LookupError, AttributeError, AssertionError)


@typed
def adopt(
    network: nn.Module,
    data: str | Path | WorldDataModule | None = None,
    *,
    env: str | None = None,
    env_kwargs: dict[str, Any] | None = None,
    history: Count | None = None,
    observations: list[str] | None = None,
    frameskip: Frameskip | None = None,
    image_shape: ImageShape | None = None,
    state_column: str | None = None,
    arguments: dict[str, Any] | None = None,
) -> WorldModel | AwaitingEnv:
    """Make a trained network a WorldModel, with a probe and a card. It shares the network, in eval mode.

    Args:
        network: has `encode(observation)`, from a dict of (batch, ...) entries in raw units to latents of any
            shape, and `predict(latent, action)`. Or a WorldModel, or its WorldModelModule.
        data: what it was trained on: the data module, or a dataset whose frames it saw as they are stored.
        env: in place of data, an env in which to fit the probe. What the network saw is then unknown.
            With neither, the result can only be given to an evaluator, which then names the env.
        env_kwargs: of that env.
        history: how many frames `predict` reads; by default the network's attribute of that name, or 1.
        observations: the columns that it reads, by default those that `encode` looks up.
            This and the next three are for a dataset or an env.
        frameskip: env steps per step of the network.
        image_shape: of the images that it reads.
        state_column: the column of true states that its predictions are scored against.
        arguments: of its constructor, if `load_model` cannot build it again without them.
    """
    if isinstance(network, WorldModelModule):
        network = network.model
    if data is not None and env is not None:
        raise ValueError("Pass `data` or `env`, not both; a dataset says which env it came from.")
    given = {
        "observations": observations,
        "frameskip": frameskip,
        "image_shape": image_shape,
        "state_column": state_column,
    }
    reading: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    earlier_card = network.card if isinstance(network, WorldModel) else None

    if data is None and env is None:
        return AwaitingEnv(partial(adopt, network, history=history, arguments=arguments, **reading))
    if isinstance(data, WorldDataModule):
        if reading:
            raise ValueError(f"The data module decides {', '.join(reading)}; pass that to it.")
        model = _adopted(network, data, history, arguments)
    else:
        reading = reading_of(network) | reading
        with _dataset(data, env, env_kwargs, reading) as path:
            if "observations" not in reading:
                reading["observations"] = _columns_looked_up(network, path)
            with closing(WorldDataModule(path, restyle=False, **reading)) as clips:
                model = _adopted(network, clips, history, arguments)
                model.card = _trained_on_all(model.card, clips.source) if data else _trained_on_unknown(model.card)
    if earlier_card is not None:
        model.card = remembering(model.card, earlier_card)
    return model


@torch.no_grad()
def _columns_looked_up(network: Any, path: str | Path) -> list[str] | None:
    """Those that `encode` asks an observation for. None if it goes through all entries, or fails."""

    class Observation(dict):
        def __missing__(self, name: str) -> Tensor:
            values = torch.as_tensor(episodes.read(name, [0, 1]), device=_device_of(network))
            self[name] = values if holds_images(episodes.columns[name]) else values.float()
            return self[name]

    observation = Observation()
    with EpisodeReader(path) as episodes, suppress(*_ERRORS_OF_MISFIT):
        network.eval().encode(observation)
    return list(observation) or None


def _device_of(network: nn.Module) -> torch.device:
    return next((tensor.device for tensor in network.state_dict().values()), torch.device("cpu"))


def _trained_on_unknown(card: ModelCard) -> ModelCard:
    return replace(card, seen=None, split=Split(), trained_on=TrainedOn())


def _trained_on_all(card: ModelCard, source: Source) -> ModelCard:
    """Nothing says which episodes of a dataset the user held out, so all of them count."""
    seen = Seen.measure(source.whole, source.env.variation_space if source.env else None)
    everything = Split(train=source.whole.episodes.tolist())
    return replace(card, seen=seen, split=everything, trained_on=TrainedOn.of(source.whole))


@contextmanager
def _dataset(
    data: str | Path | None, env: str | None, env_kwargs: dict[str, Any] | None, reading: Mapping[str, Any]
) -> Iterator[str | Path]:
    """The user's, or else a few episodes that are collected for the probe and then thrown away."""
    if data is not None:
        yield data
        return
    assert env is not None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "probe.h5"
        shape = reading.get("image_shape", "auto")
        yield collect(env, path, _PROBE_EPISODES, image_shape=shape, env_kwargs=env_kwargs, progress=False)


@torch.no_grad()
def _adopted(
    network: nn.Module, data: WorldDataModule, history: int | None, arguments: Mapping[str, Any] | None
) -> WorldModel:
    network.eval()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(data.sampler.seed)
        if isinstance(network, WorldModel):
            model = network
            require_same_spec(model, data)
        else:
            model = _wrapped(network, data, history or getattr(network, "history", 1), arguments)
        add_heads(model, probed=data.source.state_size)
        if model.state_probe is not None:
            health.fit_probe(model.state_probe, model, data.sampler)
        diagnosis = health.diagnosed(health.measure_health(model, data.sampler, model.state_probe))
    plan = model.card.plan or recipe_plan(model, data)
    model.card = replace(describing(model.card, data), plan=plan, health=diagnosis)
    return model.eval()


def _wrapped(network: Any, data: WorldDataModule, history: int, arguments: Mapping[str, Any] | None) -> Adopted:
    """Finds by trial how the network is called, and how it can be built again."""
    for method in ("encode", "predict"):
        if not callable(getattr(network, method, None)):
            raise ValueError(f"{type(network).__name__} has no method `{method}`, which an adopted network needs.")
    device = _device_of(network)
    clips = data.sampler.sample(ClipLayout(frames=history + 1), _TRIAL_CLIPS)
    clips = {key: values.to(device) for key, values in clips.items()}
    model = _that_predicts(network, data.spec, clips, history)

    expected = _trial(model, clips)
    known_arguments = arguments or getattr(network, "hparams", {})
    settings = {name: value for name, value in model.card.arguments.items() if name not in ("instance", "blueprint")}
    blueprints = [by_constructor(network, known_arguments), by_structure(network)]
    working = next((each for each in blueprints if _builds_its_twin(model, each, settings, clips, expected)), None)
    model.card = replace(model.card, arguments={"blueprint": working, **settings})
    return model


def _that_predicts(network: Any, spec: Spec, clips: Batch, history: int) -> Adopted:
    first_frames = {key: clips[key][:, 0] for key in spec.keys}
    try:
        latents = network.encode(first_frames)
        latent_shape = list(latents.shape[1:])
    except _ERRORS_OF_MISFIT as error:
        given = ", ".join(f"{key!r}: {tuple(values.shape)} {values.dtype}" for key, values in first_frames.items())
        raise ValueError(f"The network's `encode` gives no tensor for the observation {{{given}}}: {error}") from error

    kinds: list[Memory] = ["none"] if history == 1 else ["latents and actions", "latents"]
    if hasattr(network, "begin"):
        kinds = ["own"]
    failures = []
    for memory in kinds:
        try:
            memory_shape = None
            if memory == "own":
                memory_shape = list(network.begin(latents[:, None], clips["action"][:, :0]).shape[1:])
            model = Adopted(spec, None, latent_shape, history, memory, memory_shape, instance=network)
            _trial(model.to(latents.device).eval(), clips)
            return model
        except _ERRORS_OF_MISFIT as error:
            failures.append(error)
    raise ValueError(
        f"The network's `predict` fails on {history} latents of {tuple(latent_shape)} and action blocks of "
        f"{spec.block_size} numbers ({spec.frameskip} steps of {spec.action_size}); check `frameskip` and `history`. "
        f"It says: {failures[0]}"
    ) from failures[0]


def _trial(model: WorldModel, clips: Batch) -> Tensor:
    """What the model predicts for each clip's last frame."""
    torch.manual_seed(0)  # a stochastic network repeats itself
    latents = model.encode_clips(clips)
    state = model.begin(latents[:, :-1], clips["action"][:, :-1])
    return model.rollout(state, clips["action"][:, -1:])


def _builds_its_twin(
    model: Adopted, blueprint: dict[str, Any], settings: Mapping[str, Any], clips: Batch, expected: Tensor
) -> bool:
    """Whether the blueprint, once stored, gives a network that predicts the same with the same weights."""
    try:
        twin = Adopted(model.spec, json.loads(json.dumps(blueprint, allow_nan=False)), **settings)
        twin.load_state_dict(model.state_dict())
        return torch.allclose(_trial(twin.to(model.device).eval(), clips), expected, atol=1e-6)
    except Exception:  # a constructor that is given the wrong arguments may raise anything
        return False

"""An ensemble of Gaussian MLPs over state vectors (PETS, arXiv 1805.12114)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel._internal.settings import typed
from stable_worldmodel.models.arguments import Depth, Width
from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.nn.dense import mlp
from stable_worldmodel.models.nn.normalizers import Normalizer
from stable_worldmodel.models.spec import Spec
from stable_worldmodel.models.stage import Batch, Losses, Stage

_MIN_LOG_VARIANCE = -6
_LOG_VARIANCE_RANGE = 7


class Ensemble(WorldModel):
    """Each member predicts the change of state and the reward, with their variances, and the episode's end.

    Members train on their own clips of each batch. Rollouts follow the mean of all members.
    """

    reads_images = False

    @typed
    def __init__(self, spec: Spec, members: Depth = 3, hidden: Width = 96, depth: Depth = 2) -> None:
        super().__init__(spec)
        if spec.image:
            raise ValueError("The ensemble reads vectors only. Name them in `observations`, such as [observation].")
        self.latent_size = spec.vector_size
        self.target_size = spec.vector_size + 1  # and the reward
        self.targets = Normalizer(self.target_size)
        sizes = [spec.vector_size + spec.block_size, *[hidden] * depth, 2 * self.target_size + 1]
        self.members = nn.ModuleList(mlp(*sizes) for _ in range(members))

    def encode(self, observation: Batch) -> Tensor:
        return self.vectors(observation)

    def _expected(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The members' mean change of state, reward, and logit of the episode's end."""
        inputs = torch.cat([state, self.action_normalizer(action)], -1)
        outputs = torch.stack([member(inputs).float() for member in self.members]).mean(0)
        targets = self.targets.inverse(outputs[:, : self.target_size])
        return targets[:, :-1], targets[:, -1], outputs[:, -1]

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        change, _, _ = self._expected(state, action)
        return state + change

    def outcome(self, state: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        _, reward, end = self._expected(state, action)
        return reward, torch.sigmoid(-end)

    def _transitions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The members' inputs and targets."""
        before, after = self.encode_clips(batch).unbind(1)
        inputs = torch.cat([before, self.action_normalizer(batch["action"][:, 0])], -1)
        return inputs, torch.cat([after - before, batch["reward"]], -1)

    def loss(self, batch: Batch) -> Losses:
        inputs, targets = self._transitions(batch)
        count = len(self.members)
        shares = [slice(member % len(inputs), None, count) for member in range(count)]
        outputs = torch.cat([member(inputs[rows]) for member, rows in zip(self.members, shares, strict=True)])
        targets = torch.cat([targets[rows] for rows in shares])
        ended = torch.cat([batch["terminated"][rows] for rows in shares])

        mean, raw_variance, end = outputs.float().split(self.target_size, -1)
        log_variance = _MIN_LOG_VARIANCE + _LOG_VARIANCE_RANGE * torch.sigmoid(raw_variance)
        misfit = (mean - self.targets(targets)).square() / log_variance.exp() + log_variance
        return {"likelihood": misfit.mean() / 2, "end": F.binary_cross_entropy_with_logits(end, ended)}

    def _fit_targets(self, batch: Batch) -> None:
        _, targets = self._transitions(batch)
        self.targets.fit(targets)

    def stages(self) -> list[Stage]:
        stage = Stage(
            "model",
            self.loss,
            trained=[self],
            steps=4000,
            frames=2,
            batch_size=128 * len(self.members),
            prepare=self._fit_targets,
        )
        return [stage]

"""An ensemble of Gaussian MLPs over state vectors (PETS, arXiv 1805.12114)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel.models.base import Batch, Losses, Spec, Stage, WorldModel
from stable_worldmodel.models.layers import Normalizer, mlp


class Ensemble(WorldModel):
    """Each member predicts the change of state and the reward, with their variances, and the episode's end.

    Members train on their own clips of each batch. Rollouts follow the mean of all members.
    """

    reads_images = False

    def __init__(self, spec: Spec, members: int = 3, hidden: int = 96, depth: int = 2) -> None:
        super().__init__(spec)
        if spec.image:
            raise ValueError("The ensemble reads vectors only. Name them in `observations`, such as [observation].")
        size = self.latent_size = spec.vector_size
        self.targets = Normalizer(size + 1)
        self.members = nn.ModuleList(
            mlp(size + spec.block_size, *[hidden] * depth, 2 * size + 3) for _ in range(members)
        )

    def encode(self, observation: Batch) -> Tensor:
        return self.vectors(observation)

    def _expected(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        inputs = torch.cat([state, self.action_normalizer(action)], -1)
        outputs = torch.stack([member(inputs).float() for member in self.members]).mean(0)
        return self.targets.inverse(outputs[:, : self.latent_size + 1]), outputs[:, -1]

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        return state + self._expected(state, action)[0][:, :-1]

    def outcome(self, state: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        expected, end = self._expected(state, action)
        return expected[:, -1], torch.sigmoid(-end)

    def _transitions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        before, after = self.encode_clips(batch).unbind(1)
        inputs = torch.cat([before, self.action_normalizer(batch["action"][:, 0])], -1)
        return inputs, torch.cat([after - before, batch["reward"]], -1)

    def loss(self, batch: Batch) -> Losses:
        inputs, wanted = self._transitions(batch)
        shares = [slice(i % len(inputs), None, len(self.members)) for i in range(len(self.members))]
        outputs = torch.cat([member(inputs[rows]) for member, rows in zip(self.members, shares, strict=True)]).float()
        wanted, ended = (torch.cat([values[rows] for rows in shares]) for values in (wanted, batch["terminated"]))
        mean, raw, end = outputs.split(self.latent_size + 1, -1)
        log_variance = -6 + 7 * torch.sigmoid(raw)
        misfit = (mean - self.targets(wanted)).square() / log_variance.exp() + log_variance
        return {"likelihood": misfit.mean() / 2, "end": F.binary_cross_entropy_with_logits(end, ended)}

    def stages(self) -> list[Stage]:
        def prepare(batch: Batch) -> None:
            self.targets.fit(self._transitions(batch)[1])

        return [Stage("model", self.loss, [self], 4000, 2, 128 * len(self.members), prepare=prepare)]

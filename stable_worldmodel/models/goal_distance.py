"""How far a latent of the keypoint model is from a goal's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stable_worldmodel.models.landmarks import Landmarks
from stable_worldmodel.rendering.segments import CENTRE, FEATURES, HARMONICS

# Lengths are in halves of the view.
_NEAR = 0.08
_FAR = 0.4
_LEVER = 0.25  # what a radian of turning counts as
_ROUNDNESS = 0.02  # harmonics that are this short tell nothing of a turn
_CODE_WEIGHT = 0.3


class GoalDistance(nn.Module):
    """Objects come first: where the agent is counts only once they are near their goals.

    Otherwise a planner parks the agent at its own goal, and never goes round an object to push it.

    Args:
        cameras: each one's landmarks.
        code_sizes: the size of each one's code. It counts only for a camera without pieces.

    Attributes:
        is_object: which of a latent's moving numbers describe an object.
        is_centre: which are a piece's place.
    """

    is_object: Tensor
    is_centre: Tensor
    other_weights: Tensor
    harmonics: Tensor
    orders: Tensor

    def __init__(self, cameras: Sequence[Landmarks], code_sizes: Sequence[int], vector_size: int) -> None:
        super().__init__()
        entries = []
        for camera, landmarks in enumerate(cameras):
            for piece, (scales, is_object) in enumerate(zip(landmarks.scales, landmarks.is_object, strict=True)):
                kept = [feature for feature in range(FEATURES) if scales[feature]]
                entries += [(camera, piece, feature, is_object, landmarks.weights[piece]) for feature in kept]
        camera_of, piece_of, features, is_object, weights = torch.tensor(entries).view(-1, 5).float().T
        is_object = is_object.bool()
        is_centre = features < CENTRE.stop
        is_harmonic = features >= HARMONICS.start
        orders = ((features - HARMONICS.start) // 2 + 1).clamp(min=1)
        self.has_objects = bool(is_object.any())

        # How the agent is turned is part of a goal only where it is all that moves.
        of_agent = ~is_object * weights * (is_centre + (not self.has_objects) * is_harmonic * 0.7 / orders)
        of_codes = [
            torch.full((size,), 0.0 if landmarks.pieces else _CODE_WEIGHT)
            for landmarks, size in zip(cameras, code_sizes, strict=True)
        ]
        other_weights = torch.cat([of_agent, *of_codes, torch.ones(vector_size)])
        _, owners = torch.stack([camera_of, piece_of], 1)[is_object & is_harmonic].unique(dim=0, return_inverse=True)
        harmonics = torch.zeros(len(features), len(owners.unique()))
        harmonics[is_object & is_harmonic, owners] = 1

        def padded(values: Tensor) -> Tensor:
            return torch.cat([values, values.new_zeros(len(other_weights) - len(values), *values.shape[1:])])

        self.register_buffer("other_weights", other_weights, persistent=False)
        self.register_buffer("is_object", padded(is_object), persistent=False)
        self.register_buffer("is_centre", padded(is_centre), persistent=False)
        self.register_buffer("harmonics", padded(harmonics), persistent=False)
        self.register_buffer("orders", padded(orders).clamp(min=1), persistent=False)

    def forward(self, latent: Tensor, goal: Tensor) -> Tensor:
        """Of the latents' moving numbers."""
        error = latent - goal
        others = (error * self.other_weights).norm(dim=-1)
        if not self.has_objects:
            return others
        with torch.autocast(error.device.type, enabled=False):
            # Harmonic n turns n times as fast as its object, and its tip moves as far as it is long.
            sweeps = (error / self.orders).square() @ self.harmonics
            lengths = (goal.square() @ self.harmonics + _ROUNDNESS**2).sqrt() + _ROUNDNESS
        turns = sweeps / lengths.square()
        objects = (error * (self.is_object & self.is_centre)).square().sum(-1) + _LEVER**2 * turns.sum(-1)
        nearness = torch.exp(-(objects / _NEAR**2).square())
        agent = _FAR * others / (others + _FAR)
        return (objects + nearness * agent.square() + (1 - nearness) * _FAR**2 + 1e-12).sqrt()

"""One camera of the keypoint model: its encoder, and what that learns from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel.models.landmarks import Description, Landmarks
from stable_worldmodel.models.nn.dense import GatedMLP, mlp
from stable_worldmodel.models.nn.distributed import BatchNorm
from stable_worldmodel.models.nn.images import cell_size, resize
from stable_worldmodel.models.nn.keypoints import KeypointNetwork, Sighting
from stable_worldmodel.models.spec import canonical_key, segment_keys
from stable_worldmodel.models.stage import Batch, Losses
from stable_worldmodel.rendering.segments import CENTRE, FEATURES

_CODE_SCALE = 0.25  # the spread of positions in an image
_CODE_BOUND = 3.0  # standard deviations; the gated networks that read a code would blow an outlier up
_READOUT_SCALE = 0.1
_ATTENTION_WEIGHT = 0.1


@dataclass(frozen=True)
class Reading:
    """A camera's share of the latent, each part as (batch, size), and what the network saw."""

    poses: Tensor
    code: Tensor
    layout: Tensor
    sighting: Sighting


class KeypointCamera(nn.Module):
    """A keypoint follows each piece that the renderer shows it. Further keypoints are free, and feed the code.

    Without pieces, the code is the keypoints' places.

    Args:
        code_size: how many numbers of the latent the renderer does not prescribe.
    """

    loss_weights: Tensor
    usual_picture: Tensor

    def __init__(self, key: str, shape: Sequence[int], landmarks: Landmarks, code_size: int, width: int) -> None:
        super().__init__()
        self.key = key
        self.shape = shape
        self.landmarks = landmarks
        self.pieces = pieces = len(landmarks.pieces)
        self.code_size = code_size
        keypoints = pieces + math.ceil(code_size / 2)
        self.network = KeypointNetwork(shape, keypoints, maps=1 if landmarks.layout_size else 0, width=width)
        cells = len(self.network.centres)
        self.description = Description(landmarks, cells)
        self.pose_size = len(self.description.kept)

        if pieces:
            self.placing = nn.Parameter(torch.zeros(pieces, 3, 3))
            self.own_readout = nn.Sequential(nn.Linear(width, 128), nn.SiLU(), nn.Linear(128, FEATURES))
            self.readout = GatedMLP(keypoints * (width + 2), pieces * FEATURES + code_size, width=128, depth=1)
            self.code_norm = BatchNorm(code_size, affine=False) if code_size else nn.Identity()
            self.register_buffer("loss_weights", torch.tensor(landmarks.weights), persistent=False)
        else:
            self.register_buffer("usual_picture", torch.zeros(cells, shape[2]))
            self.painter = mlp(code_size, 256, cells * shape[2])

    def forward(self, observation: Batch) -> Reading:
        """Of an observation, or of clips with their frames end to end."""
        sighting = self.network(resize(observation[self.key].flatten(0, -4), self.shape))
        if not self.pieces:
            code = sighting.places.flatten(1)[:, : self.code_size]
            return Reading(poses=code[:, :0], code=code, layout=code[:, :0], sighting=sighting)
        with torch.autocast(sighting.places.device.type, enabled=False):
            together = self.readout(torch.cat([3 * sighting.places, 0.3 * sighting.features], -1).flatten(1))
            corrections, code = together.split([self.pieces * FEATURES, self.code_size], -1)
            corrections = corrections.unflatten(1, (self.pieces, FEATURES))
            corrections = corrections + self.own_readout(sighting.features[:, : self.pieces])
            places = F.pad(sighting.places[:, : self.pieces], (0, 1), value=1.0)
            centres = torch.einsum("bpi,pij->bpj", places, self.placing)
            poses = F.pad(centres, (0, FEATURES - CENTRE.stop)) + _READOUT_SCALE * corrections
            layout = self.description.layout(sighting.maps.sigmoid().sum(1))
            code = _CODE_BOUND * torch.tanh(self.code_norm(code) / _CODE_BOUND)
            return Reading(self._kept(poses), _CODE_SCALE * code, layout, sighting)

    def _kept(self, poses: Tensor) -> Tensor:
        return poses.flatten(1)[:, self.description.kept]

    def _segments(self, batch: Batch) -> tuple[Tensor, Tensor]:
        names = segment_keys(self.key)
        return batch[names.geometry].flatten(0, -3), batch[names.cover].flatten(0, -4)

    def measured(self, observation: Batch) -> tuple[Tensor, Tensor]:
        """The poses and the layout that the encoder is taught to give."""
        geometry, cover = self._segments(observation)
        poses, _ = self.description.poses(geometry)
        return self._kept(poses), self.description.layout(self.description.scenery_cover(cover))

    def _heat_maps(self, cover: Tensor) -> Tensor:
        """Each piece's area as a distribution over the cells; all zero for a hidden one."""
        areas = cover[:, self.description.pieces].flatten(2).float()
        return areas / areas.sum(-1, keepdim=True).clamp(min=1)

    def _pictures(self, batch: Batch) -> Tensor:
        """The canonical frames at the size of the grid: (frames, cells, channels), from 0 to 1."""
        frames = resize(batch[canonical_key(self.key)].flatten(0, -4), self.shape)
        maps = F.avg_pool2d(rearrange(frames.float(), "b h w c -> b c h w"), cell_size(self.shape), ceil_mode=True)
        return rearrange(maps, "b c h w -> b (h w) c") / 255

    def prepare(self, batch: Batch) -> None:
        if not self.pieces:
            self.usual_picture.copy_(self._pictures(batch).cpu().median(0).values)
            return
        geometry, cover = self._segments(batch)
        self.description.fit(geometry, cover)
        # Each piece starts with the affine map that best takes its place in the image to its centre.
        poses, is_shown = self.description.poses(geometry)
        places = F.pad(self._heat_maps(cover) @ self.network.centres, (0, 1), value=1.0) * is_shown
        places = places.transpose(0, 1).cpu()
        ridge = 0.01 * torch.eye(3)
        self.placing.copy_(
            torch.linalg.solve(places.mT @ places + ridge, places.mT @ poses[..., CENTRE].transpose(0, 1).cpu())
        )

    def losses(self, reading: Reading, batch: Batch) -> Losses:
        return self._segment_losses(reading, batch) if self.pieces else self._picture_losses(reading, batch)

    def _segment_losses(self, reading: Reading, batch: Batch) -> Losses:
        geometry, cover = self._segments(batch)
        poses, is_shown = self.description.poses(geometry)
        weights = self._kept((is_shown * self.loss_weights[:, None]).expand_as(poses))
        surprises = -(self._heat_maps(cover) * reading.sighting.log_attention[:, : self.pieces]).sum(-1)
        losses = {
            "poses": (weights * (reading.poses - self._kept(poses)).abs()).sum(1).mean(),
            "attention": _ATTENTION_WEIGHT * (self.loss_weights * surprises).sum(1).mean(),
        }
        if self.landmarks.layout_size:
            scenery = self.description.scenery_cover(cover).clamp(max=1)
            losses["layout"] = 5 * F.binary_cross_entropy_with_logits(reading.sighting.maps[:, 0], scenery)
        return losses

    def _picture_losses(self, reading: Reading, batch: Batch) -> Losses:
        """The keypoints spread over what moves, and the code must paint how the frames of a clip differ.

        What holds for a whole clip, such as an episode's colours, would otherwise fill the code.
        """
        pictures = self._pictures(batch)
        painted = self.painter(reading.code / _CODE_SCALE).view_as(pictures) * _READOUT_SCALE
        frames = batch[self.key].shape[1]
        motion = _less_their_clips_mean(pictures, frames)
        # A thing also differs from its clip's mean where it is in the other frames, but there the picture is usual.
        salience = torch.minimum(motion.square().sum(-1), (pictures - self.usual_picture).square().sum(-1))
        log_coverage = reading.sighting.log_attention.logsumexp(1)
        misses = _less_their_clips_mean(painted, frames) - motion
        return {
            "picture": misses.square().sum() / motion.square().sum().clamp(min=1e-6),
            "attention": -_ATTENTION_WEIGHT * (salience * log_coverage).sum() / salience.sum().clamp(min=1e-6),
        }


def _less_their_clips_mean(rows: Tensor, frames: int) -> Tensor:
    clips = rows.unflatten(0, (-1, frames))
    return (clips - clips.mean(1, keepdim=True)).flatten(0, 1)

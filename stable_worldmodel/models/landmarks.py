"""Which of a camera's segments a latent describes, and by which numbers. All of it follows from the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from stable_worldmodel.rendering.segments import CENTRE, FEATURES, HARMONICS, RADIUS, SIZE

_MOST_PIECES = 12
_LEAST_SHOWN = 0.6
"""The share of frames that must show a piece of an agent that has others. An object counts if a tenth do."""
_LEAST_OBJECT_SHOWN = 0.1
_RARELY = 0.01
_LEAST_TRAVEL = 1.0  # pixels, as a standard deviation
_LEAST_CHANGE = 0.25  # pixels
_LEAST_MOVING_SHARE = 0.01
_LEAST_TURNING = 0.5  # pixels
_MOST_HARMONIC_GAIN = 4.0
_MOST_LAYOUT_SIZE = 24
_LEAST_LAYOUT_STD = 0.05  # of one cell's cover
_LAYOUT_SCALE = 0.1
_LEAST_DIFFERING_SHARE = 0.01


@dataclass(frozen=True)
class Landmarks:
    """Attributes:
    pieces: the segments that move.
    is_object: for each piece, whether it is not part of the agent.
    scales: for each piece, what multiplies each of its features in a latent; 0 leaves one out.
    scenery: the fixed segments that differ from episode to episode, such as a wall with doors.
    layout_size: how many principal components describe these.
    may_hide: whether some frames do not show every piece.
    """

    pieces: tuple[int, ...] = ()
    is_object: tuple[bool, ...] = ()
    scales: tuple[tuple[float, ...], ...] = ()
    scenery: tuple[int, ...] = ()
    layout_size: int = 0
    may_hide: bool = False

    @property
    def weights(self) -> list[float]:
        """How much each piece counts. The many pieces of an agent would otherwise drown its objects out."""
        agent_pieces = self.is_object.count(False)
        return [1.0 if is_object else agent_pieces**-0.5 for is_object in self.is_object]


def find_landmarks(geometry: Tensor, cover: Tensor, is_agent: Tensor, shape: Sequence[int]) -> Landmarks:
    """From the segments of clips: `geometry` is (clips, frames, segments, FEATURES), and `cover` likewise."""
    pixel = 2 / max(shape[:2])
    covers = cover.flatten(3) / 255
    moving = [segment for segment in range(len(is_agent)) if _moves(covers, segment)]
    pieces = _chosen_pieces(geometry[:, 0], moving, is_agent, pixel)
    # The centres of a jointed agent's pieces already tell how each is turned.
    agent_is_jointed = int(is_agent[pieces].sum()) > 1
    scales = []
    for piece in pieces:
        shown = geometry[:, 0, piece][geometry[:, 0, piece, SIZE] > 0]
        scales.append(_scales(shown, pixel, centre_alone=agent_is_jointed and bool(is_agent[piece])))

    first_covers = covers[:, 0]
    fixed = [segment for segment in range(len(is_agent)) if segment not in moving and not is_agent[segment]]
    scenery = [segment for segment in fixed if _differs(first_covers, segment)]
    spreads = torch.linalg.svdvals(_centred(first_covers[:, scenery].sum(1))) / len(cover) ** 0.5
    return Landmarks(
        pieces=tuple(pieces),
        is_object=tuple((~is_agent[pieces]).tolist()),
        scales=tuple(scales),
        scenery=tuple(scenery),
        layout_size=min(int((spreads > _LEAST_LAYOUT_STD).sum()), _MOST_LAYOUT_SIZE),
        may_hide=bool((geometry[:, 0, pieces, SIZE] == 0).any(1).float().mean() > _RARELY),
    )


def _centred(rows: Tensor) -> Tensor:
    return rows - rows.mean(0)


def _moves(covers: Tensor, segment: int) -> bool:
    """Whether a segment's cover changes within clips, in cells where no other can be hiding it."""
    own = covers[:, :, segment]
    in_the_open = (covers.sum(2) == own).all(1)
    has_changed = ((own[:, -1] != own[:, 0]) & in_the_open).any(1)
    return bool(has_changed.float().mean() > _LEAST_MOVING_SHARE)


def _chosen_pieces(geometry: Tensor, moving: list[int], is_agent: Tensor, pixel: float) -> list[int]:
    """Objects first, and then the pieces of the agent that travel furthest."""
    ranked = []
    for segment in moving:
        is_shown = geometry[:, segment, SIZE] > 0
        shown_share = float(is_shown.float().mean())
        travel = float(geometry[is_shown, segment].std(0, correction=0).norm())
        if shown_share > _LEAST_OBJECT_SHOWN and travel > _LEAST_TRAVEL * pixel:
            is_often_hidden = bool(is_agent[segment]) and shown_share < _LEAST_SHOWN
            ranked.append((is_often_hidden, bool(is_agent[segment]), -travel, segment))
    ranked.sort()
    has_plain_agent = any(of_agent and not is_often_hidden for is_often_hidden, of_agent, *_ in ranked)
    pieces = [segment for is_often_hidden, *_, segment in ranked if not (is_often_hidden and has_plain_agent)]
    return pieces[:_MOST_PIECES]


def _scales(features: Tensor, pixel: float, centre_alone: bool) -> tuple[float, ...]:
    """A feature that hardly varies is left out. A harmonic is scaled to swing about as far as the piece's rim."""
    scales = (features.std(0, correction=0) > _LEAST_CHANGE * pixel).float()
    swings = features[:, HARMONICS].unflatten(1, (-1, 2)).var(0, correction=0).sum(-1).sqrt()
    gains = (features[:, RADIUS].mean() / swings).clamp(max=_MOST_HARMONIC_GAIN)
    scales[HARMONICS] = torch.where(swings > _LEAST_TURNING * pixel, gains, 0).repeat_interleave(2)
    if centre_alone:
        scales[CENTRE.stop :] = 0
    return tuple(round(scale, 2) for scale in scales.tolist())


def _differs(covers: Tensor, segment: int) -> bool:
    """Whether a segment's cover varies where no other can be hiding it. `covers` is (frames, segments, cells)."""
    own = covers[:, segment]
    in_the_open = covers.sum(1) == own
    mean = (own * in_the_open).sum(0) / in_the_open.sum(0).clamp(min=1)
    return bool(((own - mean).square() * in_the_open).sum() > _LEAST_DIFFERING_SHARE * own.square().sum())


class Description(nn.Module):
    """Turns segments into the numbers that a latent holds of them.

    Attributes:
        kept: the places of those numbers among all features of the pieces, end to end.
    """

    pieces: Tensor
    scenery: Tensor
    scales: Tensor
    kept: Tensor
    means: Tensor
    usual_layout: Tensor
    layout_axes: Tensor

    def __init__(self, landmarks: Landmarks, cells: int) -> None:
        super().__init__()
        self.register_buffer("pieces", torch.tensor(landmarks.pieces, dtype=torch.long), persistent=False)
        self.register_buffer("scenery", torch.tensor(landmarks.scenery, dtype=torch.long), persistent=False)
        scales = torch.tensor(landmarks.scales).view(-1, FEATURES)
        self.register_buffer("scales", scales, persistent=False)
        self.register_buffer("kept", scales.flatten().nonzero()[:, 0], persistent=False)
        self.register_buffer("means", torch.zeros_like(scales))
        self.register_buffer("usual_layout", torch.zeros(cells))
        self.register_buffer("layout_axes", torch.zeros(cells, landmarks.layout_size))

    def fit(self, geometry: Tensor, cover: Tensor) -> None:
        """From (frames, segments, ...)."""
        pieces = geometry[:, self.pieces]
        times_shown = (pieces[..., SIZE, None] > 0).sum(0)
        self.means.copy_(pieces.sum(0) / times_shown.clamp(min=1))
        scenery = self.scenery_cover(cover).cpu()
        self.usual_layout.copy_(scenery.mean(0))
        axes = torch.linalg.svd(_centred(scenery), full_matrices=False).Vh
        self.layout_axes.copy_(_LAYOUT_SCALE * axes[: self.layout_axes.shape[1]].T)

    def poses(self, geometry: Tensor) -> tuple[Tensor, Tensor]:
        """The scaled features, (frames, pieces, FEATURES), and which pieces show. A hidden one gets its means."""
        pieces = geometry[:, self.pieces]
        is_shown = pieces[..., SIZE, None] > 0
        return (pieces - self.means) * self.scales * is_shown, is_shown

    def scenery_cover(self, cover: Tensor) -> Tensor:
        """(frames, cells), from 0 to 1."""
        return cover[:, self.scenery].flatten(2).float().sum(1) / 255

    def layout(self, scenery_cover: Tensor) -> Tensor:
        with torch.autocast(scenery_cover.device.type, enabled=False):
            return (scenery_cover - self.usual_layout) @ self.layout_axes

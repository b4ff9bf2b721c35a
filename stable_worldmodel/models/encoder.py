"""The encoder that most models share."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.nn.dense import mlp
from stable_worldmodel.models.nn.images import ConvEncoder, resize
from stable_worldmodel.models.spec import Spec
from stable_worldmodel.models.stage import Batch


class Encoder(nn.Module):
    """Embeds each of an observation's images, and its standardized vectors, and sums the embeddings.

    Args:
        image: the network for the main camera, or a function from an image's shape to the network for it.
            By default each camera has a `ConvEncoder` of this `width`.
    """

    def __init__(
        self,
        spec: Spec,
        outputs: int,
        image: nn.Module | Callable[[Sequence[int]], nn.Module] | None = None,
        width: int = 32,
    ) -> None:
        super().__init__()

        def network(key: str, shape: Sequence[int]) -> nn.Module:
            if isinstance(image, nn.Module):
                return image if key == spec.image else ConvEncoder(shape, outputs, width)
            return image(shape) if image else ConvEncoder(shape, outputs, width)

        self.shapes = spec.images
        self.cameras = nn.ModuleList(network(key, shape) for key, shape in spec.images.items())
        self.vectors = mlp(spec.vector_size, 256, outputs) if spec.vectors else None

    def forward(self, model: WorldModel, observation: Batch) -> Tensor:
        images = [resize(observation[key], shape) for key, shape in self.shapes.items()]
        embeddings = [camera(frames) for camera, frames in zip(self.cameras, images, strict=True)]
        if self.vectors is not None:
            embeddings.append(self.vectors(model.vectors(observation)))
        return torch.stack(embeddings).sum(0).float()

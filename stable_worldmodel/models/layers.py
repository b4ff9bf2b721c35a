"""Building blocks for a model of your own."""

from stable_worldmodel.models.encoder import Encoder
from stable_worldmodel.models.nn.dense import GatedMLP, mlp
from stable_worldmodel.models.nn.distributed import BatchNorm, gathered
from stable_worldmodel.models.nn.images import ConvDecoder, ConvEncoder, against_background, channels_first, resize
from stable_worldmodel.models.nn.normalizers import Normalizer, Whitener
from stable_worldmodel.models.nn.transformer import Block, Transformer, ViT

__all__ = [
    "BatchNorm",
    "Block",
    "ConvDecoder",
    "ConvEncoder",
    "Encoder",
    "GatedMLP",
    "Normalizer",
    "Transformer",
    "ViT",
    "Whitener",
    "against_background",
    "channels_first",
    "gathered",
    "mlp",
    "resize",
]

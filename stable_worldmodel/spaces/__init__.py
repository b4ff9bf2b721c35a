"""Gymnasium spaces that declare an env's factors of variation."""

from stable_worldmodel.spaces.leaves import KINDS, Box, Discrete, Factor, MultiDiscrete, RGBBox, show_range
from stable_worldmodel.spaces.tree import Dict, reset_variation_space

__all__ = [
    "KINDS",
    "Box",
    "Dict",
    "Discrete",
    "Factor",
    "MultiDiscrete",
    "RGBBox",
    "reset_variation_space",
    "show_range",
]

"""Training: one Lightning module and one data module for every model."""

from stable_worldmodel.trainers.training import train

__all__ = ["train"]

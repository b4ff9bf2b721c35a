"""The wrappers through which a single Gymnasium env enters a World."""

from stable_worldmodel.wrapper.default import AddPixelsWrapper, EverythingToInfoWrapper, MegaWrapper

__all__ = ["AddPixelsWrapper", "EverythingToInfoWrapper", "MegaWrapper"]

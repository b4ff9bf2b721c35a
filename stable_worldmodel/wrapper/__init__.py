"""The wrappers through which a single Gymnasium env enters a World."""

from typing import NoReturn

from stable_worldmodel.wrapper.default import AddPixelsWrapper, EverythingToInfoWrapper, MegaWrapper

__all__ = ["AddPixelsWrapper", "EverythingToInfoWrapper", "MegaWrapper"]

_SHIFT_MODES = {
    "NoiseWrapper": "gauss",
    "BlurWrapper": "blur",
    "ColorJitterWrapper": "hue",
    "GrayscaleWrapper": "grayscale",
    "OcclusionWrapper": "occlusion",
    "CutoutWrapper": "occlusion",
    "MovingPatchWrapper": "moving_occlusion",
    "RandomShiftWrapper": "translate",
    "ResolutionWrapper": "resolution",
    "ChromaKeyWrapper": "background",
}


def __getattr__(name: str) -> NoReturn:
    """The pixel wrappers of galilai-group's library are shifts here."""
    if name in _SHIFT_MODES:
        shift = f"swm.ShiftSpec('observation', '{_SHIFT_MODES[name]}')"
        raise ImportError(f"{name} is a shift here. Write swm.World(..., shifts=[{shift}]); see docs/migrating.md.")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""LeWM (arXiv 2603.19312)."""

from typing import Any

from torch import Tensor

from stable_worldmodel._internal.settings import typed
from stable_worldmodel.models.arguments import Weight, Width
from stable_worldmodel.models.jepa import JEPA
from stable_worldmodel.models.losses import sigreg
from stable_worldmodel.models.spec import Spec
from stable_worldmodel.models.stage import Losses


class LeWM(JEPA):
    """Prediction plus SIGReg, which keeps the latents Gaussian. Further arguments are JEPA's."""

    @typed
    def __init__(self, spec: Spec, sigreg_weight: Weight = 0.09, directions: Width = 64, **sizes: Any) -> None:
        super().__init__(spec, **sizes)
        self.sigreg_weight = sigreg_weight
        self.directions = directions

    def regularizers(self, latents: Tensor, actions: Tensor) -> Losses:
        return {"sigreg": self.sigreg_weight * sigreg(latents, self.directions)}

"""PLDM (arXiv 2502.14819)."""

from typing import Any

from torch import Tensor

from stable_worldmodel._internal.settings import typed
from stable_worldmodel.models import losses
from stable_worldmodel.models.arguments import Weight
from stable_worldmodel.models.jepa import JEPA
from stable_worldmodel.models.spec import Spec
from stable_worldmodel.models.stage import Losses


class PLDM(JEPA):
    """Prediction plus the terms that these weights name. Further arguments are JEPA's."""

    @typed
    def __init__(
        self,
        spec: Spec,
        variance: Weight = 18,
        time_variance: Weight = 0.7,
        covariance: Weight = 12,
        smoothness: Weight = 0.2,
        inverse_dynamics: Weight = 4,
        **sizes: Any,
    ) -> None:
        super().__init__(spec, **sizes)
        self.variance = variance
        self.time_variance = time_variance
        self.covariance = covariance
        self.smoothness = smoothness
        self.inverse_dynamics = inverse_dynamics

    def regularizers(self, latents: Tensor, actions: Tensor) -> Losses:
        changes = latents.diff(dim=1)
        return {
            "variance": self.variance * losses.variance_hinge(latents, dim=0),
            "time_variance": self.time_variance * losses.variance_hinge(latents, dim=1),
            "covariance": self.covariance * losses.covariance(latents),
            "smoothness": self.smoothness * changes.square().mean(),
            "inverse_dynamics": self.inverse_dynamics * losses.unexplained(self.action_normalizer(actions), changes),
        }

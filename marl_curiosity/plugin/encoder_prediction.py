"""`algorithm.teammate_coef` and `algorithm.next_encoding_coef`: auxiliary heads for MAT."""

from collections.abc import Iterable
from typing import Any

from tensordict import TensorDictBase

from ..modules.common.padding import IS_PADDING
from ..objectives import TeamPPOLoss
from ..objectives.encoder_prediction import EncoderPredictionLoss
from .ppo import TeamPPO
from .specs import count_features

_LOSS_NAME = "encoder_prediction"


class EncoderPredictionPPO(TeamPPO):
    """Adds an `EncoderPredictionLoss` to the loss of a `MATPolicy`, if a coefficient is not 0."""

    def create_loss(self, group: str, policy: Any) -> TeamPPOLoss:
        loss, config = super().create_loss(group, policy), self.config
        if config.teammate_coef or config.next_encoding_coef:
            loss.auxiliary_losses[_LOSS_NAME] = EncoderPredictionLoss(
                policy,
                count_features(self.observation_spec[group]),
                teammate_coeff=config.teammate_coef or None,
                next_encoding_coeff=config.next_encoding_coef or None,
            ).to(self.device)
        return loss

    def _get_parameters(self, group: str, loss: TeamPPOLoss) -> dict[str, Iterable]:
        parameters: Any = super()._get_parameters(group, loss)
        if _LOSS_NAME in loss.auxiliary_losses:
            parameters["loss"][0]["params"] += loss.auxiliary_losses[_LOSS_NAME].parameters()
        return parameters

    def process_batch(self, group: str, batch: TensorDictBase) -> TensorDictBase:
        entries = super().process_batch(group, batch)
        if self.config.next_encoding_coef:
            keys = *self.get_policy_for_loss(group).in_keys, (group, "mask"), (group, IS_PADDING)
            entries.set("next", batch.get("next").select(*keys, strict=False))
        return entries

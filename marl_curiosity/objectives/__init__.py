"""TorchRL losses."""

from .credit_assignment import CreditAssignmentLoss
from .curiosity import E3BLoss, ICMLoss, RNDLoss
from .encoder_prediction import EncoderPredictionLoss
from .happo import HAPPOLoss
from .imitation_buffer import ImitationBuffer
from .madt import MADTLoss
from .ppo import MATLoss, TeamPPOLoss
from .sable import SableLoss
from .self_imitation import SelfImitationLoss
from .transmix import TransMixLoss

__all__ = [
    "CreditAssignmentLoss",
    "E3BLoss",
    "EncoderPredictionLoss",
    "HAPPOLoss",
    "ICMLoss",
    "ImitationBuffer",
    "MADTLoss",
    "MATLoss",
    "RNDLoss",
    "SableLoss",
    "SelfImitationLoss",
    "TeamPPOLoss",
    "TransMixLoss",
]

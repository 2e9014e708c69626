"""Networks and their TensorDict wrappers."""

from ..kernels.ops import plain_pytorch
from .common.actor_critic import ActorCritic
from .common.image_encoder import ImageEncoder
from .common.input_scaler import InputScaler
from .common.neighbours import NeighbourEncoder
from .common.shared_noise import share_sampling_noise
from .common.transitions import TransitionModule
from .credit_assignment import CreditAssignment
from .curiosity.base import Curiosity, EpisodicCuriosity
from .curiosity.e3b import E3B
from .curiosity.icm import ICM
from .curiosity.learned import LearnedCuriosity
from .curiosity.novelty import Novelty
from .curiosity.reward import CuriosityReward
from .curiosity.rnd import RND
from .happo import HAPPOPolicy
from .madt import DecisionTransformer, MADTPolicy
from .madt_gpt import MADTGPTPolicy
from .mappo.policy import MAPPOPolicy, MLPPolicy, RecurrentPolicy
from .mat.network import MultiAgentTransformer
from .mat.policy import MATPolicy
from .memory.atm import ATM
from .memory.compact import CompactATM, CompactUPDeT
from .memory.drqn import DRQN
from .memory.entities import EntityBlock, EntityLayout
from .memory.gtrxl import GTrXL
from .memory.recurrent import Recurrent, SequenceNetwork
from .memory.updet import UPDeT
from .sable.network import SableNetwork
from .sable.policy import SablePolicy
from .transmix import TemporalMixer, TransformerMixer

__all__ = [
    "ATM",
    "DRQN",
    "E3B",
    "ICM",
    "RND",
    "ActorCritic",
    "CompactATM",
    "CompactUPDeT",
    "CreditAssignment",
    "Curiosity",
    "CuriosityReward",
    "DecisionTransformer",
    "EntityBlock",
    "EntityLayout",
    "EpisodicCuriosity",
    "GTrXL",
    "HAPPOPolicy",
    "ImageEncoder",
    "InputScaler",
    "LearnedCuriosity",
    "MADTGPTPolicy",
    "MADTPolicy",
    "MAPPOPolicy",
    "MATPolicy",
    "MLPPolicy",
    "MultiAgentTransformer",
    "NeighbourEncoder",
    "Novelty",
    "Recurrent",
    "RecurrentPolicy",
    "SableNetwork",
    "SablePolicy",
    "SequenceNetwork",
    "TemporalMixer",
    "TransformerMixer",
    "TransitionModule",
    "UPDeT",
    "plain_pytorch",
    "share_sampling_noise",
]

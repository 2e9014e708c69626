"""Our algorithms and tasks for BenchMARL, and the functions that register others.

Importing any module of this package registers the built-in ones. The workers of Hydra's launchers
depend on that, since they import it only by unpickling a config.
"""

from .array_task import ArrayTask
from .bonus import with_bonus
from .bonus_config import BonusConfig, LearnedBonusConfig
from .builtin_registration import register_builtins
from .happo import HappoConfig
from .jumanji_rware import JumanjiRwareTask
from .lbf import LbfTask
from .madt import MadtConfig
from .mappo_norm import MappoNorm, MappoNormConfig
from .mat import Mat, MatConfig, MatDecConfig
from .models import AtmConfig, DrqnConfig, GtrxlConfig, MemoryModel, MemoryModelConfig, UpdetConfig
from .pettingzoo import GymnasiumTask, PettingZooTask
from .ppo import TeamPPO, TeamPPOConfig
from .registry import register_algorithm, register_bonus, register_model, register_task
from .rware import RwareTask
from .sable import SableConfig
from .smaclite import SmacliteTask
from .task_lists import create_task
from .transmix import TransmixConfig
from .tt import TtConfig
from .user_modules import import_user_modules

__all__ = [
    "ArrayTask",
    "AtmConfig",
    "BonusConfig",
    "DrqnConfig",
    "GtrxlConfig",
    "GymnasiumTask",
    "HappoConfig",
    "JumanjiRwareTask",
    "LbfTask",
    "LearnedBonusConfig",
    "MadtConfig",
    "MappoNorm",
    "MappoNormConfig",
    "Mat",
    "MatConfig",
    "MatDecConfig",
    "MemoryModel",
    "MemoryModelConfig",
    "PettingZooTask",
    "RwareTask",
    "SableConfig",
    "SmacliteTask",
    "TeamPPO",
    "TeamPPOConfig",
    "TransmixConfig",
    "TtConfig",
    "UpdetConfig",
    "create_task",
    "import_user_modules",
    "register_algorithm",
    "register_bonus",
    "register_model",
    "register_task",
    "with_bonus",
]

register_builtins()

"""Registers the built-in algorithms, bonuses, models and tasks.

After editing this file, run `python -m marl_curiosity.plugin.catalog`.
"""

from collections.abc import Iterable

from ..envs import lbf, rware, smaclite
from .array_task import ArrayTask
from .bonus_config import E3bConfig, IcmConfig, NoveltyConfig, RndConfig
from .happo import HappoConfig
from .hydra_store import store_tuned_settings
from .jumanji_rware import JumanjiRwareConfig, JumanjiRwareTask
from .lbf import LbfConfig, LbfTask
from .madt import MadtConfig
from .mappo_norm import MappoNormConfig
from .mat import MatConfig, MatDecConfig
from .models import AtmConfig, DrqnConfig, GtrxlConfig, UpdetConfig
from .pettingzoo import GymnasiumTask, PettingZooConfig, PettingZooTask
from .registry import (
    base_algorithms,
    register_algorithm,
    register_bonus,
    register_model,
    register_task,
)
from .rware import RwareConfig, RwareTask
from .sable import SableConfig
from .smaclite import SmacliteConfig, SmacliteTask
from .transmix import TransmixConfig
from .tt import TtConfig


def _register_family(
    task_class: type[ArrayTask], config_class: type, names: Iterable[str], preset_suffix: str = ""
) -> None:
    """The tasks' experiment preset is `conf/experiment/<family><preset_suffix>.yaml`."""
    family = task_class.env_name()
    for name in names:
        register_task(
            f"{family}/{name}",
            task_class,
            config_class=config_class,
            experiment=family + preset_suffix,
        )


def register_builtins() -> None:
    register_algorithm("mat", MatConfig)
    register_algorithm("mat_dec", MatDecConfig)
    register_algorithm("sable", SableConfig)
    register_algorithm("mappo_norm", MappoNormConfig)
    register_algorithm("happo", HappoConfig)
    register_algorithm("transmix", TransmixConfig)
    register_algorithm("madt", MadtConfig)
    register_algorithm("tt", TtConfig)

    for name in base_algorithms:
        store_tuned_settings(name, name)

    register_bonus("icm", IcmConfig)
    register_bonus("rnd", RndConfig)
    register_bonus("e3b", E3bConfig)
    register_bonus("novelty", NoveltyConfig)

    register_model("gtrxl", GtrxlConfig)
    register_model("atm", AtmConfig)
    register_model("updet", UpdetConfig)
    register_model("drqn", DrqnConfig)

    for sizes, preset_suffix in [(("tiny", "small"), ""), (("medium", "large"), "_sparse")]:
        names = [name for name in rware.NAMES if name.startswith(sizes)]
        _register_family(RwareTask, RwareConfig, names, preset_suffix)
    for is_pair, preset_suffix in [(False, ""), (True, "_2ag")]:
        names = [name for name in rware.jumanji.NAMES if ("-2ag" in name) == is_pair]
        _register_family(JumanjiRwareTask, JumanjiRwareConfig, names, preset_suffix)
    _register_family(LbfTask, LbfConfig, lbf.NAMES)
    suffixes = dict.fromkeys(["2s3z", "3s5z", "mmm", "custom"], "")
    suffixes |= {name: f"_{name}" for name in ("2s_vs_1sc", "3s_vs_5z")}
    hard_maps = [name for name in (*smaclite.MAPS, *smaclite.RANDOM_MAPS) if name not in suffixes]
    for name, preset_suffix in (suffixes | dict.fromkeys(hard_maps, "_hard")).items():
        _register_family(SmacliteTask, SmacliteConfig, [name], preset_suffix)
    _register_family(PettingZooTask, PettingZooConfig, ["custom"])
    _register_family(GymnasiumTask, PettingZooConfig, ["custom"])

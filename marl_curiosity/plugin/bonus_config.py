"""The config classes of bonuses. `conf/shared/` documents their options."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from omegaconf import MISSING
from torchrl.objectives import LossModule

from ..modules import E3B, ICM, RND, Curiosity, Novelty
from ..objectives import E3BLoss, ICMLoss, RNDLoss
from .defaults import YamlDefaults


@dataclass
class BonusConfig(YamlDefaults, ABC):
    """The options under `algorithm.bonus`. Subclass it for a bonus that no optimiser trains."""

    yaml_files: ClassVar[tuple[str, ...]] = ("shared/bonus",)

    weight: float = MISSING
    normalise: bool = MISSING
    decay_frames: int | None = MISSING
    shared: bool = MISSING
    advantage_floor: float = MISSING
    decay_rewards: int | None = MISSING
    imitation_coef: float | None = MISSING
    shared_noise: float | None = MISSING
    offset: float | None = None

    @abstractmethod
    def create_module(self, **task_arguments: Any) -> Curiosity:
        """The module of one group of agents. Pass `task_arguments` on to `Curiosity`."""


@dataclass
class NoveltyConfig(BonusConfig):
    yaml_files: ClassVar[tuple[str, ...]] = (*BonusConfig.yaml_files, "shared/novelty")

    def create_module(self, **task_arguments: Any) -> Novelty:
        return Novelty(**task_arguments)


@dataclass
class LearnedBonusConfig(BonusConfig):
    """The options of a bonus whose parameters are trained on each collected batch."""

    yaml_files: ClassVar[tuple[str, ...]] = (*BonusConfig.yaml_files, "shared/learned_bonus")

    hidden_size: int = MISSING
    feature_size: int = MISSING
    normalise_observations: bool = MISSING
    n_updates: int = MISSING
    minibatch_size: int = MISSING
    lr: float = MISSING

    @abstractmethod
    def create_loss(self, module: Any) -> LossModule:
        """The loss of `create_module`'s result. The sum of its `loss_*` outputs is minimised."""

    def get_network_options(self) -> dict[str, Any]:
        """The options that `LearnedCuriosity` takes."""
        names = "hidden_size", "feature_size", "normalise_observations"
        return {name: getattr(self, name) for name in names}


@dataclass
class IcmConfig(LearnedBonusConfig):
    yaml_files: ClassVar[tuple[str, ...]] = (*LearnedBonusConfig.yaml_files, "shared/icm")

    eta: float = MISSING
    forward_weight: float = MISSING
    forward_trains_features: bool = MISSING

    def create_module(self, **task_arguments: Any) -> ICM:
        return ICM(eta=self.eta, **self.get_network_options(), **task_arguments)

    def create_loss(self, module: ICM) -> ICMLoss:
        return ICMLoss(
            module,
            forward_weight=self.forward_weight,
            forward_trains_features=self.forward_trains_features,
        )


@dataclass
class RndConfig(LearnedBonusConfig):
    def create_module(self, **task_arguments: Any) -> RND:
        return RND(**self.get_network_options(), **task_arguments)

    def create_loss(self, module: RND) -> RNDLoss:
        return RNDLoss(module)


@dataclass
class E3bConfig(LearnedBonusConfig):
    yaml_files: ClassVar[tuple[str, ...]] = (*LearnedBonusConfig.yaml_files, "shared/e3b")

    ridge: float = MISSING
    scores_next_observation: bool = MISSING

    def create_module(self, **task_arguments: Any) -> E3B:
        return E3B(
            ridge=self.ridge,
            scores_next_observation=self.scores_next_observation,
            **self.get_network_options(),
            **task_arguments,
        )

    def create_loss(self, module: E3B) -> E3BLoss:
        return E3BLoss(module)


# Filled by `register_bonus`.
bonus_config_registry: dict[str, type[BonusConfig]] = {}

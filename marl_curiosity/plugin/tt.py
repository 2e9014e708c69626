"""`algorithm=tt`: the Trajectory Transformer, which learns from a dataset and plans."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from benchmarl.algorithms import Algorithm, AlgorithmConfig
from omegaconf import MISSING
from tensordict import TensorDictBase
from torchrl.envs import EnvBase

from ..datasets import Dataset
from ..errors import SettingError
from ..modules.common.actor_critic import describe_actions
from ..modules.tt.beam_search import BeamSearch
from ..modules.tt.network import TrajectoryTransformer
from ..modules.tt.policy import TTPolicy
from ..objectives.hindsight import compute_discounted_returns
from ..objectives.tt import TTLoss
from .defaults import NO_CRITIC, OWN_NETWORK, YamlDefaults
from .offline import (
    CALIBRATION_FRAMES,
    OFFLINE_OPTIMISER,
    OfflineAlgorithm,
    OfflineConfig,
    OfflineObjective,
)
from .specs import count_features

_NETWORK_OPTIONS = "embed_dim", "n_blocks", "n_heads", "context_length"
_SEARCH_OPTIONS = "horizon", "beam_width", "n_expand", "action_cdf"


class Tt(OfflineAlgorithm):
    """It trains offline only, and defines its own network."""

    def __init__(self, experiment: Any, config: "TtConfig") -> None:
        super().__init__(experiment)
        self.config, self.has_rnn = config, True
        self.check_offline_config()
        if hasattr(experiment.algorithm_config, "bonus"):
            raise SettingError("tt trains offline only, so a bonus has no effect.")
        if config.dataset is None or self.experiment_config.get_max_n_frames(on_policy=True):
            raise SettingError(
                "tt trains offline only. Set algorithm.dataset=DIRECTORY and "
                "experiment.max_n_frames=0."
            )

    def _get_policy_for_loss(self, group: str, model_config: Any, continuous: bool) -> TTPolicy:
        config, observation_spec = self.config, self.observation_spec[group]
        observation_size = count_features(observation_spec)
        network = TrajectoryTransformer(
            observation_size,
            describe_actions(self.action_spec[group, "action"])[0],
            len(self.group_map[group]),
            **{name: getattr(config, name) for name in _NETWORK_OPTIONS},
        )
        search_options = {name: getattr(config, name) for name in _SEARCH_OPTIONS}
        search = BeamSearch(gamma=self.experiment_config.gamma, **search_options)
        keys = list(observation_spec.keys(True, True))
        policy = TTPolicy(network, search, observation_size, group=group, observation_keys=keys)
        return policy.to(self.device)

    def _get_loss(
        self, group: str, policy_for_loss: TTPolicy, continuous: bool
    ) -> tuple[TTLoss, bool]:
        return TTLoss(policy_for_loss), False

    def _get_parameters(self, group: str, loss: TTLoss) -> dict[str, Iterable]:
        return {OFFLINE_OPTIMISER: list(loss.policy.parameters())}

    def _get_policy_for_collection(
        self, policy_for_loss: TTPolicy, group: str, continuous: bool
    ) -> TTPolicy:
        return policy_for_loss

    def process_batch(self, group: str, batch: TensorDictBase) -> TensorDictBase:
        return batch

    def process_env_fun(self, env_fun: Callable[[], EnvBase]) -> Callable[[], EnvBase]:
        return lambda: self.append_primers(env_fun())

    def create_offline_objective(self, group: str, dataset: Dataset) -> OfflineObjective:
        loss, gamma = self.get_loss_and_updater(group)[0], self.experiment_config.gamma
        returns = [compute_discounted_returns(shard, group, gamma) for shard in dataset.shards]
        n_steps = 4 * self.config.context_length
        n_windows = math.ceil(self.config.offline_batch_size / n_steps)

        def add_returns(windows: TensorDictBase, shard_index: int, index: torch.Tensor) -> None:
            windows[group, "value_target"] = returns[shard_index][index]

        def compute_loss(step: int, rng: np.random.Generator) -> torch.Tensor:
            if step == 0:
                frames = dataset.sample(group, CALIBRATION_FRAMES, 1, rng).to(self.device)
                loss.policy.calibrate(frames, torch.cat(returns).mean(1))
            windows = dataset.sample(group, n_windows, n_steps + 1, rng, add_returns)
            return torch.stack(list(loss(windows.to(self.device)).values())).sum()

        return compute_loss


@dataclass
class TtConfig(OfflineConfig, YamlDefaults, AlgorithmConfig):
    """The options are explained in `conf/shared/tt.yaml`."""

    yaml_files: ClassVar[tuple[str, ...]] = ("shared/tt",)
    unused_models: ClassVar[dict[str, str]] = {"model": OWN_NETWORK, "critic_model": NO_CRITIC}

    horizon: int = MISSING
    beam_width: int = MISSING
    n_expand: int = MISSING
    action_cdf: float = MISSING
    context_length: int = MISSING
    embed_dim: int = MISSING
    n_blocks: int = MISSING
    n_heads: int = MISSING

    def get_algorithm(self, experiment: Any) -> Algorithm:
        return Tt(experiment, self)

    @staticmethod
    def associated_class() -> type[Tt]:
        return Tt

    @staticmethod
    def on_policy() -> bool:
        return True

    @staticmethod
    def supports_continuous_actions() -> bool:
        return False

    @staticmethod
    def supports_discrete_actions() -> bool:
        return True

"""`algorithm=madt`: a Decision Transformer that learns from a dataset, and then online."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from omegaconf import MISSING
from tensordict import TensorDictBase
from torchrl.envs import EnvBase

from ..datasets import Dataset
from ..errors import SettingError, check_choice, check_range
from ..modules import MADTPolicy
from ..modules.madt_gpt import MADTGPTPolicy
from ..objectives.madt_labels import sample_prompts
from ..objectives.online_tuning import OnlineTuningLoss
from .defaults import OWN_NETWORK
from .madt_offline import GPTObjective, SlidingObjective, list_gpt_optimisers
from .mappo_norm import MappoNorm, MappoNormConfig, get_plain_mlp_shape
from .offline import (
    OFFLINE_OPTIMISER,
    OfflineAlgorithm,
    OfflineConfig,
    OfflineObjective,
    open_dataset,
    resolve_path,
)
from .specs import count_features

_NETWORK_OPTIONS = "return_to_go", "embed_dim", "n_blocks", "n_heads", "context_length"
_GPT_MECHANISMS = "prompt_length", "predicted_return_bias", "subgoals", "relabel_steps"
_RETURN_MECHANISMS = "predicted_return_bias", "relabel_steps", "target_entropy"
_PPO_OPTIONS = (
    *("clip_epsilon", "entropy_coef", "final_entropy_coef", "critic_coef", "lmbda", "advantage"),
    *("min_advantage_std", "imitation_coef", "critic_only_frames"),
    *("credit_assignment", "termination_cost"),
)
# Momentum would delay the response to the entropy.
_TEMPERATURE_SETTINGS = {"lr": 0.02, "betas": (0.0, 0.99)}


def _check_mechanisms(config: "MadtConfig") -> None:
    check_choice("algorithm.variant", config.variant, ("authors", "sliding"))
    for name in dict.fromkeys((*_GPT_MECHANISMS, *_RETURN_MECHANISMS)):
        if (value := getattr(config, name)) is None or value is False:
            continue
        minimum = {"predicted_return_bias": 0, "target_entropy": -1000}.get(name, 1)
        check_range(f"algorithm.{name}", value, minimum)
        if config.dataset is None or not config.offline_steps:
            raise SettingError(
                f"algorithm.{name} requires algorithm.dataset, and algorithm.offline_steps > 0."
            )
        if name in _GPT_MECHANISMS and config.variant != "authors":
            raise SettingError(f"algorithm.{name} requires algorithm.variant=authors.")
        if name in _RETURN_MECHANISMS and not config.return_to_go:
            raise SettingError(f"algorithm.{name} requires algorithm.return_to_go=true.")


class Madt(OfflineAlgorithm, MappoNorm):
    """It defines its own actor, so `model` is unused. Online, it trains with `mappo_norm`'s PPO."""

    has_rnn: bool

    def __init__(self, experiment: Any, config: "MadtConfig") -> None:
        super().__init__(experiment, config)
        self.check_offline_config()
        check_range("algorithm.actor_lr_factor", config.actor_lr_factor, 0)
        _check_mechanisms(config)
        if self.has_rnn or not get_plain_mlp_shape(self.critic_model_config):
            raise SettingError("madt requires the default model, and a plain MLP as critic_model.")
        self.has_rnn = True

    def create_policy(self, group: str) -> MADTPolicy:
        config, observation_size = self.config, count_features(self.observation_spec[group])
        network = {name: getattr(config, name) for name in _NETWORK_OPTIONS}
        options = self.get_critic_options(group) | {"target_return": config.target_return}
        if config.variant == "sliding":
            critic = get_plain_mlp_shape(self.critic_model_config)
            return MADTPolicy(observation_size, network=network, critic=critic, **options)
        network |= {"subgoals": config.subgoals, "prompt_length": config.prompt_length or 0}
        policy = MADTGPTPolicy(
            observation_size,
            network=network,
            predicted_return_bias=config.predicted_return_bias,
            has_implicit_q=bool(config.relabel_steps),
            **options,
        )
        if config.prompt_length and config.prompt_dataset is not None:
            path, seed = str(config.prompt_dataset), self.experiment.seed
            dataset = open_dataset(self.experiment, path)
            policy.prompt_override = sample_prompts(policy, dataset, path, seed)[0]
        return policy

    def process_env_fun(self, env_fun: Callable[[], EnvBase]) -> Callable[[], EnvBase]:
        def create_env() -> EnvBase:
            env = self.append_primers(env_fun())
            return_keys = [(group, "episode_reward") for group in self.group_map]
            if self.config.return_to_go and return_keys[0] not in env.observation_spec.keys(True):
                env.append_transform(self.experiment.task.get_reward_sum_transform(env))
                if not all(key in env.observation_spec.keys(True) for key in return_keys):
                    raise SettingError(
                        "This task has no reward for each agent: set algorithm.return_to_go=false."
                    )
            return env

        return create_env

    def get_parameter_groups(self, policy: Any) -> list[Iterable[torch.nn.Parameter]]:
        named, prefixes = list(policy.named_parameters()), tuple(policy.get_critic_prefixes())
        actor = [x for name, x in named if not name.startswith(prefixes)]
        return [actor, [x for name, x in named if name.startswith(prefixes)]]

    def get_lr_factors(self, group: str, frames: int) -> list[float]:
        if not self.get_policy_for_loss(group).offline_steps:
            return [1, 1]
        return [self.config.actor_lr_factor * (frames >= self.config.critic_only_frames), 1]

    def _get_parameters(self, group: str, loss: Any) -> dict[str, Iterable]:
        online = super()._get_parameters(group, loss)
        if isinstance(loss.policy, MADTGPTPolicy):
            return online | list_gpt_optimisers(loss.policy)
        return online | {OFFLINE_OPTIMISER: self.get_parameter_groups(loss.policy)[0]}

    def count_offline_steps(self) -> int:
        return self.config.offline_steps + (self.config.relabel_steps or 0)

    def get_offline_lr_factor(self, step: int) -> float:
        return 1 if self.config.variant == "authors" else super().get_offline_lr_factor(step)

    def create_offline_objective(self, group: str, dataset: Dataset) -> OfflineObjective:
        policy, config = self.get_policy_for_loss(group), self.config
        if not isinstance(policy, MADTGPTPolicy):
            return SlidingObjective(policy, dataset, config.offline_batch_size)
        gamma = self.experiment_config.gamma
        return GPTObjective(policy, dataset, config, gamma, self.experiment.seed)


class _OnlineTunedMadt(Madt):
    """Replaces PPO with `OnlineTuningLoss`, in the same training loop."""

    def __init__(self, experiment: Any, config: "MadtConfig") -> None:
        super().__init__(experiment, config)
        if hasattr(experiment.algorithm_config, "bonus"):
            raise SettingError("algorithm.target_entropy replaces PPO, and supports no bonus.")

    def _get_loss(self, group: str, policy_for_loss: Any, continuous: bool) -> tuple[Any, bool]:
        settings, max_steps = self.experiment_config, self.experiment.max_steps
        n_actions = policy_for_loss.actions.size
        if not continuous:
            maximum = round(math.log(n_actions), 3)
            check_range("algorithm.target_entropy", self.config.target_entropy, 0, maximum)
        frames, n_envs = settings.collected_frames_per_batch(True), settings.n_envs_per_worker(True)
        replay_steps = 2 * max_steps + math.ceil(frames / n_envs)  # at least one complete episode
        loss = OnlineTuningLoss(policy_for_loss, self.config.target_entropy, replay_steps)
        return loss.to(self.device), False

    def _get_parameters(self, group: str, loss: Any) -> dict[str, Iterable]:
        temperature = {"params": [loss.log_temperature], **_TEMPERATURE_SETTINGS}
        return super()._get_parameters(group, loss) | {"loss_temperature": [temperature]}

    def get_lr_factors(self, group: str, frames: int) -> list[float]:
        return [self.config.actor_lr_factor, 0]

    def process_batch(self, group: str, batch: TensorDictBase) -> TensorDictBase:
        loss = self.get_loss_and_updater(group)[0]
        self._apply_schedules(group, loss, batch.numel())
        loss.replay.add_rollout(batch)
        return loss.replay.sample(*batch.shape)

    def process_loss_vals(self, group: str, loss_vals: TensorDictBase) -> TensorDictBase:
        return loss_vals.set("loss", loss_vals["loss_action"])


@dataclass
class MadtConfig(OfflineConfig, MappoNormConfig):
    """The options are explained in `conf/shared/madt.yaml`."""

    yaml_files: ClassVar[tuple[str, ...]] = (*MappoNormConfig.yaml_files, "shared/madt")
    unused_models: ClassVar[dict[str, str]] = {"model": OWN_NETWORK}

    variant: str = MISSING
    critic_only_frames: int = MISSING
    actor_lr_factor: float = MISSING
    return_to_go: bool = MISSING
    target_return: float | None = MISSING
    context_length: int = MISSING
    embed_dim: int = MISSING
    n_blocks: int = MISSING
    n_heads: int = MISSING
    subgoals: bool = MISSING
    prompt_length: int | None = None
    prompt_dataset: str | None = None
    predicted_return_bias: float | None = None
    relabel_steps: int | None = None
    target_entropy: float | None = None

    def resolve_other_datasets(self) -> list[Path]:
        if self.prompt_dataset is None:
            return []
        self.prompt_dataset = str(path := resolve_path(self.prompt_dataset))
        return [path]

    def list_unused_options(self) -> Iterator[tuple[str, str]]:
        """Each option that the others leave without effect, and the reason."""
        if self.dataset is None:
            for name in ("offline_steps", "offline_batch_size", "offline_lr"):
                yield name, "it has no dataset"
        if not self.return_to_go:
            yield "target_return", "return_to_go is false"
        elif self.predicted_return_bias is not None:
            yield "target_return", "predicted_return_bias is set"
        if not self.prompt_length:
            yield "prompt_dataset", "prompt_length is null"
        if self.target_entropy is not None:
            for name in _PPO_OPTIONS:
                yield name, "target_entropy replaces PPO"

    def get_algorithm(self, experiment: Any) -> Any:
        if self.target_entropy is None:
            return super().get_algorithm(experiment)
        return _OnlineTunedMadt(experiment, self)

    @staticmethod
    def associated_class() -> type[Madt]:
        return Madt

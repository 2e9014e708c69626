"""The BenchMARL side of `TeamPPOLoss`, which our on-policy algorithms share."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from benchmarl.algorithms import Algorithm, AlgorithmConfig
from omegaconf import MISSING
from tensordict import TensorDictBase
from torchrl.data import Composite, LazyTensorStorage, ReplayBuffer, TensorDictReplayBuffer
from torchrl.envs import Compose

from ..errors import SettingError, check_choice, check_range
from ..modules import ActorCritic, InputScaler
from ..modules.common.minibatches import select_rows, select_training_entries
from ..objectives import TeamPPOLoss
from ..utils import distributed
from .credit_assignment import CreditAssigner
from .defaults import YamlDefaults
from .self_imitation import SelfImitation


@dataclass
class TeamPPOConfig(YamlDefaults, AlgorithmConfig):
    """The options are explained in `conf/shared/ppo.yaml`."""

    yaml_files: ClassVar[tuple[str, ...]] = ("shared/ppo",)

    clip_epsilon: float = MISSING
    entropy_coef: float = MISSING
    final_entropy_coef: float | None = MISSING
    critic_coef: float = MISSING
    lmbda: float = MISSING
    advantage: str = MISSING
    min_advantage_std: float = MISSING
    normalise_values: bool = MISSING
    normalise_observations: bool = MISSING
    lr_decay_share: float = MISSING
    imitation_coef: float | None = None
    credit_assignment: bool | None = None
    termination_cost: float | None = None

    def get_algorithm(self, experiment: Any) -> Algorithm:
        return self.associated_class()(experiment, self)

    @staticmethod
    def on_policy() -> bool:
        return True

    @staticmethod
    def supports_continuous_actions() -> bool:
        return True

    @staticmethod
    def supports_discrete_actions() -> bool:
        return True


def sum_losses(outputs: Mapping[str, torch.Tensor]) -> torch.Tensor:
    first, *others = (x for name, x in outputs.items() if name.startswith("loss_"))
    return sum(others, first)


class _RolloutStorage(LazyTensorStorage):
    def get(self, index: Any) -> Any:
        if not isinstance(index, torch.Tensor) or index.ndim != 1:
            return super().get(index)
        return select_rows(self._storage, index)


class TeamPPO(Algorithm):
    """PPO with one policy for each group. Subclasses implement `create_policy`.

    Attributes:
        config: the `TeamPPOConfig` of the run.
        default_imitation_coef: replaces `config.imitation_coef` if that is `None`.
    """

    loss_class: ClassVar[type[TeamPPOLoss]] = TeamPPOLoss

    def __init__(self, experiment: Any, config: Any) -> None:
        super().__init__(experiment)
        check_choice("algorithm.advantage", config.advantage, ("per_agent", "joint"))
        check_range("algorithm.lr_decay_share", config.lr_decay_share, 0, 1)
        check_range("algorithm.final_entropy_coef", config.final_entropy_coef or 0, 0)
        if self.experiment_config.collect_with_grad:
            raise SettingError("This algorithm needs experiment.collect_with_grad=false.")
        check_range("algorithm.imitation_coef", config.imitation_coef or 0, 0)
        if config.termination_cost is not None and not config.credit_assignment:
            raise SettingError(
                "algorithm.termination_cost requires algorithm.credit_assignment=true. Set that, "
                "or algorithm.termination_cost=null."
            )
        self.config, self.default_imitation_coef = config, 0.0

    def get_policy_options(
        self, group: str, state: Composite | None = None, scale_observations: bool = True
    ) -> dict[str, Any]:
        """The arguments that every `ActorCritic` takes."""
        observation_spec = self.observation_spec[group]
        shapes = {
            (group, key): leaf.shape[1:]
            for key, leaf in observation_spec.items(True, True)
            if scale_observations
        }
        if state is not None:
            shapes |= {key: leaf.shape for key, leaf in state.items(True, True)}
        return {
            "group": group,
            "observation_keys": list(observation_spec.keys(True, True)),
            "action_spec": self.action_spec[group, "action"],
            "normalise_values": self.config.normalise_values,
            "scaler": InputScaler(shapes) if self.config.normalise_observations else None,
        }

    @abstractmethod
    def create_policy(self, group: str) -> ActorCritic:
        """The actor and the critic of `group`. Pass it the result of `get_policy_options`."""

    # `EnsembleAlgorithm` calls these two without BenchMARL's caches, and must get the same objects.

    def _get_policy_for_loss(self, group: str, model_config: Any, continuous: bool) -> ActorCritic:
        if group not in self._policies_for_loss:
            self._policies_for_loss[group] = self.create_policy(group).to(self.device)
        return self._policies_for_loss[group]

    def _get_loss(
        self, group: str, policy_for_loss: ActorCritic, continuous: bool
    ) -> tuple[TeamPPOLoss, bool]:
        if group not in self._losses_and_updaters:
            loss, coef = self.create_loss(group, policy_for_loss), self.config.imitation_coef
            if coef := self.default_imitation_coef if coef is None else coef:
                imitation = SelfImitation(policy_for_loss, coef, self.has_rnn)
                loss.auxiliary_losses["imitation"] = imitation.to(self.device)
            if self.config.credit_assignment:
                assigner = CreditAssigner(self, policy_for_loss)
                loss.auxiliary_losses["credit"] = assigner.to(self.device)
            self._losses_and_updaters[group] = loss, None
        return self._losses_and_updaters[group][0], False

    def create_loss(self, group: str, policy: ActorCritic) -> TeamPPOLoss:
        """The loss of `group`, with its value estimator."""
        config = self.config
        loss = self.loss_class(
            policy,
            clip_epsilon=config.clip_epsilon,
            entropy_coeff=config.entropy_coef,
            critic_coeff=config.critic_coef,
        )
        loss.make_value_estimator(
            gamma=self.experiment_config.gamma,
            lmbda=config.lmbda,
            joint=config.advantage == "joint",
            min_std=config.min_advantage_std,
            termination_cost=config.termination_cost,
        )
        return loss

    def get_parameter_groups(self, policy: ActorCritic) -> list[Iterable[torch.nn.Parameter]]:
        """The policy's parameters, in one list for each learning rate."""
        return [policy.parameters()]

    def get_lr_factors(self, group: str, frames: int) -> list[float]:
        """For each of `get_parameter_groups`, the factor on `experiment.lr` at `frames`."""
        return [1]

    def _get_parameters(self, group: str, loss: TeamPPOLoss) -> dict[str, Iterable]:
        parameter_groups = self.get_parameter_groups(loss.policy)
        parameters: dict[str, Iterable] = {"loss": [{"params": list(x)} for x in parameter_groups]}
        if self.config.credit_assignment:
            assigner: Any = loss.auxiliary_losses["credit"]
            parameters |= assigner.get_parameters()
        return parameters

    def _get_policy_for_collection(
        self, policy_for_loss: ActorCritic, group: str, continuous: bool
    ) -> ActorCritic:
        return policy_for_loss

    def get_replay_buffer(self, group: str, transforms: Any = None) -> ReplayBuffer:
        base_buffer = super().get_replay_buffer(group)
        rank_count = getattr(self.experiment, "ranks", 1)  # BenchMARL's `Experiment` has none
        row_count, minibatch_rows = base_buffer.storage.max_size, base_buffer.batch_size
        if min(row_count, minibatch_rows) % rank_count:
            raise SettingError(
                "experiment.on_policy_minibatch_size="
                f"{self.experiment_config.on_policy_minibatch_size} gives minibatches of "
                f"{minibatch_rows} {'sequences' if self.has_rnn else 'frames'}, which is not a "
                f"multiple of ranks={rank_count}."
            )
        return TensorDictReplayBuffer(
            storage=_RolloutStorage(row_count // rank_count, device=self.device),
            sampler=base_buffer.sampler,
            batch_size=minibatch_rows // rank_count,
            transform=Compose(*transforms) if transforms else None,
        )

    def raise_advantage_floor(self, group: str, floor: float) -> None:
        """From now on, divide advantages by no less than `floor` or the configured minimum."""
        estimator = self.get_loss_and_updater(group)[0].value_estimator
        estimator.min_std = max(floor, self.config.min_advantage_std)

    def process_batch(self, group: str, batch: TensorDictBase) -> TensorDictBase:
        loss = self.get_loss_and_updater(group)[0]
        self._track_parameters(group, loss)
        self._apply_schedules(group, loss, batch.numel() * distributed.get_rank_count())
        if self.config.credit_assignment:
            batch = loss.auxiliary_losses["credit"].process_rollout(batch, self.experiment)
        if "imitation" in loss.auxiliary_losses:
            loss.auxiliary_losses["imitation"].add_rollout(batch)
        batch = loss.value_estimator(batch.copy())
        return select_training_entries(batch, group, loss.policy.in_keys)

    def process_loss_vals(self, group: str, loss_vals: TensorDictBase) -> TensorDictBase:
        return loss_vals.set("loss", sum_losses(loss_vals))

    def _track_parameters(self, group: str, loss: TeamPPOLoss) -> None:
        """Let the optimiser follow edits that added or replaced parameters after its creation."""
        optimizer = self.experiment.optimizers[group]["loss"]
        parameter_groups = self._get_parameters(group, loss)["loss"]
        for settings, parameter_group in zip(optimizer.param_groups, parameter_groups, strict=True):
            settings["params"] = parameter_group["params"]
        current = {x for settings in optimizer.param_groups for x in settings["params"]}
        for removed in optimizer.state.keys() - current:
            del optimizer.state[removed]

    def _apply_schedules(self, group: str, loss: TeamPPOLoss, new_frames: int) -> None:
        config, max_frames = self.config, self.experiment_config.get_max_n_frames(on_policy=True)
        frames = self.experiment.total_frames - new_frames
        progress, factors = min(1, frames / max_frames), self.get_lr_factors(group, frames)
        decay = min(1, (1 - progress) / config.lr_decay_share) if config.lr_decay_share else 1
        parameter_groups = self.experiment.optimizers[group]["loss"].param_groups
        # Without a schedule of ours, a callback may set the rate.
        if config.lr_decay_share or len(parameter_groups) > 1:
            for settings, factor in zip(parameter_groups, factors, strict=True):
                settings["lr"] = self.experiment_config.lr * decay * factor
        if config.final_entropy_coef is not None:
            change = config.final_entropy_coef - config.entropy_coef
            loss.entropy_coeff = config.entropy_coef + progress * change

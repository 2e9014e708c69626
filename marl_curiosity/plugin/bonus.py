"""Adds a bonus to any BenchMARL algorithm: `algorithm=<algorithm>_<bonus>`."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from benchmarl.algorithms import Algorithm, AlgorithmConfig
from tensordict import TensorDict, TensorDictBase
from torch import nn

from ..errors import SettingError, check_choice, check_range
from ..modules import CuriosityReward
from ..modules.common.minibatches import select_rows
from ..modules.curiosity.reward_events import EXTRINSIC_REWARD, read_extrinsic_reward
from ..utils import distributed
from .bonus_config import BonusConfig, LearnedBonusConfig, bonus_config_registry
from .defaults import read_default_values
from .ppo import TeamPPO
from .side_models import apply_gradient, get_transition_options

_OPTIMISER = "bonus"


class _LossWithBonus(nn.Module):
    """The base algorithm's loss. It also holds the bonus, so that checkpoints do."""

    def __init__(self, base: nn.Module, reward: CuriosityReward, on_policy: bool) -> None:
        super().__init__()
        self.base, self.reward, self.on_policy = base, reward, on_policy
        self.metrics: TensorDictBase = TensorDict()

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        if not self.on_policy and self.reward.current_weight:
            # In place: the buffer reads the priorities that the loss writes into this sample.
            batch.update(self.reward.compute_rewards(self.reward.rescore(batch)))
        return self.base(batch).update(self.metrics)


class _GroupBonus:
    """One group's bonus module, and the training of its parameters on each collected batch."""

    def __init__(self, algorithm: "WithBonus", group: str, settings: BonusConfig) -> None:
        self.settings: Any = settings
        # A separate random stream leaves that of the base algorithm unchanged.
        self.seed = [algorithm.experiment.seed, list(algorithm.group_map).index(group), 2]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(
                int(np.random.default_rng(self.seed).integers(2**63))
            )
            module = settings.create_module(**get_transition_options(algorithm, group))
        self.reward = CuriosityReward(
            module,
            settings.weight,
            shared=settings.shared,
            normalise=settings.normalise,
            decay_frames=settings.decay_frames,
            decay_rewards=settings.decay_rewards,
            offset=settings.offset or 0,
        ).to(algorithm.device)
        self.loss: Any = None
        if isinstance(settings, LearnedBonusConfig):
            check_range("algorithm.bonus.n_updates", settings.n_updates, 1)
            check_range("algorithm.bonus.minibatch_size", settings.minibatch_size, 1)
            check_range("algorithm.bonus.lr", settings.lr, 0)
            self.loss = settings.create_loss(module)

    def get_parameters(self) -> dict[str, Iterable]:
        if self.loss is None:
            return {}
        parameters = [x for x in self.reward.curiosity.parameters() if x.requires_grad]
        return {_OPTIMISER: [{"params": parameters, "lr": self.settings.lr}]}

    def train_networks(
        self, rollout: TensorDictBase, take_step: Callable[[], None]
    ) -> dict[str, torch.Tensor]:
        """Returns the mean of each output of the loss."""
        if self.loss is None:
            return {}
        module = self.reward.curiosity
        frames = rollout.select(*module.in_keys, module.get_group_key("mask"), strict=False)
        frames = frames.reshape(-1)
        rng = np.random.default_rng([*self.seed, int(self.reward.frames)])
        size = -(-self.settings.minibatch_size // distributed.get_rank_count())
        size, results = min(size, len(frames)), []
        for _ in range(self.settings.n_updates):
            index = torch.from_numpy(rng.choice(len(frames), size, replace=False))
            outputs = self.loss(select_rows(frames, index))
            terms = [x for name, x in outputs.items() if name.startswith("loss_")]
            torch.stack(terms).sum().backward()
            take_step()
            results.append(outputs.detach().to_dict())
        return {name: torch.stack([x[name] for x in results]).mean(0) for name in results[0]}


class WithBonus(Algorithm):
    """Delegates to the base algorithm's public methods, so that nothing is built twice.

    On-policy, the bonus is added to each collected batch. Off-policy, it is added when a batch is
    sampled, so the replay buffer keeps extrinsic rewards and no bonus goes stale.
    """

    def __init__(self, experiment: Any, base: AlgorithmConfig, settings: BonusConfig) -> None:
        super().__init__(experiment)
        check_range("algorithm.bonus.advantage_floor", settings.advantage_floor, 0)
        check_range("algorithm.bonus.imitation_coef", settings.imitation_coef or 0, 0)
        check_range("algorithm.bonus.shared_noise", settings.shared_noise or 0, 0, 1)
        self.base = base.get_algorithm(experiment)
        self.has_rnn = self.base.has_rnn
        if isinstance(self.base, TeamPPO) and settings.weight:
            self.base.default_imitation_coef = settings.imitation_coef or 0
        self.settings = settings
        self.bonus = functools.cache(lambda group: _GroupBonus(self, group, settings))
        # Called with each collected batch that has its raw bonus.
        self.bonus_observers: list[Callable[[CuriosityReward, TensorDictBase], None]] = []

    def compute_shared_noise_fraction(self) -> float:
        """The argument of `share_sampling_noise` for the next batch. It decays with the bonus."""
        if not (self.settings.shared_noise and self.settings.weight):
            return 0
        weight = min(self.bonus(group).reward.current_weight for group in self.group_map)
        return self.settings.shared_noise * weight / self.settings.weight

    def get_loss_and_updater(self, group: str) -> tuple[_LossWithBonus, Any]:
        if group not in self._losses_and_updaters:
            loss, updater = self.base.get_loss_and_updater(group)
            wrapped = _LossWithBonus(loss, self.bonus(group).reward, self.on_policy)
            self._losses_and_updaters[group] = wrapped, updater
        return self._losses_and_updaters[group]

    def get_parameters(self, group: str) -> dict[str, Iterable]:
        return {**self.base.get_parameters(group), **self.bonus(group).get_parameters()}

    def process_batch(self, group: str, batch: TensorDictBase) -> TensorDictBase:
        bonus, batch = self.bonus(group), batch.copy()  # other groups share the original
        reward, key = bonus.reward, bonus.reward.curiosity.out_keys[0]
        if reward.weight and not reward.current_weight:
            # The bonus weight has decayed to 0, so it is no longer computed.
            metrics = {"weight": torch.zeros((), device=self.device)}
            if not self.on_policy:  # the buffer has a column for it
                batch[key] = torch.zeros(*batch.get(group).shape, 1, device=self.device)
        else:
            std, mean = distributed.compute_std_and_mean(reward.update(batch)[key])
            metrics = {"mean": mean, "std": std, "weight": mean.new_tensor(reward.current_weight)}
            for observer in self.bonus_observers:
                observer(reward, batch)
            take_step = functools.partial(apply_gradient, self.experiment, group, _OPTIMISER)
            metrics |= bonus.train_networks(batch, take_step)
            if isinstance(self.base, TeamPPO):
                batch["next", group, EXTRINSIC_REWARD] = read_extrinsic_reward(batch, group)
                size = reward.current_weight * (1 if bonus.settings.normalise else std.item())
                self.base.raise_advantage_floor(group, bonus.settings.advantage_floor * size)
            if self.on_policy:
                batch = reward(batch).exclude(key)
        loss = self.get_loss_and_updater(group)[0]
        loss.metrics = TensorDict({f"bonus_{name}": x for name, x in metrics.items()})
        return self.base.process_batch(group, batch)

    def process_loss_vals(self, group: str, loss_vals: TensorDictBase) -> TensorDictBase:
        return self.base.process_loss_vals(group, loss_vals)

    def pretrain(self) -> Iterable[None]:
        return getattr(self.base, "pretrain", tuple)()

    def process_env_fun(self, env_fun: Any) -> Any:
        return self.base.process_env_fun(env_fun)

    def get_replay_buffer(self, group: str, transforms: Any = None) -> Any:
        return self.base.get_replay_buffer(group, transforms)

    def get_policy_for_loss(self, group: str) -> Any:
        return self.base.get_policy_for_loss(group)

    def get_policy_for_collection(self) -> Any:
        return self.base.get_policy_for_collection()

    # BenchMARL's `EnsembleAlgorithm` would call these, and build a second, untrained critic.

    def _raise_ensemble_error(self, *_: Any, **__: Any) -> Any:
        raise SettingError(
            "Pass the EnsembleAlgorithmConfig to with_bonus, not one of its members."
        )

    _get_loss = _get_parameters = _raise_ensemble_error
    _get_policy_for_loss = _get_policy_for_collection = _raise_ensemble_error


def _create_bonus_config(bonus: str, options: dict[str, Any]) -> BonusConfig:
    defaults = bonus_config_registry[bonus].get_from_yaml()
    for name in options:
        check_choice(f"option of {bonus}", name, vars(defaults))
    return dataclasses.replace(defaults, **options)


@functools.cache
def create_config_class(
    base: type[AlgorithmConfig], bonus: str, bonus_class: type[BonusConfig]
) -> type[AlgorithmConfig]:
    """A subclass of `base` with one more field, `bonus`, whose algorithm is the wrapped one."""
    name = f"{base.associated_class().__name__}_{bonus.capitalize()}"
    algorithm = type(name, (WithBonus,), {})  # BenchMARL logs the class's name in lower case

    def extract_base_config(self: Any) -> AlgorithmConfig:
        config = object.__new__(base)
        vars(config).update({key: x for key, x in vars(self).items() if key != "bonus"})
        return config

    def get_from_yaml(path: str | None = None) -> AlgorithmConfig:
        config = base(**read_default_values(base)) if path is None else base.get_from_yaml(path)
        return with_bonus(config, bonus)

    methods = {
        "associated_class": staticmethod(lambda: algorithm),
        "get_algorithm": lambda self, experiment: algorithm(
            experiment, extract_base_config(self), self.bonus
        ),
        "get_from_yaml": staticmethod(get_from_yaml),
        "__reduce__": lambda self: (with_bonus, (extract_base_config(self), bonus), vars(self)),
    }
    field = "bonus", bonus_class, dataclasses.field(default_factory=bonus_class)
    config = dataclasses.make_dataclass(f"{name}Config", [field], bases=(base,), namespace=methods)
    # Hydra's launchers pickle the class by name, and importing this module makes it again.
    config.__module__ = __name__
    globals().setdefault(config.__name__, config)
    return config


def with_bonus(config: AlgorithmConfig, bonus: str, **options: Any) -> AlgorithmConfig:
    """The algorithm of `config` with a registered bonus, such as `"icm"`.

    `options` are those under `algorithm.bonus`.

    Examples:
        >>> from benchmarl.algorithms import QmixConfig
        >>> with_bonus(QmixConfig.get_from_yaml(), "rnd", weight=0.01).bonus.weight
        0.01
    """
    check_choice("bonus", bonus, bonus_config_registry)
    if hasattr(config, "bonus"):
        raise SettingError("This algorithm already has a bonus.")
    base: Any = type(config)
    wrapped = object.__new__(create_config_class(base, bonus, bonus_config_registry[bonus]))
    vars(wrapped).update(vars(config), bonus=_create_bonus_config(bonus, options))
    return wrapped

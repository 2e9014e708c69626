"""`algorithm=happo`."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from tensordict import TensorDictBase

from ..errors import SettingError
from ..modules import HAPPOPolicy
from ..objectives import HAPPOLoss
from .mappo_norm import MappoNorm, MappoNormConfig, get_plain_mlp_shape
from .specs import count_features


class Happo(MappoNorm):
    """Each agent has its own actor, whatever `experiment.share_policy_params` is."""

    loss_class = HAPPOLoss

    def create_policy(self, group: str) -> HAPPOPolicy:
        actor, critic = map(get_plain_mlp_shape, (self.model_config, self.critic_model_config))
        if actor is None or critic is None:
            raise SettingError(
                f"happo requires {'critic_model' if actor else 'model'} to be an MLP with hidden "
                "layers, no norm layer, and Tanh, ReLU or GELU."
            )
        options = self.get_critic_options(group)
        return HAPPOPolicy(
            count_features(self.add_image_encoder(group, options)),
            n_agents=len(self.group_map[group]),
            actor=actor,
            critic=critic,
            **options,
        )

    def process_batch(self, group: str, batch: TensorDictBase) -> TensorDictBase:
        """Updates all agents but the last, whose frames it returns to the experiment's loop."""
        loss: Any = self.get_loss_and_updater(group)[0]
        stages = loss.iterate_agents(super().process_batch(group, batch))
        for _ in self.group_map[group][1:]:
            self._run_epochs(group, next(stages))
        return next(stages)

    def _run_epochs(self, group: str, frames: TensorDictBase) -> None:
        config = self.experiment_config
        self.experiment.replay_buffers[group].extend(frames.reshape(-1))
        n_minibatches = math.ceil(config.train_batch_size(True) / config.train_minibatch_size(True))
        for _ in range(config.n_optimizer_steps(True) * n_minibatches):
            self.experiment._optimizer_loop(group)


@dataclass
class HappoConfig(MappoNormConfig):
    """The options are `mappo_norm`'s, with the defaults in `conf/shared/happo.yaml`."""

    yaml_files: ClassVar[tuple[str, ...]] = (*MappoNormConfig.yaml_files, "shared/happo")

    @staticmethod
    def associated_class() -> type[Happo]:
        return Happo

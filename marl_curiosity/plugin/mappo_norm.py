"""`algorithm=mappo_norm`: MAPPO with a value for each agent, and our MAT's normalisation."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from benchmarl.models import MlpConfig, ModelConfig
from omegaconf import MISSING
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.data import Composite, Unbounded

from ..errors import check_choice
from ..modules import MAPPOPolicy, MLPPolicy, RecurrentPolicy
from ..modules.common.actor_critic import describe_actions
from ..modules.common.layers import OUTPUT_GAIN, Linear
from ..modules.mappo.policy import ENCODED_OBSERVATION
from .chunk_replay import StartMemoryRecorder, enable_chunk_replay
from .image_inputs import create_image_encoder, reads_vectors
from .models import MemoryModelConfig
from .ppo import TeamPPO, TeamPPOConfig
from .specs import count_features

_ACTIVATIONS = {nn.Tanh: "tanh", nn.ReLU: "relu", nn.GELU: "gelu"}
# The input size of our output layer on a BenchMARL model. That layer starts near zero, unlike a
# model's own: a critic that starts with random values can keep a sparse task at return 0.
_MODEL_FEATURES = 64


class _ModelPolicy(MAPPOPolicy):
    """A `MAPPOPolicy` around two BenchMARL models, which write `(group, "features")`."""

    def __init__(
        self, actor: nn.Module, critic: nn.Module, recurrent: bool, needs_head: bool, **options: Any
    ) -> None:
        super().__init__(**options)
        self.actor, self.critic, self.is_recurrent = actor, critic, recurrent
        self.actor_head = (
            Linear(_MODEL_FEATURES, self.actions.size, OUTPUT_GAIN) if needs_head else None
        )
        self.critic_head = Linear(_MODEL_FEATURES, 1, OUTPUT_GAIN)
        if recurrent:
            self.in_keys = [*self.in_keys, "is_init"]

    def _compute_features(
        self, model: nn.Module, observation: Tensor, tensordict: TensorDictBase
    ) -> Tensor:
        features = self._call_model(model, observation, tensordict).pop((self.group, "features"))
        return features.reshape(-1, *features.shape[-2:])

    def run_actor(self, observation: Tensor, tensordict: TensorDictBase) -> Tensor:
        features = self._compute_features(self.actor, observation, tensordict)
        return features if self.actor_head is None else self.actor_head(features)

    def run_critic(self, observation: Tensor, tensordict: TensorDictBase) -> Tensor:
        inputs = tensordict.copy()
        if self.context_keys:
            context = self._read_context(observation, tensordict)
            team_shape = tensordict.get(self.group).shape
            inputs[self.group, "context"] = context.unsqueeze(-2).expand(*team_shape, -1)
        features = self._compute_features(self.critic, observation, inputs)
        return self.critic_head(features)


def get_plain_mlp_shape(model: ModelConfig) -> tuple[list[int], Any] | None:
    """The hidden sizes and activation of a model that our kernels can run."""
    if (
        type(model) is MlpConfig
        and model.num_cells
        and model.layer_class is nn.Linear
        and model.activation_class in _ACTIVATIONS
        and not (model.activation_kwargs or model.norm_class)
    ):
        return list(model.num_cells), _ACTIVATIONS[model.activation_class]
    return None


class MappoNorm(TeamPPO):
    """PPO with a decentralised actor from `model`, and a critic from `critic_model`."""

    def __init__(self, experiment: Any, config: Any) -> None:
        super().__init__(experiment, config)
        self._recorders = {group: StartMemoryRecorder(group) for group in self.group_map}

    def process_batch(self, group: str, batch: TensorDictBase) -> TensorDictBase:
        next_step = getattr(self.experiment.collector, "_carrier", None)  # TorchRL's collectors
        if self.has_rnn and next_step is not None:
            batch = self._recorders[group].add_start_memory(batch, next_step)
        return super().process_batch(group, batch)

    def get_critic_options(self, group: str, scale_observations: bool = True) -> dict[str, Any]:
        """The arguments that every `MLPPolicy` takes, other than its networks' shapes."""
        check_choice("algorithm.critic", self.config.critic, ("central", "local"))
        context, state = Composite(), None
        if self.config.critic == "central":
            state = self.state_spec
            context = Composite({group: self.observation_spec[group]}) if state is None else state
        return self.get_policy_options(group, state, scale_observations) | {
            "context_keys": list(context.keys(True, True)),
            "context_size": count_features(context),
        }

    def add_image_encoder(self, group: str, options: dict[str, Any]) -> Composite:
        """Put the encoder of any images into `options`. Returns the spec of the networks' input."""
        observation_spec = self.observation_spec[group]
        models = self.model_config, self.critic_model_config
        encoder = create_image_encoder(self, group) if any(map(reads_vectors, models)) else None
        if encoder is None:
            return observation_spec
        shape = torch.Size([*observation_spec.shape, encoder.output_size])
        options["image_encoder"] = encoder
        if options["context_keys"] and self.state_spec is None:
            options["context_size"] = shape.numel()
        return Composite({ENCODED_OBSERVATION: Unbounded(shape)}, shape=observation_spec.shape)

    def create_policy(self, group: str) -> MAPPOPolicy:
        model = self.model_config
        is_memory_model = isinstance(model, MemoryModelConfig)
        options = self.get_critic_options(group, not (is_memory_model and model.follows_entities))
        observation_spec = self.add_image_encoder(group, options)
        actor_input, critic_input = (
            (observation_spec if reads_vectors(x) else self.observation_spec[group]).clone()
            for x in (model, self.critic_model_config)
        )
        actor, critic = get_plain_mlp_shape(model), get_plain_mlp_shape(self.critic_model_config)
        has_fusable_critic = critic and self.experiment_config.share_policy_params
        if actor and has_fusable_critic:
            options |= {"actor": actor, "critic": critic}
            return MLPPolicy(count_features(observation_spec), **options)
        # The last layers of our own models start near zero, so they need none of ours.
        n_outputs = (
            describe_actions(options["action_spec"])[0] if is_memory_model else _MODEL_FEATURES
        )
        actor_model = self._create_model(model, group, actor_input, n_outputs)
        enable_chunk_replay(actor_model)
        if is_memory_model and has_fusable_critic:
            return RecurrentPolicy(
                actor_model, count_features(observation_spec), critic=critic, **options
            )
        if context_size := options.pop("context_size"):
            critic_input["context"] = Unbounded((*observation_spec.shape, context_size))
        critic_model = self._create_model(self.critic_model_config, group, critic_input)
        return _ModelPolicy(actor_model, critic_model, self.has_rnn, not is_memory_model, **options)

    def _create_model(
        self, config: ModelConfig, group: str, inputs: Composite, n_outputs: int = _MODEL_FEATURES
    ) -> nn.Module:
        n_agents = len(self.group_map[group])
        features = Composite(features=Unbounded((n_agents, n_outputs)), shape=(n_agents,))
        return config.get_model(
            input_spec=Composite({group: inputs.clone().to(self.device)}),
            output_spec=Composite({group: features}),
            agent_group=group,
            input_has_agent_dim=True,
            n_agents=n_agents,
            centralised=False,
            share_params=self.experiment_config.share_policy_params,
            device=self.device,
            action_spec=self.action_spec,
        )


@dataclass
class MappoNormConfig(TeamPPOConfig):
    """The options are explained in `conf/shared/ppo.yaml` and `conf/shared/mappo_norm.yaml`."""

    yaml_files: ClassVar[tuple[str, ...]] = ("shared/ppo", "shared/mappo_norm")

    critic: str = MISSING

    @staticmethod
    def associated_class() -> type[MappoNorm]:
        return MappoNorm

    @staticmethod
    def has_centralized_critic() -> bool:
        return True

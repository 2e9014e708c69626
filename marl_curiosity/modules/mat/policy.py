"""The Multi-Agent Transformer as a TensorDict module."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.utils import NestedKey
from torch import Tensor
from torchrl.data import TensorSpec

from ..common.actor_critic import ActorCritic, read_features
from ..common.image_encoder import ImageEncoder
from ..common.input_scaler import InputScaler
from ..common.neighbours import NeighbourEncoder
from ..common.padding import IS_PADDING, call_without_padding
from .network import Evaluation, MultiAgentTransformer

_NEIGHBOURS = "neighbours"


class MATPolicy(ActorCritic):
    """Reads a team's observations; writes its `action`, `log_prob` and `state_value`.

    An `action_mask` in the group is obeyed whenever it is there. Agents that are marked by
    `is_padding` are not passed to the network.

    Args:
        network: the transformer.
        group: the key under which the team's entries are stacked.
        observation_keys: the entries of the group that the agents see, flattened and joined.
        action_spec: if bounded and continuous, actions are squashed into its bounds with tanh.
        shuffle_agents: draw a new order of turns at each step, and keep it as `order`.
        normalise_values: whether the critic predicts returns scaled by their running moments.
        scaler: standardises the inputs by their running moments.
        image_encoder: encodes each agent's observation. `observation_size` is its `output_size`.
        neighbour_encoder: its `output_size` features are appended, and count in `observation_size`.

    Examples:
        >>> from marl_curiosity.envs import RwareEnv
        >>> env = RwareEnv("tiny-4ag-hard", num_envs=8, seed=0)
        >>> policy = MATPolicy(MultiAgentTransformer(observation_size=71, n_actions=5))
        >>> env.rollout(10, policy)["agents", "action"].shape
        torch.Size([8, 10, 4])
    """

    def __init__(
        self,
        network: MultiAgentTransformer,
        *,
        group: str = "agents",
        observation_keys: Sequence[NestedKey] = ("observation",),
        action_spec: TensorSpec | None = None,
        shuffle_agents: bool = False,
        normalise_values: bool = True,
        scaler: InputScaler | None = None,
        image_encoder: ImageEncoder | None = None,
        neighbour_encoder: NeighbourEncoder | None = None,
    ) -> None:
        super().__init__(group, action_spec, normalise_values, scaler, image_encoder)
        self.network, self.shuffle_agents = network, shuffle_agents
        self.neighbour_encoder = neighbour_encoder
        self.in_keys = [self._get_group_key(key) for key in observation_keys]
        extras = ["state_value", "order"] if shuffle_agents else ["state_value"]
        self.out_keys = [*self.out_keys, *map(self._get_group_key, extras)]

    def write_actions(self, tensordict: TensorDictBase) -> None:
        team, observation = tensordict.get(self.group), self._read_observation(tensordict)
        deterministic, order, is_padding = self._is_deterministic(), None, team.get(IS_PADDING)
        if self.shuffle_agents:
            priority = observation.new_zeros(observation.shape[:-1])
            priority = priority if deterministic else priority.uniform_()
            priority = priority if is_padding is None else priority.masked_fill(is_padding, 2)
            team.set("order", order := priority.argsort(dim=-1, stable=True))
        act = functools.partial(self.network.act, deterministic=deterministic)
        action, log_prob, value = call_without_padding(
            act, is_padding, observation, team.get("action_mask"), order
        )
        self._set_action_entries(team, action, log_prob)
        team.set("state_value", self.value_moments.denormalise(value).unsqueeze(-1))

    def _call_network(
        self, function: Callable[..., Tensor], tensordict: TensorDictBase, *inputs: Tensor | None
    ) -> Tensor:
        is_padding = tensordict.get((self.group, IS_PADDING), None)
        return call_without_padding(lambda *x: [function(*x)], is_padding, *inputs)[0]

    def _compute_inputs(
        self, tensordict: TensorDictBase, acting: bool, keys: Sequence[NestedKey] | None = None
    ) -> dict[NestedKey, Tensor]:
        inputs = super()._compute_inputs(tensordict, acting, keys)
        if (encoder := self.neighbour_encoder) is not None:
            raw = read_features(tensordict, self.in_keys, tensordict.ndim + 1)
            inputs[self.group, _NEIGHBOURS] = encoder.encode_team(raw, tensordict.get(self.group))
        return inputs

    def _read_observation(self, tensordict: TensorDictBase) -> Tensor:
        x = self._encode_observation(read_features(tensordict, self.in_keys, tensordict.ndim + 1))
        if self.neighbour_encoder is None:
            return x
        return torch.cat([x, tensordict[self.group, _NEIGHBOURS]], -1)

    def score_raw_actions(
        self, tensordict: TensorDictBase, action: Tensor, ppo_gradient_inputs: Tensor | None
    ) -> Evaluation:
        team = tensordict.get(self.group)
        order = team["order"] if self.shuffle_agents else None
        inputs = self._read_observation(tensordict), action, team.get("action_mask"), order
        return Evaluation(
            *call_without_padding(self.network, team.get(IS_PADDING), *inputs, ppo_gradient_inputs)
        )

    def compute_action_outputs(self, tensordict: TensorDictBase) -> tuple[Any, Tensor]:
        network, action, order = self.network, None, None
        if network.decoder is not None:
            action = self._read_conditioning_action(tensordict)
            order = tensordict[self.group, "order"] if self.shuffle_agents else None
        inputs = self._read_observation(tensordict), action, order
        return network.actions, self._call_network(network.compute_outputs, tensordict, *inputs)

    def compute_encodings(self, tensordict: TensorDictBase) -> tuple[Tensor, Tensor]:
        """The standardised observations, and the encoder's output for them, as in training."""
        inputs = self._scale_inputs(tensordict)
        features = read_features(inputs, self.in_keys, tensordict.ndim + 1)
        observation = self._read_observation(inputs)
        return features, self._call_network(self.network.compute_encodings, tensordict, observation)

    def encode_actions(self, tensordict: TensorDictBase, like: Tensor) -> Tensor:
        """The actions as the decoder reads them: one-hot, or before squashing."""
        action = self._read_raw_action(tensordict, (self.group, "action"))
        return self.network.actions.encode_actions(action, like)

    def compute_normalised_values(self, tensordict: TensorDictBase) -> Tensor:
        return self._call_network(
            self.network.value, tensordict, self._read_observation(tensordict)
        )

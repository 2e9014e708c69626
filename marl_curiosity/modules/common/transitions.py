"""The base class of the modules that read each agent's observation, action and next observation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from tensordict.utils import NestedKey, unravel_key
from torch import Tensor

from .actor_critic import read_features
from .distributions import encode_one_hot
from .running_moments import RunningMoments

_CLIP = 5.0  # standard deviations, as in RND


class Transitions(NamedTuple):
    """`[*batch, agents, features]`, or without a group `[*batch, features]`."""

    observation: Tensor
    action: Tensor
    next_observation: Tensor


class TransitionModule(TensorDictModuleBase):
    """Reads a group's transitions as flat features. All agents share the module.

    Args:
        observation_size: the number of features in one agent's observation.
        n_actions: the number of discrete actions, or of continuous dimensions; or that of each
            component of multi-discrete actions. The attribute is their sum.
        continuous: whether actions are vectors of floats. Discrete ones are indices or one-hot.
        group: the key under which the team's entries are stacked; `None` for a single agent.
        observation_keys: the entries of an observation, which are flattened and concatenated.
        normalise_observations: standardise each feature by the running moments that
            `update_observation_moments` keeps, and clip it to 5.
        observation_shapes: if the observation has images, the shape of each of its entries, for
            an `ImageEncoder`.
    """

    def __init__(
        self,
        observation_size: int,
        n_actions: int | Sequence[int],
        *,
        continuous: bool = False,
        group: str | None = "agents",
        observation_keys: Sequence[NestedKey] = ("observation",),
        normalise_observations: bool = False,
        observation_shapes: Sequence[Sequence[int]] | None = None,
    ) -> None:
        super().__init__()
        self.action_counts = list(n_actions) if isinstance(n_actions, Sequence) else [n_actions]
        self.observation_size, self.n_actions = observation_size, sum(self.action_counts)
        self.observation_shapes = observation_shapes
        self.continuous, self.group = continuous, group
        self.observation_moments = None
        if normalise_observations:
            self.observation_moments = RunningMoments(0.99, 1e-4, (observation_size,))
        self.observation_keys = [self.get_group_key(name) for name in observation_keys]
        next_keys = [unravel_key(("next", key)) for key in self.observation_keys]
        self.in_keys = [*self.observation_keys, self.get_group_key("action"), *next_keys]

    def get_group_key(self, name: NestedKey) -> NestedKey:
        """The full key of the group's entry `name`."""
        return name if self.group is None else unravel_key((self.group, name))

    def read_observation(self, tensordict: TensorDictBase) -> Tensor:
        """`[*batch, agents, observation_size]`. For o_t+1, pass `tensordict["next"]`."""
        x, moments = self._read_raw_observation(tensordict), self.observation_moments
        return x if moments is None else moments.normalise(x).clamp_(-_CLIP, _CLIP)

    def read_transitions(
        self, tensordict: TensorDictBase, action_key: NestedKey | None = None
    ) -> Transitions:
        """o_t, a_t as `read_action` gives it, and o_t+1."""
        observation = self.read_observation(tensordict)
        action = self.read_action(tensordict, observation, action_key)
        return Transitions(observation, action, self.read_observation(tensordict.get("next")))

    def read_action(
        self, tensordict: TensorDictBase, observation: Tensor, action_key: NestedKey | None = None
    ) -> Tensor:
        """a_t with the batch shape and dtype of `observation`. Discrete components are one-hot."""
        action = tensordict[action_key or self.get_group_key("action")]
        index_shape = observation.shape[:-1].numel(), len(self.action_counts)
        if not self.continuous and action.numel() == math.prod(index_shape):
            action = encode_one_hot(action.reshape(index_shape), self.action_counts)
        return action.reshape(*observation.shape[:-1], self.n_actions).to(observation.dtype)

    def update_observation_moments(self, rollout: TensorDictBase) -> None:
        if self.observation_moments is not None:
            self.observation_moments.update(self._read_raw_observation(rollout.get("next")))

    def _read_raw_observation(self, tensordict: TensorDictBase) -> Tensor:
        ndim = tensordict.ndim + (self.group is not None)
        return read_features(tensordict, self.observation_keys, ndim)

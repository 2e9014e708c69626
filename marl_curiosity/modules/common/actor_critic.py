"""What PPO needs of a team's policy, and the TensorDict keys that all such policies share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import InteractionType, TensorDictModuleBase
from tensordict.nn.probabilistic import interaction_type
from tensordict.utils import NestedKey, unravel_key
from torch import Tensor
from torch.distributions import Distribution
from torchrl.data import (
    Bounded,
    Categorical,
    Composite,
    MultiCategorical,
    MultiOneHot,
    OneHot,
    TensorSpec,
)

from ...errors import SettingError
from ...kernels.ops import subtract_log_prob
from .distributions import Evaluation, Squash, decode_one_hot, encode_one_hot
from .image_encoder import ImageEncoder
from .input_scaler import InputScaler
from .running_moments import RunningMoments
from .torchrl_distributions import create_torchrl_distribution


def read_action_space(spec: TensorSpec) -> tuple[int | tuple[int, ...], bool]:
    """The arguments `n_actions` and `continuous` of our networks, for an action spec.

    `n_actions` counts the actions or their dimensions, or the choices of each discrete component.
    """
    if isinstance(spec, Composite):
        raise SettingError('action_spec must be a leaf spec, such as spec["agents", "action"].')
    if isinstance(spec, MultiOneHot):
        return tuple(map(int, spec.nvec)), False
    if isinstance(spec, MultiCategorical):
        counts = spec.nvec.reshape(-1, spec.shape[-1]).unique(dim=0).tolist()
        if len(counts) > 1:
            raise SettingError(f"All agents in action_spec must have one nvec, not {counts}.")
        return tuple(counts[0]), False
    if type(spec) in (Categorical, OneHot):
        return int(spec.space.n), False
    if spec.dtype.is_floating_point and spec.ndim >= 1:
        return spec.shape[-1], True
    raise SettingError(
        "action_spec must be Categorical, MultiCategorical, OneHot, MultiOneHot or a vector of "
        f"floats, not {type(spec).__name__} of {spec.dtype}."
    )


def describe_actions(spec: TensorSpec) -> tuple[int, bool]:
    """The number of logits or action dimensions in a spec, and whether actions are continuous."""
    n_actions, continuous = read_action_space(spec)
    return sum(n_actions) if isinstance(n_actions, tuple) else n_actions, continuous


def read_features(tensordict: TensorDictBase, keys: Sequence[NestedKey], ndim: int) -> Tensor:
    """The entries at `keys`, flattened after `ndim` dimensions and joined."""
    parts = [tensordict[key] for key in keys]
    parts = [x if x.ndim == ndim + 1 else x.reshape(*x.shape[:ndim], -1) for x in parts]
    features = parts[0] if len(parts) == 1 else torch.cat(parts, -1)
    return features if features.is_floating_point() else features.float()


def _set_entries(tensordict: TensorDictBase, entries: dict[NestedKey, Any]) -> TensorDictBase:
    """`None` deletes an entry."""
    for key, x in entries.items():
        if x is None:
            del tensordict[key]
        else:
            tensordict.set(key, x)
    return tensordict


class ActorCritic(TensorDictModuleBase, ABC):
    """A team's stochastic policy together with one value for each agent.

    Calling it writes `action` and `log_prob` under `group`. It samples, unless TorchRL's
    exploration type asks for a deterministic action.

    Args:
        group: the key under which the team's entries are stacked.
        action_spec: if bounded and continuous, actions are squashed into its bounds with tanh,
            and the sample before squashing is kept as `raw_action`. If one-hot, so are the actions.
        normalise_values: whether the critic predicts returns scaled by their running moments.
        scaler: standardises the inputs by their running moments.
        image_encoder: encodes each agent's observation, after `scaler`.
    """

    # Whether the critic reads sequences, `[envs, time]`, in which `is_init` marks new episodes.
    is_recurrent = False

    def __init__(
        self,
        group: str,
        action_spec: TensorSpec | None,
        normalise_values: bool,
        scaler: InputScaler | None,
        image_encoder: ImageEncoder | None = None,
    ) -> None:
        super().__init__()
        self.image_encoder = image_encoder
        # For a one-hot spec: its `n_actions` and its dtype.
        self._one_hot: tuple[Any, torch.dtype] | None = None
        if isinstance(action_spec, OneHot):
            self._one_hot = read_action_space(action_spec)[0], action_spec.dtype
        self.group, self.normalise_values = group, normalise_values
        self.value_moments = RunningMoments(decay=0.99, min_variance=0.01)
        self.scaler, self.squash = scaler, None
        self.out_keys = [(group, "action"), (group, "log_prob")]
        continuous = action_spec is not None and describe_actions(action_spec)[1]
        if continuous and isinstance(action_spec, Bounded):
            first_env = (0,) * max(0, action_spec.ndim - 2)
            low, high = action_spec.space.low[first_env], action_spec.space.high[first_env]
            if (high - low).isfinite().all():
                self.squash = Squash(low, high)
                self.out_keys = [*self.out_keys, (group, "raw_action")]
            elif low.isfinite().all() and high.isfinite().all():
                raise SettingError(
                    f"The action range (high - low) overflows {low.dtype}: "
                    f"low={low.min():g}, high={high.max():g}."
                )
            elif low.isfinite().any() or high.isfinite().any():
                raise SettingError(
                    "action_spec must have finite bounds in all dimensions or in none."
                )

    @abstractmethod
    def write_actions(self, tensordict: TensorDictBase) -> None:
        """Write the outputs."""

    @abstractmethod
    def score_raw_actions(
        self, tensordict: TensorDictBase, action: Tensor, ppo_gradient_inputs: Tensor | None
    ) -> Evaluation:
        """Score unsquashed actions."""

    @abstractmethod
    def compute_normalised_values(self, tensordict: TensorDictBase) -> Tensor:
        """The critic's output, `[*batch, agents]`."""

    def compute_action_outputs(self, tensordict: TensorDictBase) -> tuple[Any, Tensor]:
        """The module from `distributions`, and its logits or means, `[*batch, agents, size]`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_dist.")

    @torch.no_grad()
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        inputs = self._compute_inputs(tensordict, acting=True)
        raw = {key: tensordict.get(key, None) for key in inputs}
        try:
            self.write_actions(_set_entries(tensordict, inputs))
        finally:
            _set_entries(tensordict, raw)
        return tensordict

    def _compute_inputs(
        self, tensordict: TensorDictBase, acting: bool, keys: Sequence[NestedKey] | None = None
    ) -> dict[NestedKey, Tensor]:
        """The entries that the networks read in place of, or beside, those of `tensordict`."""
        return {} if self.scaler is None else self.scaler(tensordict, acting=acting, keys=keys)

    def _scale_inputs(
        self,
        tensordict: TensorDictBase,
        keys: Sequence[NestedKey] | None = None,
        acting: bool = False,
    ) -> TensorDictBase:
        inputs = self._compute_inputs(tensordict, acting, keys)
        return _set_entries(tensordict.copy(), inputs) if inputs else tensordict

    def evaluate(
        self,
        tensordict: TensorDictBase,
        action_key: NestedKey,
        ppo_gradient_inputs: Tensor | None = None,
    ) -> Evaluation:
        """Log-probability, entropy and the critic's normalised output, each `[*batch, agents]`."""
        tensordict = self._scale_inputs(tensordict)
        raw = self._read_raw_action(tensordict, action_key)
        if self.squash is None:
            return self.score_raw_actions(tensordict, raw, ppo_gradient_inputs)
        log_jacobian = self.squash.compute_log_jacobian(raw)
        inputs = subtract_log_prob(ppo_gradient_inputs, -log_jacobian)
        log_prob, entropy, value = self.score_raw_actions(tensordict, raw, inputs)
        return Evaluation(log_prob - log_jacobian, entropy, value)

    def value(self, tensordict: TensorDictBase) -> Tensor:
        """Each agent's expected return, `[*batch, agents, 1]`."""
        return self.value_moments.denormalise(
            self.compute_normalised_values(self._scale_inputs(tensordict))
        ).unsqueeze(-1)

    def get_dist(self, tensordict: TensorDictBase) -> Distribution:
        """The distribution that calling the policy samples, with a batch of `[*batch, agents]`.

        An autoregressive policy gives each agent's, conditional on the earlier agents' actions in
        `tensordict`. That scores those actions; to sample a joint action, call the policy.
        """
        inputs = self._scale_inputs(tensordict.copy(), acting=True)
        distribution, outputs = self.compute_action_outputs(inputs)
        action_mask = tensordict.get((self.group, "action_mask"), None)
        is_one_hot = self._one_hot is not None
        return create_torchrl_distribution(
            distribution, outputs, action_mask, self.squash, is_one_hot
        )

    def get_value_operator(self) -> TensorDictModuleBase:
        """A module with this policy's parameters that writes the group's `state_value`."""
        return _ValueOperator(self)

    def compute_next_values(self, rollout: TensorDictBase, mask: Tensor) -> Tensor:
        """`value` of the next observations of the steps at `mask`, `[steps, agents, 1]`."""
        next_step = rollout.get("next")
        if not self.is_recurrent:
            return self.value(next_step[mask])
        # Its memory has to run through the episode's earlier observations.
        return self.value(next_step.copy().set("is_init", rollout["is_init"]))[mask]

    def get_critic_prefixes(self) -> list[str]:
        """How the names start of those entries of `state_dict` that acting does not need."""
        return []

    def _get_group_key(self, name: NestedKey) -> NestedKey:
        return unravel_key((self.group, name))

    def _encode_observation(self, observation: Tensor) -> Tensor:
        return observation if self.image_encoder is None else self.image_encoder(observation)

    def _read_raw_action(self, tensordict: TensorDictBase, action_key: NestedKey) -> Tensor:
        """The action as the networks take it: indices, or the sample before squashing."""
        if self.squash is not None:
            return tensordict[self.group, "raw_action"]
        action = tensordict[action_key]
        if self._one_hot is None:
            return action
        counts, _ = self._one_hot
        return (
            action.long().argmax(-1) if isinstance(counts, int) else decode_one_hot(action, counts)
        )

    def _read_conditioning_action(self, tensordict: TensorDictBase) -> Tensor:
        """`_read_raw_action`, for the `get_dist` of an autoregressive policy."""
        key = self.group, "action" if self.squash is None else "raw_action"
        if tensordict.get(key, None) is None:
            raise SettingError(
                f"{type(self).__name__}.get_dist requires the key {key}, since each agent's "
                "distribution depends on the earlier agents' actions. Call the policy to sample."
            )
        return self._read_raw_action(tensordict, key)

    @staticmethod
    def _is_deterministic() -> bool:
        return interaction_type() not in (None, InteractionType.RANDOM)

    def _set_action_entries(self, team: TensorDictBase, action: Tensor, log_prob: Tensor) -> None:
        if self.squash is not None:
            team.set("raw_action", action)
            action, log_prob = (
                self.squash(action),
                log_prob - self.squash.compute_log_jacobian(action),
            )
        if self._one_hot is not None:
            counts, dtype = self._one_hot
            if isinstance(counts, int):
                action, counts = action.unsqueeze(-1), (counts,)
            action = encode_one_hot(action, counts).to(dtype)
        team.set("action", action)
        team.set("log_prob", log_prob)


class _ValueOperator(TensorDictModuleBase):
    def __init__(self, policy: ActorCritic) -> None:
        super().__init__()
        self.policy = policy
        self.in_keys, self.out_keys = list(policy.in_keys), [(policy.group, "state_value")]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        policy = self.policy
        value = policy.compute_normalised_values(policy._scale_inputs(tensordict, acting=True))
        return tensordict.set(self.out_keys[0], policy.value_moments.denormalise(value)[..., None])

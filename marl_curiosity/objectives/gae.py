"""Generalised advantage estimation for a team, from the values that acting already computed."""

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.utils import NestedKey, unravel_key
from torch import Tensor

from ..errors import check_range
from ..modules import ActorCritic
from ..modules.common.masked_reductions import (
    average_over_alive_agents,
    read_alive_mask,
    read_bootstrap_mask,
)
from ..modules.credit_assignment import TERMINATION_SHARE
from ..utils import distributed


def compute_gae(delta: Tensor, done: Tensor, discount: float) -> Tensor:
    """A_t = delta_t + discount (1 - done_t) A_t+1, on `[*batch, time, agents, 1]`."""
    advantage = delta.clone()
    steps, carry = advantage.unbind(-3), (discount * ~done).to(delta.dtype).unbind(-3)
    for t in reversed(range(len(steps) - 1)):
        steps[t].addcmul_(carry[t], steps[t + 1])
    return advantage


def compute_terminal_values(
    value: Tensor, share: Tensor, alive: Tensor | None, cost: float
) -> Tensor:
    """V_i - c s_i max(0, sum_j V_j) - min(0, mean_j V_j), on `[*batch, agents, 1]`.

    `share` is N s_i. With c = 1 the team's mean is 0, as after any termination, but an agent loses
    the team's value only in proportion to its share.
    """
    team_value = average_over_alive_agents(value, alive)
    return value - cost * share * team_value.clamp(min=0) - team_value.clamp(max=0)


def _read_next_per_agent(tensordict: TensorDictBase, key: NestedKey) -> Tensor:
    """An entry of `next`, or the root entry of that name, as `[*batch, agents or 1, 1]`."""
    key = unravel_key(("next", key))
    x = tensordict.get(key, None)
    if x is None:
        x = tensordict["next", key[-1]]
    return x.reshape(*tensordict.shape, -1, 1)


@dataclass
class TeamGAE:
    """Writes `advantage` and `value_target` into rollouts of shape `[*batch, time]`.

    Each row must hold consecutive steps of one environment, as collectors and `rollout` give
    them. The next value is then the one stored with the next step, and the critic only runs on
    final observations. A truncated episode is bootstrapped; a terminated one is not. Each call
    also updates the policy's running moments, so call it once for each rollout.

    Args:
        policy: its critic gives the values.
        keys: the loss's `tensor_keys`.
        gamma: the discount.
        lmbda: GAE's lambda.
        joint: give all agents one advantage, that of their mean reward and mean value.
        standardise: shift and scale the advantages of the living agents over the rollout.
        min_std: a floor under that scale. With no reward yet, advantages are only noise, and
            scaling them up makes the policy commit to it.
        termination_cost: if set, `cost` of `compute_terminal_values`. `CreditAssignment` must
            then process each rollout first.
    """

    policy: ActorCritic
    keys: Any
    gamma: float = 0.99
    lmbda: float = 0.95
    joint: bool = False
    standardise: bool = True
    min_std: float = 1e-5
    termination_cost: float | None = None

    def __post_init__(self) -> None:
        check_range("gamma", self.gamma, 0, 1)
        check_range("lmbda", self.lmbda, 0, 1)
        check_range("termination_cost", self.termination_cost or 0, 0)
        check_range("The floor under the advantages' scale", self.min_std, 1e-12)

    @torch.no_grad()
    def __call__(self, rollout: TensorDictBase) -> TensorDictBase:
        if self.policy.scaler is not None:
            self.policy.scaler.update(rollout)
        if self.keys.value not in rollout.keys(include_nested=True):
            rollout.set(self.keys.value, self.policy.value(rollout))
        alive = self._read_alive_mask(rollout)
        value = self._fill_dead_values(rollout[self.keys.value], alive)
        done = _read_next_per_agent(rollout, self.keys.done) | _read_next_per_agent(rollout, "done")
        next_value = self._compute_next_values(rollout, value, done)
        is_terminated = _read_next_per_agent(rollout, self.keys.terminated)
        next_value = next_value.masked_fill(is_terminated, 0)
        if self.termination_cost is not None:
            share = rollout["next", self.policy.group, TERMINATION_SHARE]
            terminal_value = compute_terminal_values(value, share, alive, self.termination_cost)
            is_terminal = _read_next_per_agent(rollout, "terminated")
            next_value = terminal_value.where(is_terminal, next_value)

        delta = _read_next_per_agent(rollout, self.keys.reward) + self.gamma * next_value - value
        advantage = compute_gae(delta, done, self.gamma * self.lmbda)
        target = value + advantage
        if self.policy.normalise_values:
            self.policy.value_moments.update(target if alive is None else target[alive])
        if self.joint:
            advantage = average_over_alive_agents(advantage, alive).expand_as(value)
        alive_advantage = advantage if alive is None else advantage[alive]
        if self.standardise:
            std, mean = distributed.compute_std_and_mean(alive_advantage)
            advantage = (advantage - mean) / std.clamp(min=self.min_std)
        rollout.set(self.keys.advantage, advantage)
        rollout.set(self.keys.value_target, target)
        return rollout

    def _read_alive_mask(self, tensordict: TensorDictBase) -> Tensor | None:
        return read_alive_mask(tensordict, self.keys.alive, (*tensordict.shape, -1, 1))

    @staticmethod
    def _fill_dead_values(value: Tensor, alive: Tensor | None) -> Tensor:
        # A dead agent's value is never trained. Unless the agent is also terminated it still
        # shares the team's fate, which its living team-mates estimate.
        return (
            value if alive is None else value.where(alive, average_over_alive_agents(value, alive))
        )

    def _compute_next_values(self, rollout: TensorDictBase, value: Tensor, done: Tensor) -> Tensor:
        is_last = done.flatten(-2).any(-1)
        is_last[..., -1] = True
        final_value = self.policy.compute_next_values(rollout, is_last)
        next_value = value.roll(-1, -3)
        valid = read_bootstrap_mask(rollout, self.keys.alive, self.keys.done, self.keys.terminated)
        next_value[is_last] = self._fill_dead_values(
            final_value, None if valid is None else valid[is_last]
        )
        return next_value

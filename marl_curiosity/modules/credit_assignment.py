"""Attributes a team's rare events to its agents, from each agent's own observation and action."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from ..errors import check_range
from .common.layers import MLP, OUTPUT_GAIN
from .common.masked_reductions import average_over_alive_agents, read_alive_mask
from .common.neighbours import NeighbourEncoder
from .common.transitions import TransitionModule
from .curiosity.reward_events import EXTRINSIC_REWARD, find_reward_events, read_extrinsic_reward

# Each agent's share of a termination, in `next`. `TeamGAE` reads it.
TERMINATION_SHARE = "termination_share"


def compute_shares(logits: Tensor) -> Tensor:
    """softmax_i(f_i) without the shares below the mean, on `[frames, agents, events]`.

    They are scaled to a mean of 1 over the living agents, whose logits are finite.
    """
    alive_count = logits.isfinite().sum(-2, keepdim=True)
    odds = (logits - logits.amax(-2, keepdim=True)).exp().nan_to_num(0)
    odds = odds.where(odds * alive_count >= odds.sum(-2, keepdim=True), 0)
    return odds * alive_count / odds.sum(-2, keepdim=True).clamp(min=1)


class CreditAssignment(TransitionModule):
    """Returns a shallow copy of a rollout, in which the team's reward events have been divided.

    A network gives each agent a log-rate f(o_t, a_t) for a reward, and one for a termination.
    `CreditAssignmentLoss` trains it. The agents' mean reward is unchanged. The result also has
    `("next", group, "termination_share")`, for `TeamGAE`.

    Args:
        hidden_size: the width of the two hidden ReLU layers. `TransitionModule` has the others.
        neighbour_encoder: adds its features to the network's inputs.

    Examples:
        >>> from marl_curiosity.envs import JumanjiRwareEnv
        >>> rollout = JumanjiRwareEnv("tiny-4ag", num_envs=2, seed=0).rollout(2)
        >>> CreditAssignment(observation_size=66, n_actions=5)(rollout)["next", "agents"].shape
        torch.Size([2, 2, 4])
    """

    group: str

    def __init__(
        self,
        *args: Any,
        hidden_size: int = 64,
        neighbour_encoder: NeighbourEncoder | None = None,
        **options: Any,
    ) -> None:
        options.setdefault("normalise_observations", True)
        super().__init__(*args, **options)
        check_range("hidden_size", hidden_size, 1, 8192)
        self.neighbour_encoder = neighbour_encoder
        neighbour_size = 0 if neighbour_encoder is None else neighbour_encoder.output_size
        input_size = self.observation_size + self.n_actions + neighbour_size
        self.network = MLP([input_size, hidden_size, hidden_size, 2], "relu", OUTPUT_GAIN)
        names = "reward", EXTRINSIC_REWARD, TERMINATION_SHARE
        self.out_keys = [("next", self.group, name) for name in names]

    def find_events(self, rollout: TensorDictBase) -> Tensor:
        """Whether each frame has a reward, and whether it terminates: `[*batch, 2]`."""
        is_terminal = rollout["next", "terminated"].reshape(rollout.shape)
        return torch.stack([find_reward_events(rollout, self.group).any(-1), is_terminal], -1)

    def select_inputs(self, rollout: TensorDictBase) -> TensorDictBase:
        """The entries that `compute_logits` reads."""
        keys = *self.observation_keys, (self.group, "action"), (self.group, "mask")
        return rollout.select(*keys, strict=False)

    def compute_logits(self, frames: TensorDictBase) -> Tensor:
        """`[*batch, agents, 2]`, in the order of `find_events`. Those of dead agents are -inf."""
        # Not o_t+1: it also reveals an event to bystanders, who would learn to stand by for credit.
        observation = self.read_observation(frames)
        inputs = [observation, self.read_action(frames, observation)]
        if (encoder := self.neighbour_encoder) is not None:
            raw = self._read_raw_observation(frames)
            inputs.append(encoder.encode_team(raw, frames[self.group]))
        logits = self.network(torch.cat(inputs, -1))
        alive = read_alive_mask(frames, (self.group, "mask"), (*logits.shape[:-1], 1))
        return logits if alive is None else logits.where(alive, -torch.inf)

    @torch.no_grad()
    def forward(self, rollout: TensorDictBase) -> TensorDictBase:
        events = self.find_events(rollout)
        has_event = events.any(-1)
        extrinsic = read_extrinsic_reward(rollout, self.group).unsqueeze(-1)
        shares = extrinsic.new_ones(*extrinsic.shape[:-1], 2)
        if has_event.any():
            frames = self.select_inputs(rollout)[has_event]
            shares[has_event] = compute_shares(self.compute_logits(frames))
        alive = read_alive_mask(rollout, (self.group, "mask"), extrinsic.shape)
        assigned = shares[..., :1] * average_over_alive_agents(extrinsic, alive)
        assigned = assigned.where(events[..., :1, None], extrinsic)
        # The group's reward may include a bonus, which each agent keeps.
        reward = rollout.get(self.out_keys[0], extrinsic).view_as(extrinsic) - extrinsic + assigned
        entries = reward, assigned, shares[..., 1:]
        return rollout.copy().update(dict(zip(self.out_keys, entries, strict=True)))

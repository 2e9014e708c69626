"""Adds a curiosity bonus to the reward."""

import torch
from tensordict import TensorDictBase
from tensordict.utils import NestedKey, unravel_key
from torch import Tensor, nn

from ...errors import check_range
from ...utils import distributed
from ..common.masked_reductions import average_over_alive_agents, read_alive_mask
from ..common.running_moments import RunningMoments
from .base import Curiosity
from .reward_events import find_reward_events


class CuriosityReward(nn.Module):
    """Returns a shallow copy of a batch, with the weighted bonus added to its rewards.

    Call `update` once on each new rollout, then call the module on it. An off-policy learner
    stores the rollout after `update`, and calls `rescore` and the module on what it samples.
    The original keeps the extrinsic reward. A team reward at the root gets the team's mean bonus.

    Args:
        curiosity: the bonus, such as `ICM`.
        weight: the factor on the bonus.
        shared: give every agent the mean bonus of the living agents.
        normalise: standardise the bonus by its running moments, so that `weight` is its standard
            deviation in units of reward. Its mean is removed, so it does not reward survival.
        decay_frames: the weight falls linearly to 0 over this many frames. `None` keeps it.
        decay_rewards: likewise over this many frames with a reward above their rollout's median.
        offset: added to the bonus before `weight` is applied. If positive, it rewards survival.

    Examples:
        >>> from marl_curiosity.envs import RwareEnv
        >>> from marl_curiosity.modules import RND
        >>> reward = CuriosityReward(RND(observation_size=71, n_actions=5), 0.01, normalise=True)
        >>> rollout = reward.update(RwareEnv("tiny-4ag", num_envs=2, seed=0).rollout(10))
        >>> round(reward(rollout)["next", "agents", "reward"].std().item(), 3)
        0.01
    """

    frames: Tensor
    n_rewards: Tensor

    def __init__(
        self,
        curiosity: Curiosity,
        weight: float = 1.0,
        *,
        shared: bool = False,
        normalise: bool = False,
        decay_frames: int | None = None,
        decay_rewards: int | None = None,
        offset: float = 0.0,
    ) -> None:
        super().__init__()
        check_range("The bonus weight", weight, 0)
        if decay_frames is not None:
            check_range("decay_frames", decay_frames, 1)
        if decay_rewards is not None:
            check_range("decay_rewards", decay_rewards, 1)
            self.register_buffer("n_rewards", torch.zeros((), dtype=torch.long))
        check_range("The bonus offset", offset, -1e6, 1e6)
        self.curiosity, self.weight, self.offset = curiosity, weight, offset
        self.shared, self.decay_frames, self.decay_rewards = shared, decay_frames, decay_rewards
        # A low decay, since prediction errors fall quickly during training.
        self.moments = RunningMoments(decay=0.5, min_variance=1e-30) if normalise else None
        self.register_buffer("frames", torch.zeros((), dtype=torch.long))

    @property
    def current_weight(self) -> float:
        weight = self.weight
        if self.decay_frames is not None:
            weight *= max(0, 1 - int(self.frames) / self.decay_frames)
        if self.decay_rewards is not None:
            weight *= max(0, 1 - int(self.n_rewards) / self.decay_rewards)
        return weight

    @torch.no_grad()
    def update(self, rollout: TensorDictBase) -> TensorDictBase:
        """Write the raw bonus into a new rollout, and advance the moments and the decay."""
        self.curiosity.update_observation_moments(rollout)
        if getattr(self.curiosity.update_state, "__func__", None) is not Curiosity.update_state:
            self.curiosity.update_state(distributed.concatenate_tensordicts_over_ranks(rollout))
        bonus = self.curiosity(rollout)[self.curiosity.out_keys[0]]
        if self.moments is not None:
            alive = self._read_alive_mask(rollout, bonus)
            self.moments.update(bonus if alive is None else bonus[alive])
        self.frames += rollout.numel() * distributed.get_rank_count()
        if self.decay_rewards is not None:
            is_rewarded = find_reward_events(rollout, self.curiosity.group).any(-1)
            self.n_rewards += distributed.sum_over_ranks(is_rewarded.sum())
        return rollout

    def rescore(self, batch: TensorDictBase) -> TensorDictBase:
        """Recompute a stored bonus with the current state, unless it is episodic."""
        return batch if self.curiosity.episodic else self.curiosity(batch)

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        return batch.copy().update(self.compute_rewards(batch))

    def compute_rewards(self, batch: TensorDictBase) -> dict[NestedKey, Tensor]:
        """The rewards with the bonus in them, by key."""
        bonus = batch[self.curiosity.out_keys[0]]
        alive = self._read_alive_mask(batch, bonus)
        bonus = bonus if self.moments is None else self.moments.normalise(bonus)
        bonus = self.current_weight * (bonus + self.offset)
        if self.curiosity.group is None:
            return {("next", "reward"): batch["next", "reward"] + bonus}
        team_bonus = average_over_alive_agents(bonus, alive)
        bonus = team_bonus.expand_as(bonus) if self.shared else bonus
        own_key, rewards = unravel_key(("next", self.curiosity.get_group_key("reward"))), {}
        own, team = batch.get(own_key, None), batch.get(("next", "reward"), None)
        if team is not None:
            rewards["next", "reward"] = team + team_bonus.squeeze(-2)
        if own is None:
            own = batch["next", "reward"].unsqueeze(-2)
        return {**rewards, own_key: own + (bonus if alive is None else bonus.where(alive, 0))}

    def _read_alive_mask(self, batch: TensorDictBase, bonus: Tensor) -> Tensor | None:
        return read_alive_mask(batch, self.curiosity.get_group_key("mask"), bonus.shape)

"""Finds the steps at which a sparse task gave a reward."""

from tensordict import TensorDictBase
from tensordict.utils import unravel_key
from torch import Tensor

from ...utils import distributed
from ..common.padding import IS_PADDING

# If a bonus has been added to a group's `reward`, this entry beside it has the task's own.
EXTRINSIC_REWARD = "extrinsic_reward"


def read_extrinsic_reward(rollout: TensorDictBase, group: str | None) -> Tensor:
    """`[*batch, agents]`, or without a group `[*batch, 1]`. A reward at the root is shared."""
    keys = [(group, EXTRINSIC_REWARD), (group, "reward")] if group is not None else []
    entries = (rollout.get(unravel_key(("next", key)), None) for key in [*keys, "reward"])
    reward = next(x for x in entries if x is not None).reshape(*rollout.shape, -1)
    return reward if group is None else reward.expand(rollout.get(group).shape)


def find_reward_events(rollout: TensorDictBase, group: str | None) -> Tensor:
    """Where the extrinsic reward exceeds the rollout's median, which is 0 or a cost per step."""
    reward = read_extrinsic_reward(rollout, group)
    is_event = reward > distributed.concatenate_over_ranks(reward).median()
    is_padding = None if group is None else rollout.get((group, IS_PADDING), None)
    return is_event if is_padding is None else is_event & ~is_padding

"""A relative position encoding for agents on a grid."""

import itertools
from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from ...errors import SettingError, check_range
from .masked_reductions import read_alive_mask

_STRIDE = 2**20  # maps a cell to one integer; coordinates may differ by up to half of it
# Occupied cells are rare, so this is about what standardisation would multiply them by.
_OCCUPIED_VALUE = 5.0


class NeighbourEncoder(nn.Module):
    """For each agent and each cell within `radius` moves of it, whether a team-mate is there.

    It reads the positions from the team's observations, as attention could, but PPO learns such
    differences of coordinates very slowly. A policy that uses it is not decentralised.

    Args:
        position_features: the indices of one to three coordinates in an agent's observation, in
            cells. They are rounded.
        radius: the largest Manhattan distance.

    Examples:
        >>> NeighbourEncoder([0], radius=1)(torch.tensor([[3.0], [4.0], [9.0]]))
        tensor([[0., 5.],
                [5., 0.],
                [0., 0.]])
    """

    indices: Tensor
    strides: Tensor
    offsets: Tensor

    def __init__(self, position_features: Sequence[int], radius: int = 2) -> None:
        super().__init__()
        indices = list(position_features)
        if not 1 <= len(set(indices)) == len(indices) <= 3 or min(indices) < 0:
            raise SettingError(f"position_features={indices} must be 1 to 3 distinct indices.")
        check_range("radius", radius, 1, 8)
        cells = itertools.product(range(-radius, radius + 1), repeat=len(indices))
        offsets = torch.tensor([x for x in cells if 0 < sum(map(abs, x)) <= radius])
        self.register_buffer("indices", torch.tensor(indices), persistent=False)
        self.register_buffer("strides", _STRIDE ** torch.arange(len(indices)), persistent=False)
        self.register_buffer("offsets", (offsets * self.strides).sum(-1), persistent=False)
        self.output_size = len(offsets)

    def forward(self, observation: Tensor, alive: Tensor | None = None) -> Tensor:
        """From raw observations, `[*batch, agents, features]`, and `alive`, `[*batch, agents]`."""
        position = observation.index_select(-1, self.indices).round().long()
        cell = (position * self.strides).sum(-1)
        difference = cell.unsqueeze(-2) - cell.unsqueeze(-1)
        if alive is not None:
            difference = difference * alive.unsqueeze(-2)  # 0 is not among the offsets
        is_occupied = (difference.unsqueeze(-1) == self.offsets).any(-2)
        return is_occupied.to(observation.dtype) * _OCCUPIED_VALUE

    def encode_team(self, observation: Tensor, team: TensorDictBase) -> Tensor:
        """`forward`, without the agents that the group's `mask` marks as dead or as padding."""
        return self(observation, read_alive_mask(team, "mask", observation.shape[:-1]))

"""Runs a network on teams of several sizes, whose tensors are padded to the largest."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.utils import NestedKey
from torch import Tensor

# A group's optional boolean entry, `[*batch, agents]`. Padding agents follow the others.
IS_PADDING = "is_padding"


def read_unpadded_rows(tensordict: TensorDictBase, key: NestedKey) -> Tensor:
    """The entry at `key`. If its group has padding, only the other agents' rows, flattened."""
    is_padding = None if isinstance(key, str) else tensordict.get((key[0], IS_PADDING), None)
    return tensordict[key] if is_padding is None else tensordict[key][~is_padding]


def call_without_padding(
    function: Callable[..., Sequence[Tensor]], is_padding: Tensor | None, *inputs: Tensor | None
) -> Sequence[Tensor]:
    """Call `function` once for each team size, so that padding affects no result and takes no time.

    All inputs and outputs are `[*batch, agents, ...]`. The outputs are 0 for padding agents.
    """
    if is_padding is None:
        return function(*inputs)
    team_shape, ndim = is_padding.shape, is_padding.ndim
    rows = [None if x is None else x.reshape(-1, *x.shape[ndim:]) for x in inputs]
    team_sizes = team_shape[-1] - is_padding.sum(-1).flatten()
    indices, results = [], []
    for size in team_sizes.unique().tolist():
        frames = (team_sizes == size).nonzero()
        index = (frames * team_shape[-1] + torch.arange(size, device=frames.device)).flatten()
        selected: list[Any] = [
            None if x is None else x.index_select(0, index).view(-1, size, *x.shape[1:])
            for x in rows
        ]
        indices.append(index)
        results.append([x.flatten(0, 1) for x in function(*selected)])
    index = torch.cat(indices)
    return [
        x.new_zeros(team_shape.numel(), *x.shape[1:])
        .index_copy(0, index, x)
        .view(*team_shape, *x.shape[1:])
        for x in map(torch.cat, zip(*results, strict=True))
    ]

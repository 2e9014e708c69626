"""Correlated exploration: a team's agents sample their actions with the same random numbers."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from torch import Tensor

from ...errors import check_range
from ...utils.context_variables import set_variable

_shared_fraction: ContextVar[float] = ContextVar("shared_fraction", default=0.0)


@contextlib.contextmanager
def share_sampling_noise(fraction: float = 1.0) -> Iterator[None]:
    """While entered, the agents use one random number in this `fraction` of the environments.

    Each agent's action keeps its distribution, but N agents with the same distribution all take an
    action with its probability p, and not with p^N. Use it to collect, and never to evaluate.

    Examples:
        >>> import torch
        >>> from marl_curiosity.modules import MultiAgentTransformer
        >>> network = MultiAgentTransformer(observation_size=7, n_actions=5, decentralised=True)
        >>> with share_sampling_noise():
        ...     action = network.act(torch.ones(8, 3, 7)).action
        >>> bool((action == action[:, :1]).all())
        True
    """
    check_range("The fraction of environments with shared noise", fraction, 0, 1)
    with set_variable(_shared_fraction, fraction):
        yield


def apply_shared_noise(noise: Tensor) -> Tensor:
    """Copy the first agent's entries of `noise`, `[frames, agents, size]`, in place."""
    if n_shared := round(_shared_fraction.get() * len(noise)):
        noise[:n_shared, 1:] = noise[:n_shared, :1].clone()
    return noise

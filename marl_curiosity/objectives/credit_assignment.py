"""Trains `CreditAssignment` by multiple-instance learning: only the team's events are labelled."""

import torch
from tensordict import TensorDict, TensorDictBase
from torch.nn import functional
from torchrl.objectives import LossModule

from ..modules import CreditAssignment
from ..modules.common.minibatches import select_rows

_EVENTS = "events"
_MIN_LOGIT = -1e4  # in place of -inf, whose gradient is NaN in a frame without a living agent


class CreditAssignmentLoss(LossModule):
    """`loss_credit`: the Poisson loss of the team's events, whose rate is sum_i exp(f_i).

    The rate must not exceed 1, so an agent that explains an event lowers the others' shares. The
    cross-entropy would let all agents that correlate with the event raise their logits.

    Examples:
        >>> from marl_curiosity.envs import JumanjiRwareEnv
        >>> loss = CreditAssignmentLoss(CreditAssignment(observation_size=66, n_actions=5))
        >>> frames = loss.label_frames(JumanjiRwareEnv("tiny-4ag", num_envs=8, seed=0).rollout(2))
        >>> loss(loss.sample_frames(frames, 4))["loss_credit"].backward()
    """

    def __init__(self, module: CreditAssignment) -> None:
        super().__init__()
        self.module = module

    def label_frames(self, rollout: TensorDictBase) -> TensorDictBase:
        """The inputs of the loss, flat. Call it once on each rollout: it updates the moments."""
        module = self.module
        module.update_observation_moments(rollout)
        return module.select_inputs(rollout).set(_EVENTS, module.find_events(rollout)).reshape(-1)

    def sample_frames(self, frames: TensorDictBase, count: int) -> TensorDictBase:
        """`count` random frames, and up to as many with each event, which would be too rare."""
        indices = [mask.nonzero()[:, 0] for mask in frames[_EVENTS].unbind(-1)]
        indices = [x[torch.randperm(len(x))[:count]] for x in indices]
        indices.append(torch.randint(len(frames), (count,)).to(indices[0]))
        return select_rows(frames, torch.cat(indices))

    def forward(self, frames: TensorDictBase) -> TensorDictBase:
        team_logits = self.module.compute_logits(frames).clamp(min=_MIN_LOGIT).logsumexp(-2)
        events = frames[_EVENTS].to(team_logits.dtype)
        return TensorDict(loss_credit=functional.poisson_nll_loss(team_logits, events))

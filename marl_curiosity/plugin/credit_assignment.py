"""`algorithm.credit_assignment`: trains the model on each collected batch, and then applies it."""

from collections.abc import Iterable
from typing import Any

from tensordict import TensorDictBase
from torch import Tensor, nn

from ..modules import ActorCritic, CreditAssignment
from ..objectives import CreditAssignmentLoss
from .side_models import apply_gradient, get_transition_options

_OPTIMISER = "credit"
LEARNING_RATE = 0.002
UPDATE_COUNT = 4  # for each batch
SAMPLE_FRAMES = 64  # of each class, in each update


class CreditAssigner(nn.Module):
    """One group's model and its loss. The group's PPO loss holds it, so that checkpoints do."""

    def __init__(self, algorithm: Any, policy: ActorCritic) -> None:
        super().__init__()
        self.group, encoder = policy.group, getattr(policy, "neighbour_encoder", None)
        options = get_transition_options(algorithm, self.group)
        self.loss = CreditAssignmentLoss(CreditAssignment(neighbour_encoder=encoder, **options))
        self.metrics: dict[str, Tensor] = {}

    def get_parameters(self) -> dict[str, Iterable]:
        return {_OPTIMISER: [{"params": list(self.parameters()), "lr": LEARNING_RATE}]}

    def process_rollout(self, rollout: TensorDictBase, experiment: Any) -> TensorDictBase:
        frames = self.loss.label_frames(rollout)
        for _ in range(UPDATE_COUNT):
            loss = self.loss(self.loss.sample_frames(frames, SAMPLE_FRAMES))["loss_credit"]
            loss.backward()
            apply_gradient(experiment, self.group, _OPTIMISER)
        self.metrics = {"credit_loss": loss.detach()}
        return self.loss.module(rollout)

    def forward(self, _minibatch: TensorDictBase) -> dict[str, Tensor]:
        """The loss of the latest update, for the log. It is not a term of the PPO loss."""
        return self.metrics

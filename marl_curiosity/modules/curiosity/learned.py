"""The base classes of the bonuses that train networks."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import check_range
from ..common.image_encoder import ImageEncoder
from ..common.layers import MLP, OUTPUT_GAIN
from ..common.transitions import Transitions
from .base import Curiosity


class LearnedCuriosity(Curiosity):
    """A `Curiosity` with networks. Scoring trains nothing: a loss in `objectives` does.

    Args:
        hidden_size: the width of each network's two hidden ReLU layers.
        feature_size: the width of the features.
    """

    def __init__(
        self, *args: Any, hidden_size: int = 64, feature_size: int = 64, **options: Any
    ) -> None:
        super().__init__(*args, **options)
        check_range("hidden_size", hidden_size, 1, 8192)
        check_range("feature_size", feature_size, 1, 1024)
        self.hidden_size, self.feature_size = hidden_size, feature_size
        self.create_networks()

    @abstractmethod
    def create_networks(self) -> None:
        """Assign the networks to attributes."""

    def create_mlp(self, n_inputs: int, n_outputs: int, output_gain: float = 1.0) -> MLP:
        return MLP([n_inputs, self.hidden_size, self.hidden_size, n_outputs], "relu", output_gain)

    def create_observation_network(self) -> nn.Module:
        """From an observation to `feature_size` features: an MLP, after any image encoder."""
        if self.observation_shapes is None:
            return self.create_mlp(self.observation_size, self.feature_size)
        encoder = ImageEncoder(self.observation_shapes)
        return nn.Sequential(encoder, self.create_mlp(encoder.output_size, self.feature_size))


class InverseDynamics(LearnedCuriosity):
    """Features phi, learned so that g predicts the action from phi(o_t) and phi(o_t+1)."""

    def create_networks(self) -> None:
        self.encoder = self.create_observation_network()
        self.inverse_model = self.create_mlp(2 * self.feature_size, self.n_actions, OUTPUT_GAIN)

    def encode_transitions(self, transitions: Transitions) -> tuple[Tensor, Tensor]:
        """phi(o_t) and phi(o_t+1)."""
        return self.encoder(transitions.observation), self.encoder(transitions.next_observation)

    def predict_action(self, features: Tensor, next_features: Tensor) -> Tensor:
        """g(phi(o_t), phi(o_t+1)): logits, or the continuous action."""
        return self.inverse_model(torch.cat([features, next_features], -1))


def compute_squared_distance(a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.vector_norm(a - b, dim=-1).square()

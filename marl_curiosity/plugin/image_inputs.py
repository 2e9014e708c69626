"""Decides which networks read a task's images through an `ImageEncoder`."""

from typing import Any

from benchmarl.models import (
    DeepsetsConfig,
    GnnConfig,
    GruConfig,
    LstmConfig,
    MlpConfig,
    ModelConfig,
    SequenceModelConfig,
)

from ..modules.common.image_encoder import ImageEncoder
from .array_task import ArrayTask
from .models import MemoryModelConfig
from .specs import count_features


def list_observation_shapes(algorithm: Any, group: str) -> list[tuple[int, ...]] | None:
    """The shapes for the group's `ImageEncoder`, or `None` if it has no image to encode."""
    task, leaves = algorithm.experiment.task, algorithm.observation_spec[group].values(True, True)
    shapes = [tuple(leaf.shape[1:]) for leaf in leaves]
    is_enabled = isinstance(task, ArrayTask) and task.has_image_observations()
    return shapes if is_enabled and any(len(shape) == 3 for shape in shapes) else None


def create_image_encoder(algorithm: Any, group: str) -> ImageEncoder | None:
    shapes = list_observation_shapes(algorithm, group)
    return None if shapes is None else ImageEncoder(shapes)


def count_encoded_features(algorithm: Any, group: str) -> int:
    """The size of one agent's observation after `create_image_encoder`'s result."""
    if (shapes := list_observation_shapes(algorithm, group)) is None:
        return count_features(algorithm.observation_spec[group])
    return ImageEncoder.compute_output_size(shapes)


def _get_first_layer(model: ModelConfig) -> ModelConfig:
    return model.model_configs[0] if isinstance(model, SequenceModelConfig) else model


def rejects_images(model: ModelConfig) -> bool:
    if isinstance(layer := _get_first_layer(model), MlpConfig):
        return layer.num_feature_dims == 1
    return isinstance(layer, GruConfig | LstmConfig | DeepsetsConfig | GnnConfig)


def reads_vectors(model: ModelConfig) -> bool:
    """Whether the model is known to have no use for an image's shape."""
    return rejects_images(model) or isinstance(_get_first_layer(model), MemoryModelConfig)

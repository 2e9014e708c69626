"""`model=layers/gtrxl`, `layers/atm`, `layers/updet` and `layers/drqn`."""

import inspect
from abc import abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from benchmarl.models import Model, ModelConfig
from omegaconf import MISSING
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Composite, Unbounded

from ..errors import SettingError, check_choice, check_range
from ..modules import (
    ATM,
    DRQN,
    CompactATM,
    CompactUPDeT,
    EntityLayout,
    GTrXL,
    Recurrent,
    SequenceNetwork,
    UPDeT,
)
from ..modules.common.actor_critic import read_action_space, read_features
from ..modules.memory.recurrent import get_memory_key
from .defaults import YamlDefaults

_MODEL_ARGUMENTS = inspect.signature(Model.__init__).parameters
_VARIANTS = "authors", "compact"


class _CentralisedRecurrent(Recurrent):
    """A centralised model reads all of its input as one stream, or as a copy for each network."""

    def _read_agent_sequences(self, tensordict: TensorDictBase) -> Tensor:
        x = read_features(tensordict, self.feature_keys, tensordict.ndim)
        n_steps = tensordict.shape[1] if tensordict.ndim == 2 else 1
        return x.reshape(-1, 1, n_steps, x.shape[-1]).expand(-1, len(self.networks), -1, -1)


class MemoryModel(Model):
    """A `SequenceNetwork` as a BenchMARL model. A critic starts each chunk with no memory."""

    def __init__(self, **arguments: Any) -> None:
        sizes = {key: arguments.pop(key) for key in list(arguments) if key not in _MODEL_ARGUMENTS}
        super().__init__(**arguments)
        n_agent_dims = 0 if self.centralised else 1
        n_features = sum(x.shape[n_agent_dims:].numel() for x in self.input_spec.values(True, True))
        is_identified = self.reads_action_and_id(sizes) and not self.centralised
        n_actions = self.count_discrete_actions() if is_identified else 0
        n_features += int(np.sum(n_actions)) + self.n_agents * is_identified
        networks = [
            self.create_network(n_features, self.output_leaf_spec.shape[-1], **sizes)
            for _ in range(1 if self.share_params else self.n_agents)
        ]
        key = None if self.is_critic else get_memory_key(self.agent_group, self.model_index)
        recurrent_class = _CentralisedRecurrent if self.centralised else Recurrent
        self.recurrent = recurrent_class(
            networks,
            self.in_keys,
            self.out_key,
            key,
            n_actions=n_actions,
            with_agent_ids=is_identified,
        )
        self.in_keys: list[Any] = self.recurrent.in_keys

    @abstractmethod
    def create_network(self, n_features: int, n_outputs: int, **sizes: Any) -> SequenceNetwork:
        """`sizes` holds the fields of the config."""

    def reads_action_and_id(self, sizes: dict[str, Any]) -> bool:
        """Whether each agent's last discrete action and its index are appended to its input."""
        return False

    def count_discrete_actions(self) -> int | tuple[int, ...]:
        """A tuple for multi-discrete actions. 0 for a critic, and for continuous actions."""
        n_actions, continuous = read_action_space(self.action_spec[self.agent_group, "action"])
        return 0 if continuous or self.is_critic else n_actions

    def get_entity_layout(self) -> EntityLayout | None:
        """The task's, if this model's input starts with an agent's observation."""
        if self.centralised or self.in_keys[0] != (self.agent_group, "observation"):
            return None
        return getattr(self.action_spec, "entity_layouts", {}).get(self.agent_group)

    def _forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        self.recurrent(tensordict)
        if not self.output_has_agent_dim:
            tensordict.set(self.out_key, tensordict.get(self.out_key).squeeze(-2))
        return tensordict


class Gtrxl(MemoryModel):
    def create_network(self, n_features: int, n_outputs: int, **sizes: Any) -> GTrXL:
        return GTrXL(n_features, n_outputs, **sizes)


class Drqn(MemoryModel):
    def reads_action_and_id(self, sizes: dict[str, Any]) -> bool:
        return True

    def create_network(self, n_features: int, n_outputs: int, **sizes: Any) -> DRQN:
        return DRQN(n_features, n_outputs, **sizes)


class Atm(MemoryModel):
    def reads_action_and_id(self, sizes: dict[str, Any]) -> bool:
        return bool(sizes["variant"] == "authors")

    def create_network(self, n_features: int, n_outputs: int, **sizes: Any) -> SequenceNetwork:
        check_choice("model.variant", variant := sizes.pop("variant"), _VARIANTS)
        layout = self.get_entity_layout()
        if variant == "compact":
            return CompactATM(n_features, n_outputs, layout=layout, **sizes)
        binds_actions = n_outputs == self.count_discrete_actions()  # not so in a hidden layer
        return ATM(n_features, n_outputs, layout=layout, binds_actions=binds_actions, **sizes)


class Updet(MemoryModel):
    def create_network(self, n_features: int, n_outputs: int, **sizes: Any) -> SequenceNetwork:
        check_choice("model.variant", variant := sizes.pop("variant"), _VARIANTS)
        if (layout := self.get_entity_layout()) is None:
            raise SettingError(
                "layers/updet reads each agent's own observation, on a task that describes its "
                "entities, as smaclite/* do. For other tasks and for centralised critics, use "
                "layers/atm or layers/mlp."
            )
        if not sizes.pop("ally_targets"):
            layout = layout._replace(target_indices=None)
        network_class = UPDeT if variant == "authors" else CompactUPDeT
        return network_class(
            n_features, n_outputs, layout=layout, has_target_actions=not self.is_critic, **sizes
        )


@dataclass
class _RecurrentConfig(YamlDefaults, ModelConfig):
    embed_dim: int = MISSING

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if field.type is int):
            if not isinstance(size := getattr(self, name), int):
                raise SettingError(f"model.{name} must be an integer, not {size!r}.")
            check_range(f"model.{name}", size, 1, 4096)

    @abstractmethod
    def get_memory_shape(self) -> tuple[int, ...]:
        """The shape of one agent's memory."""

    @property
    def is_rnn(self) -> bool:
        return True

    def get_model_state_spec(self, model_index: int = 0) -> Composite:
        return Composite({get_memory_key("", model_index)[1]: Unbounded(self.get_memory_shape())})


@dataclass
class DrqnConfig(_RecurrentConfig):
    yaml_files: ClassVar[tuple[str, ...]] = ("model/layers/drqn",)

    def get_memory_shape(self) -> tuple[int, ...]:
        return 1, self.embed_dim

    @staticmethod
    def associated_class() -> type[Model]:
        return Drqn


@dataclass
class MemoryModelConfig(_RecurrentConfig):
    """A transformer with memory. The options are explained in `conf/model/layers/`."""

    # Whether each output and input feature is tied to an entity, so that no layer may mix them.
    follows_entities: ClassVar[bool] = False

    n_blocks: int = MISSING
    n_heads: int = MISSING


@dataclass
class GtrxlConfig(MemoryModelConfig):
    yaml_files: ClassVar[tuple[str, ...]] = ("model/layers/gtrxl",)

    memory_length: int = MISSING

    def get_memory_shape(self) -> tuple[int, ...]:
        return self.memory_length, self.n_blocks * self.embed_dim + 1

    @staticmethod
    def associated_class() -> type[Model]:
        return Gtrxl


@dataclass
class AtmConfig(MemoryModelConfig):
    yaml_files: ClassVar[tuple[str, ...]] = ("model/layers/atm",)

    n_slots: int = MISSING
    variant: str = MISSING

    def get_memory_shape(self) -> tuple[int, ...]:
        return self.n_slots, self.embed_dim

    @staticmethod
    def associated_class() -> type[Model]:
        return Atm


@dataclass
class UpdetConfig(MemoryModelConfig):
    yaml_files: ClassVar[tuple[str, ...]] = ("model/layers/updet",)
    follows_entities: ClassVar[bool] = True

    variant: str = MISSING
    ally_targets: bool = MISSING

    def get_memory_shape(self) -> tuple[int, ...]:
        return 1, self.embed_dim

    @staticmethod
    def associated_class() -> type[Model]:
        return Updet

"""The default values of config classes: YAML files in `conf/`, under the dataclass defaults."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from benchmarl.algorithms import AlgorithmConfig, IqlConfig, QmixConfig, VdnConfig
from benchmarl.experiment import ExperimentConfig
from benchmarl.models import ModelConfig
from omegaconf import MISSING

from ..errors import check_choice
from ..utils.added_options import ADDED_OPTIONS
from ..utils.file_io import read_yaml
from ..utils.packaged_configs import list_config_files, read_config_files

NO_CRITIC = "it has no separate critic"
OWN_NETWORK = "algorithm.embed_dim, n_blocks and n_heads define its network"


def _get_field_defaults(config_class: Any) -> dict[str, Any]:
    defaults = {
        field.name: field.default
        if field.default_factory is dataclasses.MISSING
        else field.default_factory()
        for field in dataclasses.fields(config_class)
    }
    return {key: x for key, x in defaults.items() if x is not dataclasses.MISSING and x != MISSING}


class YamlDefaults:
    """A mixin for config dataclasses. A field's own default takes precedence over `yaml_files`."""

    # The files in `conf/` that hold the default values.
    yaml_files: ClassVar[tuple[str, ...]] = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """BenchMARL's launcher pickles its configs, and an older one lacks some options."""
        for cls in type(self).__mro__:
            vars(self).update(ADDED_OPTIONS.get(cls.__name__.removesuffix("Config").lower(), {}))
        vars(self).update(state)

    @classmethod
    def get_from_yaml(cls, path: str | None = None) -> Self:
        """The config with its default values, or with those of the file at `path`."""
        if path is None:
            values = read_config_files(*cls.yaml_files) | _get_field_defaults(cls)
        else:
            values = read_yaml(Path(path))
        hydra_keys = {"defaults", "name"} - {x.name for x in dataclasses.fields(cls)}  # type: ignore[arg-type]
        return cls(**{key: x for key, x in values.items() if key not in hydra_keys})


def read_default_values(config_class: Any) -> dict[str, Any]:
    """The default of each field that has one."""
    for base in config_class.__mro__:
        if base.__module__.startswith("benchmarl."):
            # BenchMARL finds a YAML file by the name of the class, so not for a subclass.
            has_file = base not in (AlgorithmConfig, ModelConfig)
            inherited = vars(base.get_from_yaml()) if has_file else {}
            return inherited | _get_field_defaults(config_class)
        if "get_from_yaml" in vars(base):
            return dict(vars(config_class.get_from_yaml()))
    return _get_field_defaults(config_class)


def get_unused_models(config_class: type) -> Mapping[str, str]:
    """Those of `model` and `critic_model` that an algorithm never builds, each with the reason.

    A config class declares them in the class variable `unused_models`.
    """
    is_q_learning = issubclass(config_class, (IqlConfig, QmixConfig, VdnConfig))
    inherited = {"critic_model": NO_CRITIC} if is_q_learning else {}
    return getattr(config_class, "unused_models", inherited)


def experiment_preset(name: str) -> ExperimentConfig:
    """The settings that `experiment=<name>` gives on the command line."""
    check_choice("experiment", name, list_config_files("experiment"))
    return ExperimentConfig(**read_config_files(f"experiment/{name}"))

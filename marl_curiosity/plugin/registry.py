"""The four functions that add an algorithm, a bonus, a model or a task to every command."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Container, Iterable
from typing import Any

from benchmarl.algorithms import AlgorithmConfig, algorithm_config_registry
from benchmarl.environments import TaskClass, task_config_registry
from benchmarl.models import ModelConfig, model_config_registry

from ..errors import SettingError
from ..utils.packaged_configs import list_config_files, read_config_files
from . import hydra_store
from .array_task import ArrayTask
from .bonus import create_config_class
from .bonus_config import BonusConfig, bonus_config_registry
from .defaults import read_default_values

_NAME_PATTERN = r"[a-z][a-z0-9_]{0,63}"
_TASK_NAME_PATTERN = rf"{_NAME_PATTERN}/[a-z0-9][a-z0-9_-]{{0,63}}"

# The algorithms without a bonus: each one's config class, and its default values for Hydra.
base_algorithms: dict[str, tuple[Any, dict[str, Any]]] = {
    name: (config_class, read_default_values(config_class))
    for name, config_class in algorithm_config_registry.items()
    if config_class.__module__.startswith("benchmarl.")
}


@dataclasses.dataclass
class _NoOptions:
    """The schema of a task without a `config_class`."""


def get_task_choice(task: TaskClass) -> str | None:
    """The value of `task=` that creates this task, or `None` if it is not registered."""
    if name := getattr(task, "registered_name", None):
        return name
    name = f"{task.env_name()}/{task.choice if isinstance(task, ArrayTask) else task.name}".lower()
    is_builtin = type(task).__module__.startswith(("benchmarl.", "marl_curiosity."))
    return name if is_builtin and name in task_config_registry else None


@dataclasses.dataclass(frozen=True)
class TaskEntry:
    """Has the interface of a member of BenchMARL's task enums, whose names have no hyphens."""

    name: str
    create_task: Callable[[str, dict[str, Any]], TaskClass]
    config_class: type
    experiment: str

    def get_task(self, config: dict[str, Any] | None = None) -> TaskClass:
        options = read_default_values(self.config_class) | (config or {})
        task = self.create_task(self.name.partition("/")[2], options)
        if not isinstance(task, TaskClass):
            raise SettingError(
                f"create_task of task={self.name} returned a {type(task).__name__}, not a "
                "BenchMARL TaskClass."
            )
        if get_task_choice(task) != self.name:
            task.registered_name = self.name
        return task


def _check_unregistered(group: str, names: Iterable[str], registry: Container[str]) -> None:
    for name in names:
        if name in registry:
            raise SettingError(f"The {group} {name!r} is already registered. Use another name.")


def _check_name(group: str, name: str, registry: Container[str]) -> None:
    pattern = _TASK_NAME_PATTERN if group == "task" else _NAME_PATTERN
    if not (isinstance(name, str) and re.fullmatch(pattern, name)):
        raise SettingError(f"Invalid {group} name {name!r}: it must match {pattern}.")
    _check_unregistered(group, [name], registry)


def _check_config_class(config_class: Any, base: type, registry: dict[str, Any]) -> None:
    if not (isinstance(config_class, type) and issubclass(config_class, base)):
        raise SettingError(f"config_class={config_class!r} is not a subclass of {base.__name__}.")
    class_name = config_class.__name__
    # A subclass without the decorator inherits the base's fields, and ignores its own.
    is_decorated = "__dataclass_fields__" in vars(config_class)
    annotations = inspect.get_annotations(config_class).values()
    has_own_fields = any("ClassVar" not in str(annotation) for annotation in annotations)
    if not dataclasses.is_dataclass(config_class) or (has_own_fields and not is_decorated):
        raise SettingError(f"{class_name} needs the @dataclass decorator.")
    if methods := getattr(config_class, "__abstractmethods__", None):
        raise SettingError(f"{class_name} must implement {', '.join(sorted(methods))}.")
    for name, registered_class in registry.items():
        if registered_class is config_class:
            raise SettingError(f"{class_name} is already registered as {name!r}. Subclass it.")


def _register_combination(algorithm: str, bonus: str) -> None:
    base_class, values = base_algorithms[algorithm]
    name, bonus_class = f"{algorithm}_{bonus}", bonus_config_registry[bonus]
    config_class = create_config_class(base_class, bonus, bonus_class)
    bonus_values = read_default_values(bonus_class)
    values = values | {"bonus": hydra_store.interpolate_presets(bonus_values, bonus)}
    hydra_store.store_algorithm(name, config_class, values)
    hydra_store.store_tuned_settings(name, algorithm, bonus)
    algorithm_config_registry[name] = config_class


def register_algorithm(name: str, config_class: type[AlgorithmConfig]) -> None:
    """Add `algorithm=<name>`, and `algorithm=<name>_<bonus>` for every bonus.

    Args:
        name: lower-case letters, digits and underscores. Runs are recorded under it.
        config_class: a dataclass that extends BenchMARL's `AlgorithmConfig`. Its fields are the
            options `algorithm.*`. Fields without a default inherit the base algorithm's.
    """
    _check_name("algorithm", name, algorithm_config_registry)
    _check_config_class(config_class, AlgorithmConfig, algorithm_config_registry)
    combined_names = (f"{name}_{bonus}" for bonus in bonus_config_registry)
    _check_unregistered("algorithm", combined_names, algorithm_config_registry)
    values = hydra_store.interpolate_presets(read_default_values(config_class))
    if "bonus" in values:
        raise SettingError(f"{config_class.__name__}.bonus is reserved for registered bonuses.")
    algorithm_class = config_class.associated_class()
    hydra_store.store_algorithm(name, config_class, values)
    if algorithm_class.__name__.lower() != name:
        # BenchMARL records a run under the name of this class, in lower case.
        named_class = type(name.title(), (algorithm_class,), {})
        config_class.associated_class = staticmethod(lambda: named_class)
    algorithm_config_registry[name] = config_class
    base_algorithms[name] = config_class, values
    for bonus in bonus_config_registry:
        _register_combination(name, bonus)


def register_bonus(name: str, config_class: type[BonusConfig]) -> None:
    """Add `algorithm=<algorithm>_<name>` for every algorithm.

    Args:
        name: lower-case letters, digits and underscores.
        config_class: a dataclass that extends `BonusConfig` or `LearnedBonusConfig`. Its fields
            are the options `algorithm.bonus.*`.
    """
    _check_name("bonus", name, bonus_config_registry)
    _check_config_class(config_class, BonusConfig, bonus_config_registry)
    combined_names = (f"{algorithm}_{name}" for algorithm in base_algorithms)
    _check_unregistered("algorithm", combined_names, algorithm_config_registry)
    bonus_config_registry[name] = config_class
    for algorithm in base_algorithms:
        _register_combination(algorithm, name)


def register_model(name: str, config_class: type[ModelConfig]) -> None:
    """Add `model=layers/<name>`, which also serves as a `critic_model` or in a sequence.

    Args:
        name: lower-case letters, digits and underscores.
        config_class: a dataclass that extends BenchMARL's `ModelConfig`. Its fields are the
            options `model.*`.
    """
    files = (x for x in list_config_files("model") if x.startswith("layers/"))
    # A file such as layers/mlp_relu gives another model's options under its own name.
    aliases = [x for x in files if x != f"layers/{read_config_files(f'model/{x}')['name']}"]
    _check_name("model", name, [*model_config_registry, *(x.partition("/")[2] for x in aliases)])
    _check_config_class(config_class, ModelConfig, model_config_registry)
    hydra_store.store_model(name, read_default_values(config_class))
    model_config_registry[name] = config_class


def register_task(
    name: str,
    create_task: Callable[[str, dict[str, Any]], TaskClass],
    *,
    config_class: type | None = None,
    experiment: str = "batched",
) -> None:
    """Add `task=<name>`.

    Args:
        name: `<family>/<task>`, in lower case.
        create_task: called with `<task>` and a dict of the options, so an `ArrayTask` subclass
            will do. On resuming, it receives the stored `config` of the task that it returned.
        config_class: a dataclass whose fields are the options `task.*`, with their defaults.
        experiment: the experiment preset that the task selects.
    """
    _check_name("task", name, task_config_registry)
    if not callable(create_task):
        raise SettingError(f"create_task={create_task!r} of task={name} is not callable.")
    config_class = config_class or _NoOptions
    _check_config_class(config_class, object, {})
    hydra_store.store_task(name, config_class, experiment)
    task_config_registry[name] = TaskEntry(name, create_task, config_class, experiment)

"""Writes the entries of registered algorithms, models and tasks to Hydra's config store."""

import functools
import json
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from benchmarl.environments import VmasTask
from hydra.core.config_store import ConfigStore

from ..utils.packaged_configs import (
    has_config_file,
    list_config_files,
    read_config_files,
    read_tuned_settings,
)
from .defaults import read_default_values

# For each `<group>/<name>`: the configs that it loads, and its experiment preset.
_choices: dict[str, tuple[list[str], str]] = {}
_uses_experiment_presets = True


def _store_choice(choice: str, config_paths: list[str], experiment: str | None) -> None:
    """Make the choice `<group>/<name>` load `config_paths`, and select the experiment preset.

    The user's `experiment=` overrides that selection. It would not override `experiment.*` values.
    """
    group = choice.partition("/")[0]
    defaults: list[Any] = [f"/{path}@{group}" for path in config_paths]
    defaults += [] if experiment is None else [{"override /experiment": experiment}]
    parent, _, leaf = choice.rpartition("/")
    ConfigStore.instance().store(leaf, {"defaults": defaults}, group=parent, package="_global_")


def _add_choice(choice: str, config_paths: list[str], experiment: str) -> None:
    _choices[choice] = config_paths, experiment
    _store_choice(choice, config_paths, experiment if _uses_experiment_presets else None)


def _store_schema(name: str, schema: type, values: Mapping[str, Any]) -> list[str]:
    """Returns the paths of the schema and of its values."""
    ConfigStore.instance().store(name, schema, group="schema")
    ConfigStore.instance().store(name, dict(values), group="values")
    return [f"schema/{name}", f"values/{name}"]


def interpolate_presets(values: Mapping[str, Any], bonus: str | None = None) -> dict[str, Any]:
    """Let `preset=` replace these defaults of an algorithm, or of the named bonus."""
    files = (read_config_files(f"preset/{name}") for name in list_config_files("preset"))
    sections = [file.get("preset") or {} for file in files]
    keys = {key for x in sections for key in (x if bonus is None else x.get(bonus, ()))}
    prefix = "preset" if bonus is None else f"preset.{bonus}"
    return {
        key: f"${{oc.select:{prefix}.{key},{json.dumps(x)}}}" if key in keys else x
        for key, x in values.items()
    }


def store_algorithm(name: str, schema: type, values: Mapping[str, Any]) -> None:
    _add_choice(f"algorithm/{name}", _store_schema(name, schema, values), "local")


def store_tuned_settings(name: str, base_name: str, bonus: str | None = None) -> None:
    """Give the algorithm `name` the entries of `conf/shared/tuned.yaml` for its base and bonus."""
    store = functools.partial(ConfigStore.instance().store, package="_global_")
    for experiment, sections in read_tuned_settings(base_name, bonus).items():
        for key in sections.keys() & {"model", "critic_model"}:
            group = f"tuned_{key}/{experiment}/{name}/layers"
            store("mlp", {key: sections.pop(key)}, group=group)
        store(name, sections, group=f"tuned/{experiment}")


def store_model(name: str, values: Mapping[str, Any]) -> None:
    if has_config_file(f"model/layers/{name}"):
        return  # Hydra would use an entry of the same name as that file's schema
    # BenchMARL imports the values of the options `*_class` from their paths.
    paths = {k: f"{x.__module__}.{x.__name__}" for k, x in values.items() if isinstance(x, type)}
    ConfigStore.instance().store(name, {"name": name, **values, **paths}, group="model/layers")


@functools.cache
def _store_task_schema(schema: type) -> list[str]:
    name = f"{schema.__name__}-{len(_choices)}"  # class names need not be unique
    return _store_schema(name, schema, read_default_values(schema))


def store_task(name: str, schema: type, experiment: str) -> None:
    _add_choice(f"task/{name}", _store_task_schema(schema), experiment)
    # BenchMARL looks for a task's schema in a module of this name, and warns if there is none.
    module = ModuleType(f"benchmarl.environments.{name.replace('/', '.')}")
    vars(module)["TaskConfig"] = schema
    sys.modules[module.__name__] = module


def store_task_alias(alias: str, name: str) -> None:
    _add_choice(f"task/{alias}", *_choices[f"task/{name}"])


def use_experiment_presets(enabled: bool) -> None:
    """Set whether registered algorithms and tasks replace the top-level config's `experiment`."""
    global _uses_experiment_presets
    if enabled != _uses_experiment_presets:
        _uses_experiment_presets = enabled
        for choice, entry in _choices.items():
            _add_choice(choice, *entry)


def use_vmas_preset(enabled: bool) -> None:
    """Give BenchMARL's VMAS tasks our preset, through entries that shadow their YAML files.

    Only our launcher can use them. BenchMARL's would treat the entries as schemas, and fail.
    """
    store = ConfigStore.instance()
    for task in VmasTask:
        name = task.name.lower()
        store.repo["task"].get("vmas", {}).pop(f"{name}.yaml", None)
        if enabled:
            store.store(name, read_config_files(f"task/vmas/{name}"), group="values/vmas")
            config_paths = [f"task/vmas_{name}_config", f"values/vmas/{name}"]
            _store_choice(f"task/vmas/{name}", config_paths, "vmas")

"""`KEY=VALUE` arguments, and their effect on a stored run's settings."""

import copy
import dataclasses
import re
import typing
from collections.abc import Iterable, Mapping
from typing import Any

from benchmarl.environments import TaskClass, task_config_registry
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import OmegaConf, ValidationError

from ...errors import SettingError, check_choice, get_first_line
from ...plugin import ArrayTask, MatConfig, import_user_modules
from ...plugin.multi_task import MultiTask
from ...plugin.registry import get_task_choice
from ...plugin.task_lists import (
    LIST_OPTIONS,
    LIST_SETTINGS,
    create_task,
    create_transfer_task,
    join_task_names,
    split_task_name,
)
from .run_config import RunConfig

_SECTIONS = {
    "experiment": "config",
    "algorithm": "algorithm_config",
    "model": "model_config",
    "critic_model": "critic_model_config",
}
# Options that identify a task, and so are reset when `task=` selects another.
_TASK_IDENTITY_OPTIONS = ("layout", "n_agents", "n_requests", "map_file")
# Keyword arguments that are passed on, and strings. No schema restores the type of their values.
_VERBATIM_KEY = re.compile(
    r"task\.args\b|.*_kwargs\b|(wandb|label|start_from|task\.(env|name|layout|map_file)"
    r"|algorithm\.dataset|experiment\.(project_name|save_folder|restore_file))$"
)


def is_verbatim_key(key: str) -> bool:
    """Whether the setting's value keeps its written type, so that 2.0, 2 and "2" differ."""
    return _VERBATIM_KEY.match(key.lstrip("+")) is not None


def normalise_integer_override(argument: str) -> str:
    """`key=2e6` as `key=2000000`. Hydra would parse a float, which an integer field rejects."""
    if is_verbatim_key(argument.partition("=")[0]):
        return argument
    match = re.fullmatch(r"([^=]+)=(\d+(\.\d*)?[eE]\+?\d\d?|\d+\.0+)", argument)
    return f"{match[1]}={float(match[2]):.0f}" if match and float(match[2]) % 1 == 0 else argument


def expand_critic_model_override(argument: str) -> str:
    """`critic_model=NAME` in Hydra's syntax, which selects from the group `model`."""
    return re.sub("^critic_model=", "model@critic_model=", argument)


def parse_override(argument: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([normalise_integer_override(argument)])[0]
    except HydraException:
        raise SettingError(f"Cannot parse {argument!r}. Write settings as KEY=VALUE.") from None


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    values = {}
    for argument in arguments:
        override = parse_override(argument)
        if override.is_sweep_override() or override.is_delete():
            raise SettingError(f"{argument!r} must give one value.")
        values[override.key_or_group] = override.value()
    return values


def _import_modules(value: Any) -> None:
    entries = [value] if isinstance(value, str) else value or []
    if not (isinstance(entries, list) and all(isinstance(entry, str) for entry in entries)):
        raise SettingError(f"imports={value} is not a list of modules, as in imports=[my_module].")
    import_user_modules(entries)


def apply_imports(arguments: Iterable[str]) -> list[str]:
    """Import the modules of each `imports=[...]`, and return the other arguments."""
    remaining = []
    for argument in arguments:
        if re.match(r"\+*imports=", argument):
            _import_modules(parse_overrides([argument])["imports"])
        else:
            remaining.append(argument)
    return remaining


def log_to_wandb(run_config: RunConfig, project: object) -> None:
    """Apply `wandb=[ENTITY/]PROJECT`. `wandb=true` keeps `experiment.project_name`."""
    other_names = [name for name in run_config.config.loggers if name != "wandb"]
    run_config.config.loggers = [*other_names, "wandb"] if project else other_names
    if project and project is not True:
        if not (match := re.fullmatch(r"(?:([^/]+)/)?([^/]+)", str(project))):
            raise SettingError(f"wandb={project} must be PROJECT or ENTITY/PROJECT.")
        entity, run_config.config.project_name = match.groups()
        if entity is not None:
            options = run_config.config.wandb_extra_kwargs
            run_config.config.wandb_extra_kwargs = {**options, "entity": entity}


def _apply_task_overrides(run_config: RunConfig, values: Mapping[str, Any]) -> TaskClass:
    task, current = run_config.task, get_task_choice(run_config.task)
    choice = values.get("task", current)
    config: Any = copy.deepcopy(task.config)
    if choice is None:
        raise SettingError("Cannot override task.*: the run's task is not registered. Use Python.")
    choice = join_task_names(choice if isinstance(choice, list) else split_task_name(str(choice)))
    is_same_family = isinstance(task, ArrayTask) and choice.startswith(f"{task.env_name()}/")
    if choice != current:
        if is_same_family:
            config |= {key: None for key in _TASK_IDENTITY_OPTIONS if key in config}
        else:
            config = task_config_registry[split_task_name(choice)[0]].get_task().config
    option_keys = [f"task.{name}" for name in config if name not in LIST_OPTIONS]
    options = OmegaConf.create({"task": config}, flags={"allow_objects": True})
    for key, value in values.items():
        if key.startswith("task."):
            check_choice("setting", ".".join(key.split(".")[:2]), option_keys)
            OmegaConf.update(options, key, value, merge=False)
    config = OmegaConf.to_container(options.task)
    list_settings = {key: values[key] for key in LIST_SETTINGS if key in values}
    if isinstance(task, MultiTask) and is_same_family:
        config |= ({"evaluation_tasks": []} if "task" in values else {}) | list_settings
        if (choice, config.get("evaluation_tasks", [])) != (current, task.evaluation_tasks):
            has_any_team_size = isinstance(run_config.algorithm_config, MatConfig)
            return create_transfer_task(task, choice, config, pads_teams=not has_any_team_size)
    changed_task = create_task(choice, config | list_settings)
    digest = task.config.get("map_digest")
    if digest is not None and digest == changed_task.config.get("map_digest"):
        changed_task.name = task.name  # the map file was only moved or renamed
    return changed_task


def _set_option(run_config: RunConfig, key: str, value: Any) -> None:
    section, *path = key.split(".")
    if section not in _SECTIONS or not path:
        other_names = ["seed", "task", *LIST_SETTINGS, "wandb", "checkpoint_minutes", "ranks"]
        check_choice("setting", key, [*other_names, *(f"{name}.*" for name in _SECTIONS)])
        owner, name = run_config, key
    else:
        owner = getattr(run_config, _SECTIONS[section])
        for depth, name in enumerate(path):
            names = [x.name for x in dataclasses.fields(owner)]
            prefix = ".".join([section, *path[:depth]])
            check_choice("setting", f"{prefix}.{name}", [f"{prefix}.{x}" for x in names])
            if depth < len(path) - 1:
                owner = getattr(owner, name)
                if isinstance(owner, dict):
                    owner[".".join(path[depth + 1 :])] = value
                    return
    field = name, typing.get_type_hints(type(owner))[name]
    try:
        validated = OmegaConf.structured(dataclasses.make_dataclass("Setting", [field]))
        validated[name] = value
    except ValidationError as error:
        raise SettingError(f"Cannot set {key}: {get_first_line(error)}.") from None
    setattr(owner, name, OmegaConf.to_container(validated)[name])  # type: ignore[index, call-overload]


def apply_overrides(run_config: RunConfig, values: Mapping[str, Any]) -> RunConfig:
    run_config = copy.deepcopy(run_config)
    if "experiment.max_n_iters" in values:
        run_config.config.max_n_frames = None
    task_keys = "task", *LIST_SETTINGS
    task_values = {key: x for key, x in values.items() if key.split(".")[0] in task_keys}
    if task_values:
        run_config.task = _apply_task_overrides(run_config, task_values)
    for key, value in values.items():
        if key == "wandb":
            log_to_wandb(run_config, value)
        elif key == "imports":
            _import_modules(value)
        elif key not in task_values:
            _set_option(run_config, key, value)
    return run_config

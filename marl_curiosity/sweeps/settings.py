"""A suite's settings: their dotted keys, their declared types, and their syntax in Hydra."""

import collections.abc
import dataclasses
import re
import types
import typing
from collections.abc import Collection, Iterator
from typing import Any

from ..errors import SettingError
from ..runs.config.overrides import is_verbatim_key
from ..runs.config.run_config import RunConfig

Settings = dict[str, Any]

# The keys that select the classes, and so the types, of other settings. None takes a list.
SELECTOR_KEYS = (
    "model",
    "critic_model",
    "experiment",
    "preset",
    "task.env",
    "task.map_file",
    "task.layout",
)


def flatten_settings(entries: Any, prefix: str = "") -> Settings:
    """Nested keys and dotted keys are equivalent."""
    if not isinstance(entries, dict):
        raise SettingError(f"Settings must be KEY: VALUE pairs, not {entries!r}.")
    settings: Settings = {}
    for name, value in entries.items():
        if not isinstance(name, str):
            raise SettingError(f"The key {prefix}{name} is not a string. Keys must be strings.")
        key = f"{prefix}{name}".lstrip("+")
        is_nested = isinstance(value, dict) and value
        children = flatten_settings(value, f"{key}.") if is_nested else {key: value}
        if duplicate_keys := children.keys() & settings.keys():
            raise SettingError(f"{min(duplicate_keys)} is set twice.")
        settings |= children
    return settings


def omit_keys(settings: Settings, keys: Collection[str]) -> Settings:
    return {key: value for key, value in settings.items() if key not in keys}


def format_value(value: Any, is_verbatim: bool = False) -> str:
    """In Hydra's syntax. Unless `is_verbatim`, 2.0 and "2" are both written as 2."""
    if isinstance(value, list):
        return f"[{','.join(format_value(item, is_verbatim) for item in value)}]"
    if isinstance(value, dict):
        items = (f"{key}:{format_value(item, is_verbatim)}" for key, item in value.items())
        return "{" + ",".join(items) + "}"
    if isinstance(value, float) and value.is_integer() and not is_verbatim:
        return str(int(value))
    if not isinstance(value, str):
        return "null" if value is None else str(value)
    if re.fullmatch(r"[\w./+-]+", value, re.ASCII) and not is_verbatim:
        return value
    escaped = re.sub(r"(\\*)('|$)", lambda match: 2 * match[1] + (match[2] and "\\'"), value)
    return "'" + escaped.replace("${", "\\${") + "'"


def is_keyword_argument(key: str) -> bool:
    """Whether the setting is passed to a function without a schema, so that any type is valid."""
    return re.match(r"task\.args\b|.*_kwargs\b", key) is not None


def get_override_key(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+").rpartition("@")[2]


def format_overrides(settings: Settings) -> Iterator[str]:
    for key, value in settings.items():
        if key in ("algorithm", "task", "seed"):
            raise SettingError(f"{key} is not a setting. List its values under `{key}s`.")
        may_be_new = key.startswith(("task.args.", "experiment.wandb_extra_kwargs."))
        prefix = "model@" if key == "critic_model" else "++" * may_be_new
        yield f"{prefix}{key}={format_value(value, is_verbatim_key(key))}"


def _list_union_members(annotation: Any) -> set[Any]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    members = typing.get_args(annotation) if is_union else (annotation,)
    return {typing.get_origin(member) or member for member in members}


def get_setting_types(run_config: RunConfig, key: str) -> set[Any]:
    """The types in the setting's annotation, or else that of its value. Empty if it is unknown."""
    section, *path = key.split(".")
    sections = {"task": run_config.task.config, "experiment": run_config.config}
    owner = sections.get(section) or getattr(run_config, f"{section}_config", None)
    if not path:
        owner, path = run_config, [section]
    for name in path[:-1]:
        owner = owner.get(name) if isinstance(owner, dict) else getattr(owner, name, None)
    if isinstance(owner, dict):
        return {type(owner[path[-1]])} if path[-1] in owner else set()
    annotations = typing.get_type_hints(type(owner)) if dataclasses.is_dataclass(owner) else {}
    return _list_union_members(annotations[path[-1]]) if path[-1] in annotations else set()


def accepts_list(run_config: RunConfig, key: str) -> bool:
    list_types = {list, tuple, collections.abc.Sequence, Any}
    return key == "evaluation_tasks" or not list_types.isdisjoint(
        get_setting_types(run_config, key)
    )

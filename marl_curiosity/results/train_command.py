"""Reconstructs the `train` command of a run from its recorded settings."""

import json
import re
import shlex
from typing import Any

from ..utils.config_diff import DIGEST_KEYS
from .defaults import Settings, drop_unused_settings, find_non_default_settings
from .reading import Run
from .redaction import remove_digest_suffix
from .task_lists import TRAINED_ON

_MODEL_GROUPS = {"model": "model", "critic_model": "model@critic_model"}
# Keys of free-form mappings, which Hydra adds only after a +.
_FREE_FORM_KEY = re.compile(r"task\.args\.|.*_kwargs\.")
_UNQUOTED_STRING = re.compile(r"(?!(null|true|false|inf|nan)$)[a-z_/][\w./+-]*", re.I | re.ASCII)


def _format_value(value: Any) -> str:
    """In the grammar of Hydra's overrides."""
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_format_value(x)}' for key, x in value.items())}}}"
    if not isinstance(value, str):
        return json.dumps(value)
    text = re.sub(r"^<class '([\w.]+)'>$", r"\1", remove_digest_suffix(value))
    if _UNQUOTED_STRING.fullmatch(text):
        return text
    # Backslashes are literal, except before a quote; ${ would start an interpolation.
    escaped = re.sub(r'(\\*)("|\$\{|\Z)', lambda x: 2 * x[1] + (x[2] and f"\\{x[2]}"), text)
    return f'"{escaped}"'


def find_overrides(run: Run) -> Settings:
    """The settings that differ from their defaults, or whose defaults are in a user's module."""
    settings = {
        key: value
        for key, value in (run.settings or {}).items()
        if key not in ("changes", TRAINED_ON) and key not in DIGEST_KEYS.values()
    }
    names = run.get_training_task(), run.algorithm
    placeholders = {key: x if key in _MODEL_GROUPS else object() for key, x in settings.items()}
    keys_with_defaults = find_non_default_settings(*names, placeholders).keys() | _MODEL_GROUPS
    overrides = {key: x for key, x in settings.items() if key not in keys_with_defaults}
    overrides |= find_non_default_settings(*names, settings)
    if "experiment.max_n_iters" in settings:  # flat settings omit null
        overrides.setdefault("experiment.max_n_frames", settings.get("experiment.max_n_frames"))
    return drop_unused_settings(run.algorithm, dict(sorted(overrides.items())))


def format_train_command(run: Run) -> str:
    """One line for a POSIX shell. An input file has its name only, without its directory."""
    if run.evaluation_overrides is not None:
        return shlex.join(["marl-curiosity", "evaluate", "RUN_DIR", *run.evaluation_overrides])
    overrides = {"algorithm": run.algorithm, "task": run.task_choice or run.task}
    arguments = [f"imports={_format_value(run.imports)}"] if run.imports else []
    for key, value in (overrides | find_overrides(run)).items():
        if key in _MODEL_GROUPS:
            key, value = _MODEL_GROUPS[key], f"layers/{value}"
        elif _FREE_FORM_KEY.match(key):
            key, value = f"++{key}", None if value == "None" else value
        arguments.append(f"{key}={_format_value(value)}")
    arguments += [f"label={_format_value(run.label)}"] if run.label else []
    return shlex.join(["marl-curiosity", "train", *arguments, f"seed={run.seed}"])

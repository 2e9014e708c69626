"""The names of tasks and rows. A name without options belongs to the default settings."""

import hashlib
import json
import re
from collections.abc import Collection
from typing import Any

from ..utils.config_diff import DIGEST_KEYS, find_differing_keys
from .defaults import (
    Settings,
    drop_unused_settings,
    find_non_default_settings,
    get_algorithm_defaults,
)
from .reading import Run
from .task_lists import TRAINED_ON

FOREIGN_MARKER = "†"
PRETRAINED_MARKER = "(pre-trained)"

_MAX_KEY_COUNT, _MAX_ENTRY_LENGTH = 3, 60
# These are in a name only where they distinguish two rows. Other columns show the budget and the
# action selection, and the task's name or `PRETRAINED_MARKER` implies the rest.
_IMPLIED_KEY = re.compile(
    r"experiment\.(max_n_|evaluation|\w+_device$)"
    r"|(model|algorithm\.dataset|task\.(map_file|structured_observations)|.*_digest)$"
)
_KEYS_IN_TASK_NAME = {
    "rware": ("task.layout", "task.n_agents", "task.n_requests"),
    "lbf": ("task.size", "task.sight", "task.n_agents", "task.n_food"),
    **dict.fromkeys(("pettingzoo", "gymnasium"), ("task.env", "task.name")),
}
# The end of a custom task's derived name. The options that it is a digest of are shown instead.
_ARGUMENTS_DIGEST = re.compile(r"(?<=/)(custom_\w+)_args_[0-9a-f]{8}$")


def format_value(value: Any) -> str:
    if isinstance(value, str) and value.isprintable():
        return re.sub(r"^<class '[\w.]*\.(\w+)'>$", r"\1", value)
    return json.dumps(value, separators=(",", ":"))


def describe_changes(reference: Settings, settings: Settings) -> str:
    return "; ".join(
        f"{key} is {format_value(settings.get(key))}, not {format_value(reference.get(key))}"
        for key in find_differing_keys([reference, settings])
    )


def _append_options(name: str, options: Settings) -> str:
    """An abbreviated list ends in a hash, so that different options never share a name."""
    entries = [
        f"{re.sub(r'^(algorithm|experiment|model|task)[.]', '', key)}={format_value(value)}"
        for key, value in options.items()
    ]
    abbreviated_entries = [entry[:_MAX_ENTRY_LENGTH] for entry in entries]
    if len(entries) > _MAX_KEY_COUNT:
        abbreviated_entries[_MAX_KEY_COUNT - 1 :] = [f"{len(entries) - _MAX_KEY_COUNT + 1} more"]
    if abbreviated_entries != entries:
        abbreviated_entries[-1] += (
            f" #{hashlib.sha256(json.dumps(entries).encode()).hexdigest()[:4]}"
        )
    return f"{name} [{', '.join(abbreviated_entries)}]" if abbreviated_entries else name


def find_non_default_options(run: Run) -> Settings:
    settings = find_non_default_settings(run.get_training_task(), run.algorithm, run.settings or {})
    return drop_unused_settings(run.algorithm, settings)


def _select_options(run: Run, is_task: bool) -> Settings:
    keys_in_name = _KEYS_IN_TASK_NAME.get(run.task.partition("/")[0], ())
    return {
        key: value
        for key, value in find_non_default_options(run).items()
        if key.startswith("task.") == is_task
        and not (_IMPLIED_KEY.match(key) or key in keys_in_name)
    }


def remove_arguments_digest(task: str) -> str:
    """The name that a custom task has for any `task.args`."""
    return _ARGUMENTS_DIGEST.sub(r"\1", task)


def format_task_name(run: Run) -> str:
    options = _select_options(run, is_task=True)
    if "task.name" in (run.settings or {}):  # `format_variant_names` adds the arguments that differ
        options = {key: x for key, x in options.items() if not key.startswith("task.args.")}
    if run.return_basis != "agents":
        options["return"] = f"mean over {run.return_basis}"
    return _append_options(remove_arguments_digest(run.task), options)


def format_method_name(run: Run, shared_keys: Collection[str], notes: list[str]) -> str:
    """The run's label, or its algorithm with the non-default options other than `shared_keys`."""
    if run.settings is None:
        return f"{run.algorithm} {FOREIGN_MARKER}"
    options = {k: x for k, x in _select_options(run, is_task=False).items() if k not in shared_keys}
    for change in run.settings.get("changes", ()):
        for key, value in change["before"].items():
            if not _IMPLIED_KEY.match(key):
                options[f"{key} until frame {change['frames']}"] = value
    model = drop_unused_settings(run.algorithm, run.settings).get("model", "mlp")
    base_name = run.algorithm if model == "mlp" else f"{run.algorithm} + {model}"
    name = _append_options(base_name, options)
    is_labelled = run.label not in (None, "", run.algorithm)
    if is_labelled:
        is_algorithm_name = get_algorithm_defaults(str(run.label)) is not None
        name = f"{run.label} ({run.algorithm})" if is_algorithm_name else str(run.label)
    if is_labelled or len(options) > _MAX_KEY_COUNT:
        entries = ", ".join(f"{key}={format_value(value)}" for key, value in options.items())
        notes.append(f"{name} is {base_name} with {entries or 'its default options'}.")
    annotations = ["task token"] * bool(run.settings.get("task_token"))
    if TRAINED_ON in run.settings:
        annotations.insert(0, f"trained on {run.get_training_task().partition('/')[2]}")
    name += f" ({', '.join(annotations)})" if annotations else ""
    has_dataset = run.settings.get("algorithm.dataset") and run.settings.get(
        "algorithm.offline_steps"
    )
    return f"{name} {PRETRAINED_MARKER}" if has_dataset or "start_from" in run.settings else name


def format_variant_names(
    name: str, variants: list[Settings], notes: list[str], location: str
) -> list[str]:
    """The first variant has `name`, and the others append their differences from it.

    An input file has no default, so all variants show it if they differ in it.
    """
    input_keys = [key for key in find_differing_keys(variants) if key in DIGEST_KEYS]
    names: list[str] = []
    for settings in variants:
        keys = [*input_keys, *find_differing_keys([variants[0], settings])]
        variant_name = _append_options(name, {key: settings.get(key) for key in keys})
        names.append(f"{variant_name} #{len(names) + 1}" if variant_name in names else variant_name)
        if changes := describe_changes(variants[0], settings):
            notes.append(f"{names[-1]} is not pooled with {names[0]}{location}: {changes}.")
    return names

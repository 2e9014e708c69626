"""Compares a run's settings with the defaults in our and BenchMARL's YAML files."""

from typing import Any

from ..utils.config_diff import flatten_config
from ..utils.packaged_configs import (
    has_config_file,
    read_catalog,
    read_config_files,
    read_tuned_settings,
)

Settings = dict[str, Any]

# Flat settings omit null. Any other absent option is newer than the run.
_NULLABLE_KEYS = {
    "algorithm.final_entropy_coef",
    "algorithm.credit_assignment",
    "algorithm.termination_cost",
    "algorithm.position_features",
    "algorithm.bonus.decay_frames",
    "algorithm.bonus.decay_rewards",
    "algorithm.bonus.imitation_coef",
    "algorithm.bonus.shared_noise",
    "algorithm.bonus.offset",
    "experiment.clip_grad_val",
}


def _split_bonus(algorithm: str) -> tuple[str, str | None]:
    for bonus in read_catalog()["bonuses"]:
        if algorithm.endswith(f"_{bonus}"):
            return algorithm.removesuffix(f"_{bonus}"), bonus
    return algorithm, None


def get_algorithm_defaults(algorithm: str) -> Settings | None:
    """`None` unless the algorithm and its bonus are built in."""
    catalog, (base, bonus) = read_catalog(), _split_bonus(algorithm)
    if base not in catalog["algorithms"]:
        return None
    values = read_config_files(*catalog["algorithms"][base]["yaml_files"])
    return values | {"bonus": read_config_files(*catalog["bonuses"][bonus])} if bonus else values


def drop_unused_settings(algorithm: str, settings: Settings) -> Settings:
    """Without the models that `algorithm` never builds."""
    entry = read_catalog()["algorithms"].get(_split_bonus(algorithm)[0], {})
    sections = entry.get("unused_models", ())
    return {key: x for key, x in settings.items() if key.partition(".")[0] not in sections}


def _find_task_files(task: str) -> tuple[list[str], str] | None:
    """The files with the task's options, and its experiment preset."""
    task = task.partition("+")[0]  # a list has the defaults of its first task
    family = task.partition("/")[0]
    if has_config_file(f"task/{task}"):  # BenchMARL's
        return [f"task/{task}"], "vmas" if family == "vmas" else "local"
    # Options can change a task's recorded name, which then has its family's defaults.
    groups = [x for x in read_catalog()["tasks"].get(family, ()) if x["defaults"]]
    if not groups:
        return None
    group = next((x for x in groups if task.partition("/")[2] in x["names"]), groups[0])
    return group["defaults"]["yaml_files"], group["defaults"]["experiment"]


def _get_defaults(task: str, algorithm: str, settings: Settings) -> dict[str, Settings]:
    """By section. A section is absent if its class is the user's own."""
    sections, tuned = {}, {}
    if task_files := _find_task_files(task):
        yaml_files, experiment = task_files
        sections["task"] = read_config_files(*yaml_files)
        sections["experiment"] = read_config_files(f"experiment/{experiment}")
        tuned = read_tuned_settings(*_split_bonus(algorithm)).get(experiment, {})
    if (algorithm_defaults := get_algorithm_defaults(algorithm)) is None:
        return sections
    for section in ("model", "critic_model"):
        if has_config_file(name := f"model/layers/{settings.get(section)}"):
            sections[section] = {k: x for k, x in read_config_files(name).items() if k != "name"}
    sections["algorithm"] = algorithm_defaults
    for section, values in tuned.items():
        if not section.endswith("model") or settings.get(section) == "mlp":
            sections[section] |= {
                key: sections[section][key] | x if isinstance(x, dict) else x
                for key, x in values.items()
            }
    return sections


def find_non_default_settings(task: str, algorithm: str, settings: Settings) -> Settings:
    """The entries of the flat `settings` that `train algorithm=... task=...` would not give."""
    sections = _get_defaults(task, algorithm, settings)
    defaults = flatten_config({"settings": sections}) | {"model": "mlp", "critic_model": "mlp"}
    settings = dict.fromkeys(_NULLABLE_KEYS & defaults.keys()) | settings

    def is_default(key: str, value: Any) -> bool:
        if key.endswith("_class"):  # the YAML has an alias, such as torch.nn.Tanh
            return str(value).endswith(f".{str(defaults.get(key)).rpartition('.')[2]}'>")
        return bool(value == defaults.get(key))

    return {
        key: value
        for key, value in sorted(settings.items())
        if (key in defaults or key.partition(".")[0] in sections) and not is_default(key, value)
    }

"""The Hydra app behind `marl-curiosity train`."""

import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import hydra
from benchmarl import hydra_config
from benchmarl.environments import TaskClass
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import ValueType
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..errors import RunError, SettingError, check_choice, get_first_line, wrap_errors
from ..plugin.task_lists import LIST_SETTINGS, create_task
from .config import overrides
from .config.choices import check_names, is_plain_run, resolve_task_lists
from .config.run_config import RunConfig
from .config.unused_settings import reset_unused_settings
from .config.user_config import apply_user_config
from .console import train_and_report
from .experiment import Experiment

_MODULE, _CONFIG = "marl_curiosity.conf", "marl_curiosity"


class _SharedRepository(dict[str, Any]):
    """Hydra deep-copies its whole config store to compose one config, which takes a second.

    Sharing is safe, since the store copies each config that it loads.
    """

    def __deepcopy__(self, memo: Any) -> Self:
        return self


ConfigStore.instance().repo = _SharedRepository(ConfigStore.instance().repo)


def _create_task(config: DictConfig, name: str) -> TaskClass:
    values = {key: config[key] for key in LIST_SETTINGS if key in config}
    options: Any = OmegaConf.to_container(OmegaConf.create(values))
    if "+" not in name and not any(options.values()):
        return hydra_config.load_task_config_from_hydra(config.task, name)
    task_options: Any = OmegaConf.to_container(config.task, resolve=True, throw_on_missing=True)
    return create_task(name, task_options | options)


def _create_run_config(config: DictConfig, task_name: str, arguments: list[str]) -> RunConfig:
    with wrap_errors("apply the settings"):
        run_config = RunConfig(
            _create_task(config, task_name),
            hydra_config.load_algorithm_config_from_hydra(config.algorithm),
            hydra_config.load_model_config_from_hydra(config.model),
            config.seed,
            hydra_config.load_experiment_config_from_hydra(config.experiment),
            hydra_config.load_model_config_from_hydra(config.critic_model),
            config.get("start_from"),
            config.get("checkpoint_minutes", RunConfig.checkpoint_minutes),
            None if config.get("label") is None else str(config.label),
            config.get("ranks", RunConfig.ranks),
        )
    if not isinstance(run_config.seed, int):
        raise SettingError(f"seed must be an integer, not {run_config.seed!r}.")
    if run_config.start_from is not None:
        run_config.start_from = str(Path(str(run_config.start_from)).expanduser().resolve())
    if config.get("wandb") is not None:
        overrides.log_to_wandb(run_config, config.wandb)
    # A preset serves several algorithms, and each takes the settings that it uses.
    return reset_unused_settings(run_config, arguments) if "preset" in config else run_config


def _compose_config(arguments: list[str]) -> DictConfig:
    with hydra.initialize_config_module(_MODULE, version_base=None):
        return hydra.compose(_CONFIG, arguments, return_hydra_config=True)


def _list_keys(config: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    for name in config.keys() - {"hydra", "preset"}:
        yield f"{prefix}{name}"
        if isinstance(config[name], dict):
            yield from _list_keys(config[name], f"{prefix}{name}.")


def _compose_checked_config(arguments: list[str]) -> DictConfig:
    """Hydra's config, or one short message. Hydra's own would suggest adding a mistyped key."""
    if malformed := [x for x in arguments if "=" not in x and not x.startswith("~")]:
        raise SettingError(f"Cannot parse {malformed[0]!r}. Write settings as KEY=VALUE.")
    try:
        return _compose_config(arguments)
    except (HydraException, OmegaConfBaseException) as error:
        if match := re.match(r"Could not override '([^']+)'", str(error)):
            groups = [x for x in arguments if "." not in x.split("=")[0] and match[1] not in x]
            values: Any = OmegaConf.to_container(_compose_config(groups))
            if ".".join(match[1].split(".")[:-1]) in ("task.args", "experiment.wandb_extra_kwargs"):
                raise SettingError(f"To add {match[1]}, write +{match[1]}=...") from None
            check_choice("setting", match[1], list(_list_keys(values)))
        if key := getattr(error.__cause__, "full_key", None):
            raise SettingError(f"Cannot set {key}: {get_first_line(error.__cause__)}.") from None  # type: ignore[arg-type]
        raise SettingError(f"Cannot apply the settings: {get_first_line(error)}.") from None


def _normalise_arguments(arguments: list[str]) -> list[str]:
    """In Hydra's syntax. `preset` is not in the defaults list, so Hydra needs a + before it."""
    arguments = [overrides.expand_critic_model_override(resolve_task_lists(x)) for x in arguments]
    return [
        re.sub("^preset=", "+preset=", overrides.normalise_integer_override(x)) for x in arguments
    ]


def compose_run_config(arguments: list[str]) -> RunConfig:
    """The run that `marl-curiosity train` would start with these arguments."""
    arguments = _normalise_arguments(overrides.apply_imports(arguments))
    check_names(arguments)
    config = _compose_checked_config(arguments)
    task = OmegaConf.select(config, "hydra.runtime.choices.task")
    return _create_run_config(config, task, arguments)


@hydra.main(version_base=None, config_path=f"pkg://{_MODULE}", config_name=_CONFIG)
def _run_job(config: DictConfig) -> float | None:
    """Returns the final score, which Hydra's sweepers optimise, or `None` without evaluation."""
    choices = HydraConfig.get().runtime.choices
    try:
        run_config = _create_run_config(config, choices["task"], HydraConfig.get().overrides.task)
        with wrap_errors(f"set up {choices['algorithm']} on {choices['task']}"):
            experiment = Experiment(**run_config.get_arguments())
        train_and_report(experiment, f" and the preset experiment={choices['experiment']}")
    except (SettingError, RunError) as error:
        sys.exit(f"Error: {error}")  # Hydra would add a traceback
    return next((x.mean().item() for x in experiment.get_scores().values.values()), None)


def _select_first_job(arguments: list[str]) -> Iterator[str]:
    """The overrides of a multirun's first job, without those that sweep over a function."""
    for argument in (x for x in arguments if not x.startswith(("-", "hydra"))):
        override = overrides.parse_override(argument)
        if not override.is_sweep_override():
            yield argument
        elif override.value_type is ValueType.SIMPLE_CHOICE_SWEEP:
            yield f"{override.get_key_element()}={next(override.sweep_string_iterator())}"


def run_training_command(arguments: list[str]) -> None:
    """Run Hydra on command-line arguments."""
    arguments = apply_user_config(_normalise_arguments(overrides.apply_imports(arguments)))
    check_names(arguments)
    if is_plain_run(arguments):
        is_multirun = {"-m", "--multirun"} & set(arguments)
        _compose_checked_config(list(_select_first_job(arguments)) if is_multirun else arguments)
    original_argv, sys.argv = (
        sys.argv,
        [sys.argv[0], *arguments],
    )  # Hydra reads them from there only
    try:
        _run_job()
    finally:
        sys.argv = original_argv

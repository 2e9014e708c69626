"""The names that `algorithm=`, `task=` and the other groups accept."""

import re

from benchmarl.algorithms import algorithm_config_registry
from benchmarl.environments import task_config_registry
from benchmarl.models import model_config_registry
from hydra.core.override_parser.types import Transformer, ValueType

from ...errors import SettingError, check_choice
from ...plugin.task_lists import join_task_names, store_task_list
from ...utils.packaged_configs import list_config_files
from .overrides import parse_override

# With these, names may come from the user's own files, and Hydra is left to check them.
_OTHER_SOURCES = re.compile(r"--config-|-c[dnp]$|\+*hydra\.searchpath")
_NO_RUN = re.compile(r"--(hydra-help|info|cfg|shell-completion|version)|-(i|c|sc)$")


def list_choices(group: str) -> list[str]:
    registries = {"algorithm": algorithm_config_registry, "task": task_config_registry}
    if group in registries:
        return list(registries[group])
    models = [f"layers/{name}" for name in model_config_registry] if group == "model" else []
    return sorted({*list_config_files(group), *models})


def is_plain_run(arguments: list[str]) -> bool:
    """Whether these arguments start runs from our own configs, with literal names."""
    flags = {x for x in arguments if x.startswith("-")} - {"-m", "--multirun"}
    has_functions = any("(" in x and "." not in x.split("=")[0] for x in arguments)
    return not (flags or has_functions or any(map(_OTHER_SOURCES.match, arguments)))


def _list_selected_names(argument: str) -> list[str]:
    """The names that `GROUP=NAME` or `GROUP=NAME,NAME` selects. Hydra checks any other form."""
    override = parse_override(argument)
    if override.is_choice_sweep() and override.value_type is not ValueType.GLOB_CHOICE_SWEEP:
        return [str(x) for x in override.sweep_iterator(Transformer.str)]
    value = override.value()
    return [str(value)] if isinstance(value, str | int | float) else []


def resolve_task_lists(argument: str) -> str:
    """`task=[a,b]`, also as a value of a multirun, with the name under which Hydra then has it."""
    if not re.match(r"task=.*[\[+]", argument) or "(" in argument:
        return argument
    override = parse_override(argument)
    values = override.sweep_iterator() if override.is_sweep_override() else [override.value()]
    names = [join_task_names(x) if isinstance(x, list) else str(x) for x in values]
    for name in names:
        if "+" in name:
            store_task_list(name)
    return f"task={','.join(names)}"


def check_names(arguments: list[str]) -> None:
    """Refuse an unknown or missing name with a short message. Hydra would list every option."""
    if any(map(_OTHER_SOURCES.match, arguments)):
        return
    by_key = {x.lstrip("+").partition("=")[0]: x for x in arguments if "=" in x}
    for key in ("algorithm", "task", "model", "model@critic_model", "experiment", "preset"):
        for name in _list_selected_names(by_key[key]) if key in by_key else ():
            choices = list_choices(key.partition("@")[0])
            if not (key == "task" and "+" in name):  # `resolve_task_lists` checks those
                check_choice(key.rpartition("@")[2], name.removesuffix(".yaml"), choices)
    required_groups = ["task"] if "preset" in by_key else ["algorithm", "task"]
    missing = [f"{group}=NAME" for group in required_groups if group not in by_key]
    if missing and not any(map(_NO_RUN.match, arguments)):
        raise SettingError(
            f"Missing {' and '.join(missing)}, as in: algorithm=mat task=rware/tiny-4ag-hard. "
            "`marl-curiosity list` shows the choices."
        )

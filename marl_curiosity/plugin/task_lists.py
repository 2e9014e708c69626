"""The names of task lists, and the creation of a task from its name and options.

`task=[rware/tiny-4ag,rware/small-2ag]` has the name `rware/tiny-4ag+small-2ag`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from benchmarl.environments import TaskClass, task_config_registry

from ..errors import SettingError, check_choice
from . import hydra_store
from .array_task import ArrayTask
from .multi_task import MultiTask
from .registry import TaskEntry

MAX_TASK_COUNT = 256
# The user sets these at the top level, and a run stores them with the task's options.
LIST_SETTINGS = "evaluation_tasks", "task_token"
LIST_OPTIONS = *LIST_SETTINGS, "training_tasks", "team_size"


def split_task_name(name: str) -> list[str]:
    """The full names of a list's tasks. A single task gives a list of one."""
    family, separator, names = name.partition("/")
    return [f"{family}{separator}{x}" for x in names.split("+")]


def _check_task_names(key: str, names: Any) -> None:
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise SettingError(f"{key} must be a list of task names, not {names!r}.")
    if len(names) > MAX_TASK_COUNT:
        raise SettingError(f"{key} has {len(names)} tasks; the limit is {MAX_TASK_COUNT}.")
    for name in names:
        check_choice("task", name, task_config_registry)


def _check_compatible_tasks(names: Sequence[str]) -> None:
    first = task_config_registry[names[0]]
    for index, name in enumerate(names):
        entry = task_config_registry[name]
        if name in names[:index]:
            raise SettingError(f"{name} is listed twice in task and evaluation_tasks.")
        if not isinstance(entry, TaskEntry):
            raise SettingError(f"{name} is not built on a Simulator, which a task list needs.")
        families = {x.partition("/")[0] for x in (name, names[0])}
        if len(families) > 1 or entry.config_class is not first.config_class:
            raise SettingError(
                f"{name} and {names[0]} must be of one family, with the same task.* options."
            )


def join_task_names(names: Any) -> str:
    """The name of the list `names`."""
    _check_task_names("task", names)
    if not names:
        raise SettingError("task=[] has no tasks.")
    if len(names) > 1:
        _check_compatible_tasks(names)
    return "+".join([names[0], *(name.partition("/")[2] for name in names[1:])])


def store_task_list(name: str) -> None:
    """Let Hydra select the list `name`, with the options and the preset of its first task."""
    names = split_task_name(name)
    join_task_names(names)
    hydra_store.store_task_alias(name, names[0])


def _create_member(name: str, options: Mapping[str, Any]) -> ArrayTask:
    task = task_config_registry[name].get_task(dict(options))
    if not isinstance(task, ArrayTask):
        raise SettingError(f"{name} is not built on a Simulator, which a task list needs.")
    if (own_name := f"{task.env_name()}/{task.name}") != name:
        raise SettingError(
            f"The task.* options change {name} into {own_name}. A task list takes only options "
            "that keep each task's name; register_task adds a variant under a name of its own."
        )
    return task


def create_task(name: str, options: Mapping[str, Any]) -> TaskClass:
    """The registered task `name`, or a list of tasks, such as `"rware/tiny-2ag+small-5ag"`.

    `options` may have the `task.*` options, `evaluation_tasks` and `task_token`.

    Examples:
        >>> task = create_task("rware/tiny-2ag+small-5ag", {"task_token": True})
        >>> task.make_env(8, 0, None).reset()["agents", "observation"].shape
        torch.Size([8, 5, 73])
    """
    names = split_task_name(name)
    list_options = {key: options[key] for key in LIST_OPTIONS if options.get(key)}
    task_options = {key: x for key, x in options.items() if key not in LIST_OPTIONS}
    _check_task_names("task", names)
    _check_task_names("evaluation_tasks", unseen := list_options.get("evaluation_tasks", []))
    if not isinstance(options.get("task_token", False), bool):
        raise SettingError(f"task_token must be true or false, not {options['task_token']!r}.")
    training_tasks = list_options.get("training_tasks", names)
    if "task_token" in list_options and len(training_tasks) == 1:
        raise SettingError("task_token=true has no effect with one task. Set task=[a,b,...].")
    if len(names) == 1 and not list_options:
        return task_config_registry[name].get_task(task_options)
    _check_compatible_tasks([*names, *unseen])
    all_names = dict.fromkeys([*training_tasks, *names, *unseen])
    _check_compatible_tasks(list(all_names))
    return MultiTask({x: _create_member(x, task_options) for x in all_names}, names, list_options)


def create_transfer_task(
    trained: MultiTask, name: str, options: Mapping[str, Any], pads_teams: bool
) -> TaskClass:
    """The task or list `name`, with the padding that a policy had on `trained`, if it needs any.

    `pads_teams` is for a policy whose actions may depend on the number of padding agents.
    """
    options = {**options, "training_tasks": trained.training_tasks, "team_size": None}
    task: MultiTask = create_task(name, options)
    if pads_teams and task.padding.n_agents < trained.padding.n_agents:
        return create_task(name, options | {"team_size": trained.padding.n_agents})
    is_unpadded = list(task.padding.shapes) == [name] and task.padding.is_identity(name)
    return task.members[name] if is_unpadded else task


def create_stored_task(name: str, options: Mapping[str, Any]) -> TaskClass:
    """The task of a stored run. Options that are newer than the run get their `legacy_values`."""
    entry = task_config_registry.get(split_task_name(name)[0])
    config_class = entry.config_class if isinstance(entry, TaskEntry) else None
    return create_task(name, {**getattr(config_class, "legacy_values", {}), **(options or {})})

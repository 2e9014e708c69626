"""Splits the result of a run on several tasks into one result for each task."""

import dataclasses
from typing import Any

# A setting of the results for single tasks: the name of the list that the policy was trained on.
TRAINED_ON = "trained_on"

_LIST_SETTINGS = "task.evaluation_tasks", "task.task_token"
_PADDING_SETTINGS = "task.training_tasks", "task.team_size"


def split_by_task(run: Any) -> list[Any]:
    """`run`, and a `Run` for each other task that has metrics named `<family>/<task>/<metric>`."""
    if run.settings is None:
        return [run]
    # These describe the method, so that a task's table has it beside the specialists.
    settings = {
        key.removeprefix("task.") if key in _LIST_SETTINGS else key: x
        for key, x in run.settings.items()
        if key not in _PADDING_SETTINGS
    }
    metrics_by_task: dict[str, dict[str, list[float]]] = {}
    for name, values in run.metrics.items():
        task, _, metric = name.rpartition("/") if name.count("/") == 2 else ("", "", name)
        metrics_by_task.setdefault(task, {})[metric] = values
    own_run = dataclasses.replace(run, metrics=metrics_by_task.pop("", {}), settings=settings)
    changes = {
        "settings": settings | {TRAINED_ON: run.task},
        "task_choice": run.task_choice or run.task,
    }
    return [own_run] + [
        dataclasses.replace(run, task=task, metrics=metrics, **changes)
        for task, metrics in metrics_by_task.items()
        if task != run.task
    ]

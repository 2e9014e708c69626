"""Gives the datasets of single tasks the shapes of a task list."""

from collections.abc import Callable
from typing import Any

import torch
from benchmarl.environments import TaskClass
from tensordict import TensorDict, TensorDictBase
from torch.nn import functional

from ..datasets import Dataset
from ..envs.padding import OBSERVATION, Padding
from ..envs.simulator import GROUP
from ..errors import SettingError
from .multi_task import MultiTask


def _pad_shard(shard: TensorDictBase, task: str, padding: Padding) -> TensorDictBase:
    shapes, team = padding.shapes[task], shard[GROUP]
    arrays = padding.create_arrays(len(shard))
    padding.write_rows(arrays, slice(None), task, {key: shard[key].numpy() for key in shapes.keys})
    for name in ("reward", "return_to_go"):
        arrays[GROUP, name] = padding.pad_rewards(team[name].numpy())
    action = functional.pad(team["action"], (0, padding.n_agents - shapes.n_agents))
    padded = shard.exclude(GROUP).set(GROUP, TensorDict({"action": action}, action.shape))
    return padded.update({key: torch.from_numpy(x) for key, x in arrays.items()})


def pad_dataset(
    dataset: Dataset, task: TaskClass, describe_team: Callable[[str], dict[str, Any]]
) -> None:
    """If `task` is a list, replace each shard of one of its tasks with a padded copy in memory."""
    training_tasks = task.training_tasks if isinstance(task, MultiTask) else None
    for index, (shard, metadata) in enumerate(zip(dataset.shards, dataset.metadata, strict=True)):
        name, padded_for = metadata["task"], metadata.get("training_tasks")
        if padded_for == training_tasks:
            continue
        prefix = f"The dataset {metadata['path']}, from {name}, does not fit this task:"
        if padded_for is not None:
            raise SettingError(f"{prefix} it is padded for task=[{','.join(padded_for)}].")
        if (shapes := task.padding.shapes.get(name)) is None:
            raise SettingError(f"{prefix} {name} is in neither task nor evaluation_tasks.")
        expected = [shapes.n_agents, len(shapes.feature_names)]
        if (shape := list(shard[OBSERVATION].shape[1:])) != expected:
            raise SettingError(f"{prefix} its observations are {shape}, not {expected}.")
        dataset.shards[index] = _pad_shard(shard, name, task.padding)
        dataset.metadata[index] = metadata | {"groups": {GROUP: describe_team(GROUP)}}

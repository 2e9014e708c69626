"""Pads the teams, observations and actions of several tasks to common shapes."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from ..errors import SettingError
from .simulator import GROUP, Key, Simulator

OBSERVATION, ACTION_MASK, ALIVE, IS_PADDING = (
    (GROUP, name) for name in ("observation", "action_mask", "mask", "is_padding")
)
STATE = ("state",)


class _TaskShapes(NamedTuple):
    n_agents: int
    n_actions: int
    feature_names: list[Hashable]
    state_size: int
    keys: set[Key]


def _read_shapes(simulator: Simulator) -> _TaskShapes:
    arrays = simulator.observe()
    if other_keys := arrays.keys() - {OBSERVATION, ACTION_MASK, ALIVE, STATE}:
        raise SettingError(
            f"Cannot pad the entry {min(other_keys)} of the simulator {simulator.name}."
        )
    state_size = arrays[STATE].shape[1] if STATE in arrays else 0
    names = simulator.list_feature_names()
    return _TaskShapes(simulator.n_agents, simulator.n_actions, names, state_size, set(arrays))


def _create_column_index(columns: list[int]) -> slice | np.ndarray:
    """A slice for the first columns, since NumPy assigns to it several times as fast."""
    return slice(len(columns)) if columns == list(range(len(columns))) else np.array(columns)


class Padding:
    """The common shapes of several tasks.

    An observation has a column for each of the training tasks' `list_feature_names`, and is zero
    in those that its own task lacks. Padding agents follow the team. They are dead (`mask`), are
    marked by `is_padding`, and have only action 0.

    Args:
        simulators: by name, those of the tasks to pad, after a reset.
        training_simulators: likewise for the tasks that define the features and the actions.
        task_token: whether observations and states end in the one-hot index of the training task.
            It is zero for any other task.
        n_agents: the padded team size. With `None`, it is that of the largest team.
    """

    def __init__(
        self,
        simulators: Mapping[str, Simulator],
        training_simulators: Mapping[str, Simulator],
        *,
        task_token: bool = False,
        n_agents: int | None = None,
    ) -> None:
        shapes = {task: _read_shapes(simulator) for task, simulator in simulators.items()}
        training_tasks = list(training_simulators)
        training_shapes = list(map(_read_shapes, training_simulators.values()))
        names = dict.fromkeys(name for x in training_shapes for name in x.feature_names)
        columns = {name: index for index, name in enumerate(names)}
        self.n_features = len(columns)
        self.n_actions = max(x.n_actions for x in training_shapes)
        for task, own in shapes.items():
            missing_names = [name for name in own.feature_names if name not in columns]
            if missing_names or own.n_actions > self.n_actions:
                part = (
                    f"feature {missing_names[0]}" if missing_names else f"action {self.n_actions}"
                )
                raise SettingError(
                    f"{task} has the {part}, which none of {', '.join(training_tasks)} has, so "
                    "the policy has no weights for it."
                )
        self.columns = {
            task: _create_column_index([columns[name] for name in own.feature_names])
            for task, own in shapes.items()
        }
        self.token_tasks = training_tasks if task_token else []
        self.shapes = shapes
        self.state_size = max(x.state_size for x in (*training_shapes, *shapes.values()))
        self.n_agents = n_agents or max(x.n_agents for x in shapes.values())
        self.keys = set.union(*(x.keys for x in shapes.values()))
        if any(x.n_agents < self.n_agents for x in shapes.values()):
            self.keys |= {ACTION_MASK, ALIVE, IS_PADDING}
        if any(x.n_actions < self.n_actions for x in shapes.values()):
            self.keys.add(ACTION_MASK)

    def is_identity(self, task: str) -> bool:
        """Whether a policy's inputs and actions are the same with and without padding."""
        own = self.shapes[task]
        return (
            (own.n_agents, own.n_actions) == (self.n_agents, self.n_actions)
            and isinstance(self.columns[task], slice)
            and len(own.feature_names) == self.n_features
            and not self.token_tasks
        )

    def create_arrays(self, row_count: int) -> dict[Key, np.ndarray]:
        """Arrays for `write_rows`, in which every agent is padding."""
        team_shape, token_size = (row_count, self.n_agents), len(self.token_tasks)
        arrays = {
            OBSERVATION: np.zeros((*team_shape, self.n_features + token_size), np.float32),
            ACTION_MASK: np.zeros((*team_shape, self.n_actions), bool),
            ALIVE: np.zeros(team_shape, bool),
            IS_PADDING: np.ones(team_shape, bool),
            STATE: np.zeros((row_count, self.state_size + token_size), np.float32),
        }
        arrays[ACTION_MASK][..., 0] = True
        return {key: x for key, x in arrays.items() if key in self.keys}

    def write_rows(
        self,
        padded: Mapping[Key, np.ndarray],
        rows: slice,
        task: str,
        own: Mapping[Key, np.ndarray],
    ) -> None:
        """Copy `own`, a result of the task's `observe`, into `rows` of `padded`."""
        shapes = self.shapes[task]
        team = {key: x[rows, : shapes.n_agents] for key, x in padded.items() if key != STATE}
        team[OBSERVATION][..., self.columns[task]] = own[OBSERVATION]
        if ACTION_MASK in team:
            team[ACTION_MASK][..., : shapes.n_actions] = own.get(ACTION_MASK, True)
        if ALIVE in team:
            team[ALIVE][:] = own.get(ALIVE, True)
        if IS_PADDING in team:
            team[IS_PADDING][:] = False
        if STATE in own:
            padded[STATE][rows, : shapes.state_size] = own[STATE]
        if task in self.token_tasks:
            token_index = self.token_tasks.index(task)
            team[OBSERVATION][..., self.n_features + token_index] = 1
            if STATE in padded:
                padded[STATE][rows, self.state_size + token_index] = 1

    def pad_rewards(self, reward: np.ndarray) -> np.ndarray:
        """`[rows, agents, ...]`. Padding gets the team's mean, so means over agents are kept."""
        count = self.n_agents - reward.shape[1]
        return np.concatenate([reward, reward.mean(1, keepdims=True).repeat(count, 1)], 1)

"""`task=[a,b]`, `evaluation_tasks` and `task_token`: one policy on several tasks of a family."""

import copy
import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from torchrl.envs import EnvBase, Transform

from ..envs import ArrayEnv, Simulator, SimulatorEnv
from ..envs.episodes import SimulatorEpisodes
from ..envs.multi_task import MultiTaskSimulator
from ..envs.padding import Padding
from ..errors import SettingError
from .array_task import ArrayTask

_MAX_NAME_LENGTH = 100  # it is part of file names


def _create_simulator(task: ArrayTask, num_envs: int) -> Simulator:
    episodes = task.get_env_fun(num_envs, False, 0, None)().episodes
    if not isinstance(episodes, SimulatorEpisodes):
        raise SettingError(
            f"{task.env_name()}/{task.name} is not built on a Simulator, which a task list needs."
        )
    return episodes.simulator


def _abbreviate_name(names: Sequence[str]) -> str:
    if len(name := "+".join(names)) <= _MAX_NAME_LENGTH:
        return name
    return f"{names[0]}+{len(names) - 1}more_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


class MultiTask(ArrayTask):
    """Several tasks of one family, padded to common shapes. `create_task` makes one.

    Args:
        members: by full name, such as `rware/tiny-4ag`, all tasks that the other arguments name.
        tasks: those that the environments run.
        options: any of `evaluation_tasks` and `task_token`. To evaluate a stored policy on other
            tasks, `training_tasks` and `team_size` give the padding that it was trained with.
    """

    def __init__(
        self, members: Mapping[str, ArrayTask], tasks: Sequence[str], options: Mapping[str, Any]
    ) -> None:
        first, names = members[tasks[0]], [task.partition("/")[2] for task in tasks]
        super().__init__(_abbreviate_name(names), first.config | dict(options))
        self.members, self.tasks = dict(members), list(tasks)
        self.registered_name = f"{first.env_name()}/{'+'.join(names)}"
        self.evaluation_tasks: list[str] = options.get("evaluation_tasks", [])
        self.training_tasks: list[str] = options.get("training_tasks", self.tasks)
        self.first = first
        self.score_name, self.records_final_video = first.score_name, first.records_final_video
        simulators = {name: _create_simulator(task, 1) for name, task in members.items()}
        self.padding = Padding(
            {name: simulators[name] for name in (*tasks, *self.evaluation_tasks)},
            {name: simulators[name] for name in self.training_tasks},
            task_token=options.get("task_token", False),
            n_agents=options.get("team_size"),
        )

    def env_name(self) -> str:
        return self.first.env_name()

    def has_render(self, env: EnvBase) -> bool:
        return self.first.has_render(env)

    def get_env_transforms(self, env: EnvBase) -> list[Transform]:
        return self.first.get_env_transforms(env)

    def get_replay_buffer_transforms(self, env: EnvBase, group: str) -> list[Transform]:
        return self.first.get_replay_buffer_transforms(env, group)

    def select_task(self, name: str) -> "MultiTask":
        """A copy with the same padding, all of whose environments run the task `name`."""
        selection = copy.copy(self)
        selection.tasks = [name]
        return selection

    def make_env(self, num_envs: int, seed: int | None, device: Any) -> ArrayEnv:
        factories = {x: functools.partial(_create_simulator, self.members[x]) for x in self.tasks}
        return SimulatorEnv(MultiTaskSimulator(factories, self.padding, num_envs), seed, device)

    def _create_env(self, num_envs: int, seed: int | None, device: Any) -> ArrayEnv:
        return self.make_env(num_envs, seed, device)  # each member applies `trial_episodes`

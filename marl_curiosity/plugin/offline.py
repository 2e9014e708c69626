"""Gradient steps on a recorded dataset before the first frame, which `madt` and `tt` share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from benchmarl.algorithms import Algorithm
from omegaconf import MISSING
from torchrl.envs import EnvBase, InitTracker
from tqdm import tqdm

from ..datasets import Dataset, compute_dataset_digest
from ..errors import SettingError, check_range
from ..modules.common.actor_critic import describe_actions
from .dataset_padding import pad_dataset

# The names of the optimisers of offline training start with this.
OFFLINE_OPTIMISER = "offline"
CALIBRATION_FRAMES = 4096
_WARM_UP_STEPS = 50

# Samples a batch for an offline step with that step's generator, and returns the loss.
OfflineObjective = Callable[[int, np.random.Generator], torch.Tensor]


def describe_team(experiment: Any, group: str) -> dict[str, Any]:
    """What a dataset and a task must agree on. The number of agents may differ."""
    observation_spec = experiment.observation_spec[group].items(True, True)
    n_actions, continuous = describe_actions(experiment.action_spec[group, "action"])
    return {
        "observations": {str(key): list(leaf.shape[1:]) for key, leaf in observation_spec},
        "actions": f"{n_actions} {'continuous' if continuous else 'discrete'}",
        "agents": len(experiment.group_map[group]),
    }


def open_dataset(experiment: Any, paths: str | list[str]) -> Dataset:
    """The dataset at `paths`, if it is compatible with the experiment's task."""
    dataset, family = Dataset(paths), experiment.task.env_name().lower()
    pad_dataset(dataset, experiment.task, partial(describe_team, experiment))
    for metadata in dataset.metadata:
        path, task = metadata["path"], metadata["task"]
        prefix = f"The dataset {path}, from {task}, does not fit this task:"
        if task.partition("/")[0] != family:
            raise SettingError(f"{prefix} it is not from {family}.")
        for group in experiment.group_map:
            if group not in metadata["groups"]:
                raise SettingError(f"{prefix} it has no group {group!r}.")
            dataset_team, task_team = metadata["groups"][group], describe_team(experiment, group)
            for part in ("observations", "actions"):
                if dataset_team[part] != task_team[part]:
                    raise SettingError(
                        f"{prefix} its {part} are {dataset_team[part]}, not {task_team[part]}."
                    )
            if dataset_team["agents"] != dataset.metadata[0]["groups"][group]["agents"]:
                raise SettingError(
                    "The entries of algorithm.dataset differ in their number of agents."
                )
    return dataset


def resolve_path(path: object) -> Path:
    return Path(str(path)).expanduser().resolve()


@dataclass
class OfflineConfig:
    """A mixin for the config of an `OfflineAlgorithm`."""

    dataset: Any = MISSING
    offline_steps: int = MISSING
    offline_batch_size: int = MISSING
    offline_lr: float = MISSING
    dataset_digest: str | None = None

    def __post_init__(self) -> None:
        self.resolve_dataset()

    def resolve_other_datasets(self) -> list[Path]:
        """Make the paths of further datasets absolute, and return them for the digest."""
        return []

    def resolve_dataset(self) -> None:
        """Make `dataset` absolute, and set `dataset_digest` from its contents.

        A missing dataset keeps its stored digest: only offline training needs the files.
        """
        if self.dataset in (None, MISSING):
            self.dataset_digest = None
            return
        is_list = isinstance(self.dataset, list | tuple)
        directories = list(map(resolve_path, self.dataset if is_list else [self.dataset]))
        self.dataset = list(map(str, directories)) if is_list else str(directories[0])
        digest = compute_dataset_digest([*directories, *self.resolve_other_datasets()])
        self.dataset_digest = digest or self.dataset_digest


class OfflineAlgorithm(Algorithm, ABC):
    """Each group's policy counts its completed steps in the buffer `offline_steps`.

    A parameter group of an offline optimiser may have an `lr_factor`, and a `decoupled_decay`,
    which is AdamW's weight decay.
    """

    config: Any

    def check_offline_config(self) -> None:
        check_range("algorithm.offline_steps", self.config.offline_steps, 0)
        check_range("algorithm.offline_batch_size", self.config.offline_batch_size, 1, 2**20)
        check_range("algorithm.offline_lr", self.config.offline_lr, 0)
        if not self.experiment_config.share_policy_params:
            name = self.config.associated_class().__name__.lower()
            raise SettingError(f"{name} needs experiment.share_policy_params=true.")
        self.experiment.algorithm_config.resolve_dataset()  # it may have changed since its creation

    @abstractmethod
    def create_offline_objective(self, group: str, dataset: Dataset) -> OfflineObjective:
        """The objective calibrates the policy at step 0."""

    def append_primers(self, env: EnvBase) -> EnvBase:
        """`env` with the transforms that carry each policy's state from step to step."""
        env = env.append_transform(InitTracker())
        for group, agents in self.group_map.items():
            env.append_transform(self.get_policy_for_loss(group).make_primer(len(agents)))
        return env

    def count_offline_steps(self) -> int:
        return self.config.offline_steps

    def get_offline_lr_factor(self, step: int) -> float:
        """A linear warm-up, and a linear decay to 0 over the second half."""
        return min((step + 1) / _WARM_UP_STEPS, 1, 2 - 2 * step / self.count_offline_steps())

    def get_policy_for_collection(self) -> Any:
        # Our `Experiment` calls `pretrain` itself, and saves checkpoints in between.
        if not hasattr(self.experiment, "storage") and self.experiment_config.restore_file is None:
            for _ in self.pretrain():
                pass
        return super().get_policy_for_collection()

    def pretrain(self) -> Iterator[None]:
        """Runs the remaining offline steps, and yields after each."""
        policies = {group: self.get_policy_for_loss(group) for group in self.group_map}
        completed_steps = min(int(policy.offline_steps) for policy in policies.values())
        steps = range(completed_steps, self.count_offline_steps())
        if self.config.dataset is None or not steps:
            return
        dataset = open_dataset(self.experiment, self.config.dataset)
        objectives = {group: self.create_offline_objective(group, dataset) for group in policies}
        for step in (
            bar := tqdm(steps, "Offline", steps.stop, initial=completed_steps, mininterval=1)
        ):
            rng = np.random.default_rng([self.experiment.seed, 5, step])
            for group, objective in objectives.items():
                loss = objective(step, rng)
                self._apply_offline_gradient(group, loss, step)
                policies[group].offline_steps += 1
                bar.set_postfix_str(f"loss {loss.item():.3f}", refresh=False)
            yield

    def _apply_offline_gradient(self, group: str, loss: torch.Tensor, step: int) -> None:
        lr = self.config.offline_lr * self.get_offline_lr_factor(step)
        loss.backward()
        for name, optimiser in self.experiment.optimizers[group].items():
            if name.startswith(OFFLINE_OPTIMISER):
                self.experiment._grad_clip(optimiser)
                for settings in optimiser.param_groups:
                    settings["lr"] = lr * settings.get("lr_factor", 1)
                    _decay_weights(settings)
                optimiser.step()
                optimiser.zero_grad()


@torch.no_grad()
def _decay_weights(settings: dict[str, Any]) -> None:
    if decay := settings.get("decoupled_decay"):
        for parameter in settings["params"]:
            if parameter.grad is not None:
                parameter.mul_(1 - settings["lr"] * decay)

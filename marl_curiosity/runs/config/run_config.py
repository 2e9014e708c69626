"""Everything that defines a run, as objects and as the plain data of its `config.yaml`."""

import functools
import json
import subprocess
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from benchmarl.algorithms import AlgorithmConfig
from benchmarl.environments import TaskClass
from benchmarl.experiment import ExperimentConfig
from benchmarl.models import ModelConfig

from ...plugin import ArrayTask
from ...plugin.registry import get_task_choice
from ...plugin.task_lists import create_stored_task
from ...plugin.user_modules import describe_user_modules, import_recorded_modules
from .serialisation import decode_value, encode_object, encode_value

FORMAT_VERSION = 1

_PACKAGES = ("marl-curiosity", "benchmarl", "torchrl", "tensordict", "torch", "numba", "numpy")


@dataclass
class RunConfig:
    """The arguments of `Experiment`.

    Attributes:
        label: the name of the run's method in a leaderboard. It has no effect on training.
        ranks: the number of processes that train the run. The batch settings are their totals.
        changes: the settings that were changed on resuming, with their earlier values.
    """

    task: TaskClass
    algorithm_config: AlgorithmConfig
    model_config: ModelConfig
    seed: int
    config: ExperimentConfig
    critic_model_config: ModelConfig
    start_from: str | None = None
    checkpoint_minutes: float | None = 1.0
    label: str | None = None
    ranks: int = 1
    changes: list[dict[str, Any]] = field(default_factory=list)

    def get_arguments(self) -> dict[str, Any]:
        return {key: x for key, x in vars(self).items() if key != "changes"}

    def describe(self) -> dict[str, Any]:
        task, algorithm = self.task, self.algorithm_config
        return {
            "format_version": FORMAT_VERSION,
            "algorithm": algorithm.associated_class().__name__.lower(),
            "task": f"{task.env_name()}/{task.name}".lower(),
            "task_type": get_task_choice(task) or encode_object(task, excluded="config"),
            "seed": int(self.seed),
            "start_from": self.start_from,
            "checkpoint_minutes": self.checkpoint_minutes,
            "label": self.label,
            "ranks": self.ranks,
            "changes": self.changes,
            "imports": describe_user_modules(),
            "settings": {
                "algorithm": encode_value(algorithm),
                "task": encode_value(task.config),
                "experiment": encode_value(vars(self.config)),
                "model": encode_value(self.model_config),
                "critic_model": encode_value(self.critic_model_config),
            },
            "versions": _get_package_versions(),
            "commit": _get_commit(),
        }

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Self:
        """Also imports the modules that the description records."""
        import_recorded_modules(description.get("imports", []))
        settings = {name: decode_value(x, name) for name, x in description["settings"].items()}
        task_type = description["task_type"]
        if isinstance(task_type, str):
            task = create_stored_task(task_type, settings["task"])
            if isinstance(task, ArrayTask):  # a layout's rows do not determine its file name
                task.name = description["task"].partition("/")[2]
        else:
            task = decode_value(task_type, "task")
            task.config = settings["task"]
        return cls(
            task,
            settings["algorithm"],
            settings["model"],
            description["seed"],
            ExperimentConfig(**settings["experiment"]),
            settings["critic_model"],
            description["start_from"],
            description["checkpoint_minutes"],
            description.get("label"),
            description.get("ranks", 1),
            description["changes"],
        )


@functools.cache
def _get_package_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in _PACKAGES}


@functools.cache
def _get_commit() -> str | None:
    """The package's commit, from Git or pip's record. `-dirty` marks uncommitted changes."""
    root = Path(__file__).parents[3]
    if (root / ".git").exists():
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        try:
            return subprocess.check_output(
                command, cwd=root, text=True, stderr=subprocess.DEVNULL
            ).strip()
        except (OSError, subprocess.CalledProcessError):
            return None
    origin = metadata.distribution("marl-curiosity").read_text("direct_url.json") or "{}"
    return json.loads(origin).get("vcs_info", {}).get("commit_id")

"""Checks an experiment's settings before anything starts."""

import contextlib
import dataclasses
import importlib.util
import math
from pathlib import Path
from typing import Any

import psutil
import torch
from benchmarl.environments import TaskClass
from benchmarl.experiment import ExperimentConfig
from benchmarl.models import MlpConfig

from ...errors import SettingError, check_choice, check_range, get_first_line
from ...plugin.madt import MadtConfig
from ...plugin.multi_task import MultiTask
from ...plugin.ppo import TeamPPOConfig
from .input_checks import check_task_inputs
from .run_config import RunConfig

_RANGES = {
    **dict.fromkeys(("evaluation_interval", "keep_checkpoints_num"), (1, math.inf)),
    **dict.fromkeys(("hard_target_update_frequency", "exploration_anneal_frames"), (1, math.inf)),
    **dict.fromkeys(("max_n_frames", "max_n_iters", "checkpoint_interval"), (0, math.inf)),
    **dict.fromkeys(("lr", "adam_eps", "clip_grad_val"), (0, math.inf)),
    **dict.fromkeys(("gamma", "polyak_tau"), (0, 1)),
    **dict.fromkeys(("exploration_eps_init", "exploration_eps_end"), (0, 1)),
    "evaluation_episodes": (1, 2**20),
    "on_policy_n_envs_per_worker": (1, 2**20),
    "on_policy_collected_frames_per_batch": (1, math.inf),
    "on_policy_n_minibatch_iters": (1, math.inf),
    "on_policy_minibatch_size": (1, math.inf),
    "off_policy_n_envs_per_worker": (1, 2**20),
    "off_policy_collected_frames_per_batch": (1, math.inf),
    "off_policy_n_optimizer_steps": (1, math.inf),
    "off_policy_train_batch_size": (1, math.inf),
    "off_policy_memory_size": (1, math.inf),
    "off_policy_init_random_frames": (0, math.inf),
}
_LOGGERS = ("csv", "wandb", "tensorboard", "mlflow")
_MAX_RANKS = 1024
_BYTES_PER_RANK = 5e8  # a lower bound: the libraries that no two processes share


def _round_up(x: int, unit: int) -> int:
    return -(-x // unit) * unit


def round_to_batches(config: ExperimentConfig, on_policy: bool) -> ExperimentConfig:
    """A copy with the batch rounded up to whole steps, and the intervals to whole batches."""
    for name, limits in _RANGES.items():
        if getattr(config, name) is not None:
            check_range(f"experiment.{name}", getattr(config, name), *limits)
    if config.max_n_frames is None and config.max_n_iters is None:
        raise SettingError("Set experiment.max_n_frames or experiment.max_n_iters.")
    batch = _round_up(
        config.collected_frames_per_batch(on_policy), config.n_envs_per_worker(on_policy)
    )
    changes = {
        f"{'on' if on_policy else 'off'}_policy_collected_frames_per_batch": batch,
        "evaluation_interval": _round_up(config.evaluation_interval, batch),
        "checkpoint_interval": _round_up(config.checkpoint_interval, batch),
    }
    config = dataclasses.replace(config, **changes)
    frames = config.get_max_n_iters(on_policy) * batch
    return dataclasses.replace(config, max_n_frames=frames, max_n_iters=None)


def _check_ranks(run_config: RunConfig) -> None:
    ranks, config, algorithm = run_config.ranks, run_config.config, run_config.algorithm_config
    if type(ranks) is not int:
        raise SettingError(f"ranks must be an integer, not {ranks!r}.")
    check_range("ranks", ranks, 1, _MAX_RANKS)
    if ranks == 1:
        return
    if not isinstance(algorithm, TeamPPOConfig) or isinstance(algorithm, MadtConfig):
        raise SettingError(
            f"algorithm={algorithm.associated_class().__name__.lower()} requires ranks=1, not "
            f"{ranks}. Data-parallel training supports mat, mat_dec, sable, mappo_norm and happo, "
            "with any bonus."
        )
    if config.on_policy_n_envs_per_worker % ranks:
        raise SettingError(
            f"experiment.on_policy_n_envs_per_worker={config.on_policy_n_envs_per_worker} is the "
            f"total over all ranks, and must be a multiple of ranks={ranks}."
        )
    for name in ("sampling_device", "train_device"):
        if (device := str(getattr(config, name))) != "cpu":
            raise SettingError(f"ranks={ranks} requires experiment.{name}=cpu, not {device}.")


def _check_env_count(run_config: RunConfig) -> None:
    task, on_policy = run_config.task, run_config.algorithm_config.on_policy()
    env_count = run_config.config.n_envs_per_worker(on_policy)
    if isinstance(task, MultiTask) and env_count < len(task.tasks) * run_config.ranks:
        raise SettingError(
            f"experiment.{'on' if on_policy else 'off'}_policy_n_envs_per_worker={env_count} must "
            f"be at least {len(task.tasks) * run_config.ranks}: one for each task on each rank."
        )


def check_run_config(run_config: RunConfig) -> None:
    """The checks that need neither the built run nor this machine's properties."""
    config, algorithm, task = run_config.config, run_config.algorithm_config, run_config.task
    check_range("seed", run_config.seed, 0, 2**32 - 1)
    check_range("checkpoint_minutes", run_config.checkpoint_minutes or 0, 0)
    _check_ranks(run_config)
    _check_env_count(run_config)
    for name in config.loggers:
        check_choice("entry of experiment.loggers", name, _LOGGERS)
    if config.exploration_eps_end > config.exploration_eps_init:
        raise SettingError("experiment.exploration_eps_end must not exceed exploration_eps_init.")
    for key in ("model", "critic_model"):
        model = getattr(run_config, f"{key}_config")
        for size in model.num_cells if isinstance(model, MlpConfig) else ():
            check_range(f"Each of {key}.num_cells", size, 1, 2**15)
    if not (
        (task.supports_continuous_actions() and algorithm.supports_continuous_actions())
        or (task.supports_discrete_actions() and algorithm.supports_discrete_actions())
    ):
        name = algorithm.associated_class().__name__.lower()
        action_type = "discrete" if task.supports_discrete_actions() else "continuous"
        raise SettingError(
            f"algorithm={name} does not support the task's {action_type} actions. "
            "Use another algorithm, such as mat."
        )
    check_task_inputs(run_config)


def check_machine(config: ExperimentConfig, on_policy: bool) -> None:
    for name in ("sampling_device", "train_device", "buffer_device"):
        device = getattr(config, name)
        try:
            torch.empty(0, device="cpu" if (name, device) == ("buffer_device", "disk") else device)
        except (RuntimeError, AssertionError, ImportError) as error:
            raise SettingError(
                f"experiment.{name}={device} is not available "
                f"({get_first_line(error)[:80]}). Use cpu."
            ) from None
    for name in set(config.loggers) - {"csv"}:
        if importlib.util.find_spec(name) is None:
            raise SettingError(f"experiment.loggers includes {name}, which is not installed.")
    if config.off_policy_use_prioritized_replay_buffer and not on_policy:
        try:
            importlib.import_module("torchrl._torchrl")
        except ImportError:
            raise SettingError(
                "Prioritised replay needs TorchRL's C++ extension, which was built for another "
                "PyTorch. Set experiment.off_policy_use_prioritized_replay_buffer=false, or "
                "install the PyTorch that your TorchRL was built for."
            ) from None


def create_missing_package_error(task: TaskClass, error: Exception) -> SettingError:
    """The error for a task whose environment cannot be created."""
    name = task.name.lower()
    if task.env_name() == "pettingzoo" and name.startswith("simple"):
        return SettingError(
            f"PettingZoo no longer has task=pettingzoo/{name}: it has moved to the package mpe2. "
            f"Use task=vmas/{name}, or pip install mpe2 and use task=pettingzoo/custom "
            "task.env=mpe2.<module>."
        )
    return SettingError(
        f"task={task.env_name()}/{name} requires a package that is not installed: "
        f"{get_first_line(error)}."
    )


def _get_memory_limit() -> int:
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError, ValueError):  # a container's, if there is one
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return min(limits)


def check_rank_memory(local_rank_count: int) -> None:
    total, limit = local_rank_count * _BYTES_PER_RANK, _get_memory_limit()
    if local_rank_count > 1 and total > limit:
        raise SettingError(
            f"{local_rank_count} ranks need at least {total / 1e9:,.0f} GB of memory, and this "
            f"machine has {limit / 1e9:,.0f}. Lower ranks, or use several machines with torchrun."
        )


def check_memory(
    config: ExperimentConfig, on_policy: bool, specs: list[Any], evaluation_steps: int
) -> None:
    """Refuse sizes whose observations alone exceed the memory. `specs` describe one frame."""
    frame_bytes = 2 * sum(leaf.shape.numel() * leaf.dtype.itemsize for leaf in specs)  # with next
    prefix = "on" if on_policy else "off"
    counts = {f"{prefix}_policy_collected_frames_per_batch": 2}  # as collected, and as trained on
    counts["evaluation_episodes"] = evaluation_steps
    if not on_policy:
        counts["off_policy_train_batch_size"] = 1
        counts["off_policy_memory_size"] = config.buffer_device == "cpu"
    sizes = {key: copies * frame_bytes * getattr(config, key) for key, copies in counts.items()}
    if (total := sum(sizes.values())) > (limit := _get_memory_limit()):
        key = max(sizes, key=sizes.__getitem__)
        raise SettingError(
            f"experiment.{key}={getattr(config, key)} needs at least {total / 1e9:,.0f} "
            f"GB of memory, and this machine has {limit / 1e9:,.0f}. Lower it."
        )

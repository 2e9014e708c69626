"""The only module of `runs` that overrides or calls BenchMARL's private members.

`tests/runs/test_benchmarl_adapter.py` checks each of them against the installed BenchMARL.
"""

import contextlib
import dataclasses
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import benchmarl.experiment
import torch
from benchmarl.environments import TaskClass
from benchmarl.experiment.logger import Logger
from benchmarl.utils import _add_rnn_transforms
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import Compose, EnvBase, TransformedEnv

from ..utils import distributed
from .collection import collectors, finite_checks
from .config import validation
from .evaluation import rollouts
from .evaluation.scores import average_over_agents
from .loggers import result_writer, wandb_logger
from .process import rng_state


def _collect_leaf_specs(*specs: Any) -> dict[Any, Any]:
    return {key: x for spec in specs if spec is not None for key, x in spec.items(True, True)}


class AgentMeanLogger(Logger):
    """Shares the outputs of `logger`, but averages over agents where it averages over groups."""

    def __init__(self, logger: Logger) -> None:
        self.__dict__ = dict(vars(logger))

    def log_collection(
        self, batch: TensorDictBase, task: TaskClass, total_frames: int, step: int
    ) -> float:
        """Returns the mean return of the complete episodes that ended, or NaN if none did."""
        # The returns of staggered first episodes are NaN, in every group.
        is_partial = self._get_episode_reward(next(iter(self.group_map)), batch).isnan().any(-2)
        batch = batch.copy().set(("next", "done"), batch["next", "done"] & ~is_partial)
        return super().log_collection(batch, task, total_frames, step)

    def _log_individual_and_group_rewards(
        self,
        group: str,
        batch: TensorDictBase,
        global_done: Tensor,
        any_episode_ended: bool,
        to_log: dict[str, Tensor],
        prefix: str = "collection",
        log_individual_agents: bool = True,
    ) -> Tensor:
        returns = super()._log_individual_and_group_rewards(
            group, batch, global_done, any_episode_ended, to_log, prefix, log_individual_agents
        )
        if len(self.group_map) > 1:  # BenchMARL logs only the last group's rewards under this key
            rewards = torch.cat([self._get_reward(name, batch) for name in self.group_map], -2)
            self._log_min_mean_max(to_log, f"{prefix}/reward/reward", rewards)
        return returns

    def _log_global_episode_reward(
        self, episode_rewards: list[Tensor], to_log: dict[str, Tensor], prefix: str
    ) -> Tensor:
        mean = average_over_agents(episode_rewards, self.group_map)
        return super()._log_global_episode_reward([mean], to_log, prefix)


class BenchmarlHooks:
    """Calls an experiment's callbacks, and the steps that we reuse from BenchMARL's loop."""

    def __init__(self, experiment: benchmarl.experiment.Experiment) -> None:
        self.experiment = experiment

    def has_callbacks(self) -> bool:
        return bool(self.experiment.callbacks)

    def list_trained_groups(self) -> list[str]:
        """A callback may change them between iterations."""
        return list(self.experiment.train_group_map)

    def select_group_data(self, batch: TensorDictBase, group: str) -> TensorDictBase:
        return batch.exclude(*self.experiment._get_excluded_keys(group))

    def run_update(self, group: str) -> TensorDictBase:
        """Sample one minibatch, step each optimiser of `group`, and return the metrics."""
        return self.experiment._optimizer_loop(group)

    def notify_batch_collected(self, batch: TensorDictBase) -> None:
        self.experiment._on_batch_collected(batch)

    def notify_train_end(self, metrics: TensorDictBase, group: str) -> None:
        self.experiment._on_train_end(metrics, group)

    def notify_evaluation_end(self, episodes: list[TensorDictBase]) -> None:
        self.experiment._on_evaluation_end(episodes)

    def notify_state_dict(self, checkpoint: dict[str, Any]) -> None:
        self.experiment._on_state_dict(checkpoint)

    def notify_load_state_dict(self, checkpoint: dict[str, Any]) -> None:
        self.experiment._on_load_state_dict(checkpoint)


class ExperimentAdapter(benchmarl.experiment.Experiment, ABC):
    """BenchMARL's set-up sequence, with our collectors and loggers, and public extension points."""

    config: benchmarl.experiment.ExperimentConfig
    env_func: Callable[[], EnvBase]
    source: collectors.BatchSource
    name: str
    folder_name: Path
    rank: int
    ranks: int

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.hooks = BenchmarlHooks(self)
        super().__init__(*args, **kwargs)

    @abstractmethod
    def prepare_config(self) -> None:
        """Normalise and validate the settings. This is the first step of the set-up."""

    @abstractmethod
    def resolve_run_directory(self) -> tuple[str, Path]:
        """Return the run's name and directory, without creating any file."""

    @abstractmethod
    def open_run_directory(self) -> None:
        """Create and lock the directory. The networks exist by now, and the loggers do not."""

    @abstractmethod
    def save_checkpoint(self) -> None:
        """Write a checkpoint and `policy.pt`."""

    @abstractmethod
    def evaluate_and_log(self) -> None:
        """Evaluate the policy, and record the scores in the run's results."""

    def _setup(self) -> None:
        self.prepare_config()
        super()._setup()

    def _setup_name(self) -> None:
        self.algorithm_name, self.model_name, self.critic_model_name = (
            config.associated_class().__name__.lower()
            for config in (self.algorithm_config, self.model_config, self.critic_model_config)
        )
        self.environment_name, self.task_name = self.task.env_name().lower(), self.task.name.lower()
        self.name, self.folder_name = self.resolve_run_directory()

    @contextlib.contextmanager
    def _use_config(self, **changes: Any) -> Iterator[None]:
        config = self.config
        self.config = dataclasses.replace(config, **changes) if changes else config
        try:
            yield
        finally:
            self.config = config

    def _use_rank_sizes(self) -> contextlib.AbstractContextManager[None]:
        """While entered, `config` has this rank's share of the environments and the frames."""
        names = "on_policy_n_envs_per_worker", "on_policy_collected_frames_per_batch"
        sizes = {name: getattr(self.config, name) // self.ranks for name in names}
        return self._use_config(**sizes if self.ranks > 1 else {})

    def _setup_task(self) -> None:
        try:
            with self._use_rank_sizes():
                self._check_memory()
                super()._setup_task()
        except Exception as error:
            if isinstance(error, ImportError) or "Environment not found" in str(error):
                raise validation.create_missing_package_error(self.task, error) from error
            raise
        leaf_specs = _collect_leaf_specs(self.observation_spec, self.state_spec)
        self.checked_keys = [*leaf_specs, *self.test_env.reward_keys]

    def _create_task_env(self, task: TaskClass, num_envs: int) -> EnvBase:
        device = self.config.sampling_device
        env = task.get_env_fun(num_envs, self.continuous_actions, self.seed, device)()
        return TransformedEnv(env, Compose(*task.get_env_transforms(env)).clone()).to(device)

    def create_evaluation_env(self, task: TaskClass, num_envs: int) -> EnvBase:
        """An environment with the transforms of `test_env`, and the batch size `num_envs`."""
        create_env: Callable[[], EnvBase] = functools.partial(self._create_task_env, task, num_envs)
        if self.model_config.is_rnn:
            create_env = _add_rnn_transforms(create_env, self.group_map, self.model_config)
        return self.algorithm.process_env_fun(create_env)()

    @rng_state.preserve_rng_state()
    def _check_memory(self) -> None:
        """Uses the specs of a single environment, before the batched ones are allocated."""
        with contextlib.closing(self._create_task_env(self.task, 1)) as env:
            specs = _collect_leaf_specs(self.task.observation_spec(env), self.task.state_spec(env))
            step_count = min(self.task.max_steps(env), rollouts.CHUNK_STEPS) * bool(env.batch_size)
        validation.check_memory(self.config, self.on_policy, list(specs.values()), step_count)

    def create_runner(self, env: EnvBase) -> collectors.RolloutRunner | None:
        """Returns `None` if `env` or the settings require TorchRL's `step` interface."""
        config, is_recurrent = self.config, bool(self.algorithm.has_rnn)
        if config.collect_with_grad or collectors.unwrap_array_env(env, is_recurrent) is None:
            return None
        arguments = env, self.policy, is_recurrent, self.checked_keys
        is_on_one_device = config.sampling_device == config.train_device
        return collectors.RolloutRunner(*arguments) if is_on_one_device else None

    def _setup_collector(self) -> None:
        with self._use_rank_sizes():
            self._create_batch_source()

    def _create_batch_source(self) -> None:
        config, create_env = self.config, self.env_func
        frames_per_batch = config.collected_frames_per_batch(self.on_policy)
        n_steps = frames_per_batch // config.n_envs_per_worker(self.on_policy)
        self.policy = self.algorithm.get_policy_for_collection()
        if self.create_runner(self.test_env) and (runner := self.create_runner(create_env())):
            self.group_policies = dict(zip(self.group_map, self.policy, strict=True))
            random_frames = 0 if self.on_policy else config.off_policy_init_random_frames
            reuse_buffers = not self.callbacks  # a callback may retain a batch
            self.source = collectors.ArrayCollector(
                runner, n_steps, random_frames, reuse_buffers, self.rank / self.ranks
            )
            self.collector = self.source
            return
        self.env_func = lambda: create_env().append_transform(
            finite_checks.FiniteCheck(self.checked_keys)
        )
        super()._setup_collector()
        if config.collect_with_grad:
            self.source = collectors.DifferentiableRollouts(self.rollout_env, self.policy, n_steps)
        else:
            self.source = collectors.TorchRLCollector(self.collector)

    def _setup_logger(self) -> None:
        config, task = self.config, f"{self.environment_name}/{self.task_name}"
        changes: dict[str, Any] = {"loggers": [], "create_json": False} if self.rank else {}
        if not self.rank:
            self.open_run_directory()
        if "wandb" in config.loggers and not self.rank:
            changes["wandb_extra_kwargs"] = wandb_logger.get_init_options(
                task, self.algorithm_name, self.name, config.wandb_extra_kwargs
            )
        with self._use_config(**changes):
            super()._setup_logger()
        self.logger: AgentMeanLogger = AgentMeanLogger(self.logger)
        self.tracker = wandb_logger.Tracker(self.logger)
        if config.create_json and not self.rank:
            names = self.algorithm_name, self.task_name, self.environment_name, self.seed
            self.logger.json_writer = result_writer.ResultWriter(
                self.folder_name, f"{self.name}.json", *names
            )

    def _load_experiment(self) -> None:
        """Disables BenchMARL's loading of `restore_file`, which would bypass our checks."""

    def _save_experiment(self) -> None:
        self.save_checkpoint()

    def _evaluation_loop(self) -> None:
        self.evaluate_and_log()

    def _grad_clip(self, optimizer: torch.optim.Optimizer) -> float:
        distributed.average_gradients(
            x for group in optimizer.param_groups for x in group["params"]
        )
        norm = super()._grad_clip(optimizer)
        if not math.isfinite(norm):
            group, name = next(
                (group, name)
                for group, optimizers in self.optimizers.items()
                for name, candidate in optimizers.items()
                if candidate is optimizer
            )
            raise finite_checks.create_gradient_error(group, name)
        return norm

"""BenchMARL's `Experiment`, with a faster loop, exact checkpoints and a final evaluation."""

import contextlib
import copy
import dataclasses
import functools
import pickle
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle
from benchmarl.utils import seed_everything
from torchrl.envs import EnvBase

from ..errors import RunError, SettingError, wrap_errors
from ..plugin.array_task import ArrayTask
from ..plugin.multi_task import MultiTask
from ..plugin.user_modules import describe_user_modules
from ..utils import distributed
from . import rank_checks
from .benchmarl_adapter import ExperimentAdapter
from .collection.bonus_map import BonusRecorder
from .config import resume_checks, unused_settings, validation
from .config.run_config import RunConfig
from .evaluation import evaluator, video
from .evaluation.rollouts import EpisodeSampler
from .evaluation.scores import Scores, list_metrics
from .loggers import result_writer
from .loggers.evaluation_logger import EvaluationLogger
from .process import rank_processes, rng_state
from .process.signals import SignalHandler
from .process.thread_allocation import ThreadAllocator
from .state import Progress, TrainingState
from .storage import directory_layout, policy_loading, training_state
from .storage.run_store import RunStore
from .training_loop import TrainingLoop


@contextlib.contextmanager
def _suppress_library_warnings() -> Iterator[None]:
    """These concern how BenchMARL calls TorchRL and TorchRL calls PyTorch, or are expected."""
    prefixes = (
        "No episode terminated|size_average and reduce|The default behavior of TransformedEnv"
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f"{prefixes}|.*SyncDataCollector")
        yield


def _delegate_to_progress(name: str) -> Any:
    return property(
        lambda self: getattr(self.progress, name),
        lambda self, value: setattr(self.progress, name, value),
    )


class Experiment(ExperimentAdapter):
    """Takes the arguments of BenchMARL's `Experiment`, and runs any of its algorithms and tasks.

    Args:
        folder: the run directory, instead of a new one in `config.save_folder`. If it contains a
            checkpoint, the run resumes from it.
        start_from: another run's directory or `policy.pt`, whose weights initialise the policy.
        checkpoint_minutes: the interval between checkpoints. With `None`, only signals and
            `config.checkpoint_*` cause one.
        label: the name of the run's method in a leaderboard.
        ranks: the number of processes that share the environments and each minibatch. `run`
            starts the others, unless `torchrun` has. Callbacks run on all of them.

    Attributes:
        rank: the index of this process. Only rank 0 evaluates and writes files.
        result: the latest evaluation's `return` (the mean over agents) for each episode, and on
            our simulators the task's score, such as `team_return`. Several groups add each one's
            `<group>_return`, and a `win_rate` adds `greedy_win_rate`.
        training_time: the seconds spent on everything but evaluation and saving.
    """

    total_frames = _delegate_to_progress("total_frames")
    n_iters_performed = _delegate_to_progress("n_iters_performed")
    total_time = _delegate_to_progress("total_time")
    training_time = _delegate_to_progress("training_time")
    mean_return = _delegate_to_progress("mean_return")
    result = _delegate_to_progress("result")

    def __init__(
        self,
        *args: Any,
        folder: str | Path | None = None,
        start_from: str | Path | None = None,
        checkpoint_minutes: float | None = 1.0,
        label: str | None = None,
        ranks: int = 1,
        **kwargs: Any,
    ) -> None:
        critic_model_config = args[5] if len(args) > 5 else kwargs.get("critic_model_config")
        self._critic_copies_model = critic_model_config is None
        self._requested_directory = None if folder is None else Path(folder).resolve()
        self.start_from = None if start_from is None else str(start_from)
        self.checkpoint_minutes, self.label = checkpoint_minutes, label
        self.ranks, self.rank = ranks, 0 if ranks == 1 else rank_processes.get_process_rank()
        self._other_rank_states: list[dict[str, Any]] = []
        self.changes: list[dict[str, Any]] = []
        self.progress = Progress()
        self._checkpoint: dict[str, Any] | None = None
        self._rng_state: dict[str, Any] | None = None
        self._evaluation_envs: dict[tuple[str | None, int], EnvBase] = {}
        try:
            # The initial weights must not depend on the number of cores.
            with ThreadAllocator(), _suppress_library_warnings():
                super().__init__(*args, **kwargs)
            self._evaluation_logger = EvaluationLogger(
                self.logger, self.tracker, self.task, self.config, self.folder_name
            )
            self._bonus_recorder = BonusRecorder(self.algorithm, self.source.env)
            self._load_initial_state()
        except BaseException:
            self.close(failed=True)
            raise

    def get_run_config(self) -> RunConfig:
        return RunConfig(**{x.name: getattr(self, x.name) for x in dataclasses.fields(RunConfig)})

    def get_training_state(self) -> TrainingState:
        fields = dataclasses.fields(TrainingState)
        return TrainingState(**{x.name: getattr(self, x.name) for x in fields})

    # Set-up

    def prepare_config(self) -> None:
        self.config = validation.round_to_batches(self.config, self.on_policy)
        validation.check_run_config(self.get_run_config())
        validation.check_machine(self.config, self.on_policy)
        if self.ranks > 1:
            rank_processes.check_world_size(self.ranks)
            validation.check_rank_memory(rank_processes.count_local_ranks(self.ranks))
        self.score_name = self.task.score_name if isinstance(self.task, ArrayTask) else None

    def resolve_run_directory(self) -> tuple[str, Path]:
        name_prefix = f"{self.algorithm_name}_{self.task_name}_{self.model_name}"
        if self.rank:
            return name_prefix, Path()  # until `_synchronise_ranks`
        self.storage = RunStore(
            self._requested_directory, name_prefix, self.get_run_config, self.state_dict
        )
        run_config, stored = self.get_run_config(), self.storage.stored_description
        changed = (
            None if stored is None else resume_checks.find_changed_settings(stored, run_config)
        )
        unused_settings.check_settings_have_effect(run_config, changed, self._critic_copies_model)
        return self.storage.name, self.storage.path

    def open_run_directory(self) -> None:
        self._checkpoint, run_config = self.storage.open()
        self.start_from, self.label = run_config.start_from, run_config.label
        self.changes = run_config.changes

    def close(self, failed: bool = False) -> None:
        attributes = vars(self)  # the set-up may have failed at any step
        if "source" in attributes:
            self.source.shutdown()
        for env in self._evaluation_envs.values():
            env.close(raise_if_closed=False)
        if "test_env" in attributes:
            self.test_env.close(raise_if_closed=False)
        if "tracker" in attributes:
            result_writer.close_scalars(self.logger)
            self.tracker.finish(failed)
        if "storage" in attributes:
            self.storage.close()

    # Checkpoints

    def _load_initial_state(self) -> None:
        if self._checkpoint is not None:
            self.load_state_dict(self._checkpoint)
            self._checkpoint = None
        elif self.start_from is not None and not self.rank:
            self.load_policy(self.start_from)

    def load_policy(self, path: str | Path) -> None:
        """Load the weights of another run, given its directory or its `policy.pt`."""
        policy_file = path = Path(path).expanduser().resolve()
        if not path.is_file() and path.suffix != ".pt":
            policy_file = directory_layout.find_run_directory(path) / directory_layout.POLICY_FILE
        if not policy_loading.load_weights(self.policy, policy_file, self.get_run_config(), False):
            print(f"The critic in {policy_file} has other inputs or layers, which are not loaded.")
        for updater in filter(None, self.target_updaters.values()):
            policy_loading.synchronise_target_networks(updater)
        self.start_from = str(path)

    def state_dict(self) -> dict[str, Any]:
        checkpoint = training_state.capture_checkpoint(self.get_training_state())
        if self._other_rank_states:
            checkpoint[training_state.OTHER_RANKS_KEY] = self._other_rank_states
        checkpoint |= self._bonus_recorder.state_dict()
        self.hooks.notify_state_dict(checkpoint)
        return checkpoint

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._rng_state = training_state.restore_checkpoint(self.get_training_state(), state_dict)
        self._other_rank_states = []
        if (stored_ranks := training_state.count_stored_ranks(state_dict)) == self.ranks:
            self._other_rank_states = state_dict.get(training_state.OTHER_RANKS_KEY, [])
        elif not self.rank:
            print(f"Starting new episodes: ranks was {stored_ranks} and is {self.ranks}.")
        self._bonus_recorder.load_state_dict(state_dict)
        self.hooks.notify_load_state_dict(state_dict)

    def _gather_rank_states(self) -> None:
        if distributed.get_rank_count() > 1:
            state = self.get_training_state()
            rank_checks.check_same_state(state.losses)
            rank_state = training_state.capture_rank_state(state) if self.rank else None
            self._other_rank_states = distributed.gather_values(rank_state)[1:]

    def save_checkpoint(self) -> None:
        self._gather_rank_states()
        if not self.rank:
            self.storage.save()
        distributed.wait_for_ranks()  # torchrun terminates rank 0 as soon as another rank exits

    @classmethod
    def reload_from_file(
        cls, restore_file: str, experiment_patch: dict[str, Any] | None = None
    ) -> "Experiment":
        """The run as of `restore_file`, with the entries of `experiment_patch` in its config."""
        run_directory = directory_layout.find_run_directory(Path(restore_file).resolve().parents[1])
        run_config = directory_layout.read_run_config(run_directory)
        patch = {"save_folder": None, **(experiment_patch or {}), "restore_file": restore_file}
        run_config.config = dataclasses.replace(run_config.config, **patch)
        return cls(**run_config.get_arguments())

    # Training

    def run(self) -> None:
        """Train until `config.max_n_frames`. On SIGINT or SIGTERM, save a checkpoint first."""
        failed = True
        try:
            if self.total_frames > self.config.max_n_frames:
                raise SettingError(
                    f"experiment.max_n_frames={self.config.max_n_frames} is less than the "
                    f"checkpoint's total_frames={self.total_frames}. Set it to at least "
                    f"{self.total_frames}."
                )
            with (
                rank_processes.connect_ranks(self.rank, self.ranks, self._serialise_for_workers),
                ThreadAllocator(rank_processes.count_local_ranks(self.ranks)) as threads,
                _suppress_library_warnings(),
                SignalHandler() as signals,
            ):
                self._train(threads, signals)
            file_names = f"{self.name}.json", directory_layout.SUMMARY_FILE
            self.tracker.add_files(*(self.folder_name / name for name in file_names))
            failed = False
            signals.dispatch_pending_signal()  # one in the last iteration must still end a multirun
        except (RunError, OSError) as error:
            if isinstance(error, OSError) and error.errno is None:
                raise
            cause = str(error)
            if isinstance(error, OSError):
                cause = f"{error.strerror}: {error.filename or self.folder_name}."
            if not self.rank:
                cause = f"{cause} {self.storage.format_resume_command()}"
            raise RunError(cause) from error
        finally:
            self.close(failed)

    def _serialise_for_workers(self) -> bytes:
        """Two pickles: the modules to import, and a function that builds another rank."""
        callbacks = [copy.copy(callback) for callback in self.callbacks]
        for callback in callbacks:
            callback.experiment = None
        arguments: Any = self.get_run_config().get_arguments() | {"callbacks": callbacks}
        with wrap_errors(f"pickle the task, the configs and the callbacks for ranks={self.ranks}"):
            factory = cloudpickle.dumps(functools.partial(type(self), **arguments))
        return pickle.dumps(describe_user_modules()) + factory

    def _synchronise_ranks(self) -> None:
        """The other ranks take rank 0's state, so that they need not read the run directory."""
        rank_checks.check_same_setup(self.get_run_config().describe(), self.policy)
        self.name, directory, checkpoint = distributed.broadcast_value(
            None if self.rank else (self.name, str(self.folder_name), self.state_dict())
        )
        if self.rank:
            self.folder_name = Path(directory)
            self.load_state_dict(checkpoint)

    def _train(self, threads: ThreadAllocator, signals: SignalHandler) -> None:
        writer = self.logger.json_writer
        metrics = list_metrics(self.score_name, self.group_map, self._list_scored_tasks())
        store = None if self.rank else self.storage
        if store is not None:
            store.begin_training(self.progress, writer, self.group_map, metrics)
        if self.ranks > 1:
            self._synchronise_ranks()
        seed_everything(self.seed)
        if self._rng_state is not None:
            rng_state.restore_rng_state(self._rng_state)
        TrainingLoop(
            state=self.get_training_state(),
            task=self.task,
            hooks=self.hooks,
            logger=self.logger,
            tracker=self.tracker,
            store=store,
            save_checkpoint=self.save_checkpoint,
            evaluate=self.evaluate_and_log,
            threads=threads,
            signals=signals,
        ).run(has_initial_weights=self.start_from is not None)
        self._gather_rank_states()
        if store is not None:
            store.finish_training(self.progress, self.policy, self.get_scores(), writer)

    # Evaluation

    def get_scores(self) -> Scores:
        """The scores of the latest evaluation."""
        is_greedy = self.config.evaluation_deterministic_actions
        return Scores(self.result, self.progress.distinct_counts, is_greedy)

    def create_episode_sampler(self) -> EpisodeSampler:
        return EpisodeSampler(
            self.policy,
            self.config,
            self.seed,
            self.max_steps,
            self.checked_keys,
            self.create_runner,
        )

    def _list_scored_tasks(self) -> list[str]:
        """The tasks that are evaluated separately. Empty if the run has only one."""
        tasks = list(self.task.padding.shapes) if isinstance(self.task, MultiTask) else []
        return tasks if len(tasks) > 1 else []

    def _get_evaluation_env(self, task_name: str | None, num_envs: int) -> EnvBase:
        """`task_name` is one of `_list_scored_tasks`, or `None` for the run's task."""
        if (key := (task_name, num_envs)) == (None, self.config.evaluation_episodes):
            return self.test_env
        if key not in self._evaluation_envs:
            task = self.task if task_name is None else self.task.select_task(task_name)
            self._evaluation_envs[key] = self.create_evaluation_env(task, num_envs)
        return self._evaluation_envs[key]

    def _create_recorder(self, max_frames: int) -> video.FrameRecorder | None:
        if not (max_frames and self.task.has_render(self.test_env)):
            return None
        render = type(self.task).render_callback
        first_task = next(iter(self._list_scored_tasks()), None)
        env = self._get_evaluation_env(first_task, self.config.evaluation_episodes)
        return video.FrameRecorder(lambda step: render(self, env, step), max_frames)

    def _evaluate_policy(self, recorder: video.FrameRecorder | None) -> evaluator.Evaluation:
        has_custom_metrics = type(self.task).log_info is not ArrayTask.log_info

        def evaluate_task(name: str | None, is_recorded: bool) -> evaluator.Evaluation:
            return evaluator.evaluate_policy(
                self.create_episode_sampler(),
                functools.partial(self._get_evaluation_env, name),
                self.total_frames,
                self.score_name,
                self.group_map,
                recorder=recorder if is_recorded else None,
                keep_all_keys=bool(self.callbacks) or has_custom_metrics,
            )

        if names := self._list_scored_tasks():
            evaluations = {name: evaluate_task(name, name == names[0]) for name in names}
            evaluation = evaluator.combine_evaluations(evaluations, self.task.tasks)
        else:
            evaluation = evaluate_task(None, is_recorded=True)
        self.progress.result = evaluation.scores.values
        self.progress.distinct_counts = evaluation.scores.distinct_counts
        return evaluation

    @rng_state.preserve_rng_state()
    def evaluate(self, video_file: str | Path | None = None) -> None:
        """Set `result`, and record the first episode in `video_file`. Nothing else is written."""
        with ThreadAllocator(), _suppress_library_warnings():
            recorder = self._create_recorder(0 if video_file is None else self.max_steps)
            if video_file is not None and recorder is None:
                raise SettingError(f"Cannot write {video_file}: {self.task_name} has no renderer.")
            self.hooks.notify_evaluation_end(self._evaluate_policy(recorder).episodes)
        if video_file is not None and recorder is not None:
            if recorder.error_message:
                raise RunError(recorder.error_message)
            video.save_video(Path(video_file), recorder.frames)

    def evaluate_and_log(self) -> None:
        """Rank 0 runs all episodes, so that a policy's scores do not depend on `ranks`."""
        if not self.rank:
            with distributed.use_process_group(None):
                self._record_evaluation()
        self.progress.result = distributed.broadcast_value(self.progress.result)

    @rng_state.preserve_rng_state()
    def _record_evaluation(self) -> None:
        logger, start_time = self._evaluation_logger, time.perf_counter()
        recorder = self._create_recorder(logger.get_video_length(self.total_frames, self.max_steps))
        evaluation = self._evaluate_policy(recorder)
        logger.log_evaluation(evaluation, self.progress, time.perf_counter() - start_time)
        if recorder is not None:
            logger.save_videos(recorder, self.total_frames)
        self.hooks.notify_evaluation_end(evaluation.episodes)

"""Opens a stored run to resume it, evaluate it or load its policy."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarl.environments import TaskClass
from benchmarl.experiment import Callback
from tensordict.nn import TensorDictSequential
from torch import Tensor

from ..errors import SettingError
from ..plugin import ArrayTask
from ..plugin.multi_task import MultiTask
from .config import architecture
from .config.overrides import apply_imports, apply_overrides, parse_overrides
from .config.resume_checks import ACTION_MODE_KEY
from .config.run_config import RunConfig
from .config.unused_settings import reset_unused_settings
from .evaluation import video
from .evaluation.scores import WIN_RATE, Scores
from .experiment import Experiment
from .storage import checkpoints, directory_layout, policy_loading

_DEVICES = "sampling_device", "train_device", "buffer_device"
# The settings outside the task and the networks that affect an evaluation.
_EVALUATION_OPTIONS = (
    *("evaluation_episodes", "evaluation_deterministic_actions", "evaluation_static", "render"),
    *("prefer_continuous_actions", *_DEVICES),
)


def resume(
    run_dir: str | Path, overrides: Iterable[str] = (), callbacks: list[Callback] | None = None
) -> Experiment:
    """The run as of its newest valid checkpoint. Its `run()` resumes training.

    Args:
        run_dir: the run directory, or a parent that contains no other run.
        overrides: as on the command line, such as `"experiment.max_n_frames=6e6"`. They are
            stored in the run's `config.yaml`.
        callbacks: these are not stored with a run, so pass them again.
    """
    run_directory = directory_layout.find_run_directory(run_dir)
    values = parse_overrides(apply_imports(overrides))
    run_config = apply_overrides(directory_layout.read_run_config(run_directory), values)
    for key in values.keys() & {"experiment.save_folder", "experiment.restore_file"}:
        raise SettingError(
            f"{key} has no effect on resume, which continues {run_directory} in place."
        )
    run_config.config.restore_file = None
    return Experiment(**run_config.get_arguments(), callbacks=callbacks, folder=run_directory)


def read_evaluation_config(run_directory: Path, values: dict[str, Any]) -> RunConfig:
    run_config = reset_unused_settings(directory_layout.read_run_config(run_directory))
    devices = dict.fromkeys(_DEVICES, "cpu")
    run_config.config = dataclasses.replace(run_config.config, render=False, **devices)
    run_config = apply_overrides(run_config, values)
    for key in values:
        section, _, name = key.partition(".")
        is_training_option = section == "experiment" and name not in _EVALUATION_OPTIONS
        if is_training_option or key in ("wandb", "checkpoint_minutes", "ranks"):
            raise SettingError(f"{key} has no effect on the evaluation of a stored policy.")
    has_win_rate = isinstance(run_config.task, ArrayTask) and run_config.task.score_name == WIN_RATE
    if has_win_rate and ACTION_MODE_KEY not in values:  # the greedy win rate is reported anyway
        run_config.config.evaluation_deterministic_actions = False
    return run_config


def _load_latest_weights(experiment: Experiment, run_directory: Path) -> None:
    run_config, policy_file = (
        experiment.get_run_config(),
        run_directory / directory_layout.POLICY_FILE,
    )
    if policy_file.exists():
        policy_loading.load_weights(
            experiment.policy, policy_file, run_config, with_exploration=True
        )
    elif paths := checkpoints.list_checkpoints(run_directory):
        checkpoint = checkpoints.load_checkpoint(paths[-1])
        description = directory_layout.read_run_config(run_directory).describe()
        settings = architecture.extract_network_settings(description)
        architecture.check_same_actor(settings, run_config, paths[-1])
        for group, loss in experiment.losses.items():
            loss.load_state_dict(checkpoint[f"loss_{group}"])
    else:
        raise SettingError(f"{run_directory} has neither a policy.pt nor a checkpoint.")


@contextlib.contextmanager
def open_saved_experiment(run_dir: str | Path, overrides: Iterable[str]) -> Iterator[Experiment]:
    """An experiment with the run's latest policy, which writes nothing into `run_dir`."""
    run_directory = directory_layout.find_run_directory(run_dir)
    run_config = read_evaluation_config(run_directory, parse_overrides(apply_imports(overrides)))
    task_count = len(run_config.task.tasks) if isinstance(run_config.task, MultiTask) else 1
    minimal_settings: dict[str, Any] = {
        f"{prefix}_policy_{name}": task_count
        for prefix in ("on", "off")
        for name in ("n_envs_per_worker", "collected_frames_per_batch")
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        minimal_settings |= {"off_policy_memory_size": 1, "loggers": [], "create_json": False}
        minimal_settings |= {"save_folder": temporary_directory, "restore_file": None}
        run_config.config = dataclasses.replace(run_config.config, **minimal_settings)
        run_config.start_from, run_config.ranks = None, 1
        experiment = Experiment(**run_config.get_arguments())
        try:
            _load_latest_weights(experiment, run_directory)
            yield experiment
        finally:
            experiment.close()


def check_single_task(task: TaskClass) -> None:
    if isinstance(task, MultiTask) and len(task.padding.shapes) > 1:
        raise SettingError(
            f"The run has several tasks. Select one, as in task={next(iter(task.padding.shapes))}."
        )


def load_policy(run_dir: str | Path, overrides: Iterable[str] = ()) -> TensorDictSequential:
    """The run's latest policy: a TensorDict module that writes each group's `action`.

    It samples, unless TorchRL's exploration type asks for deterministic actions. `overrides` may
    name another task, such as `"task=rware/small-8ag"`.
    """
    with open_saved_experiment(run_dir, overrides) as experiment:
        return experiment.policy


def evaluate(
    run_dir: str | Path, overrides: Iterable[str] = (), video_file: str | Path | None = None
) -> dict[str, Tensor]:
    """Each episode's scores, as in `Experiment.result`. The run's files are not modified.

    Args:
        run_dir: the run directory, or a parent that contains no other run.
        overrides: such as `"experiment.evaluation_episodes=1000"` or `"task.backend=upstream"`.
        video_file: an `.mp4` or `.gif` file for the first episode.
    """
    return compute_scores(run_dir, overrides, video_file).values


def compute_scores(
    run_dir: str | Path, overrides: Iterable[str], video_file: str | Path | None
) -> Scores:
    if video_file is not None:
        video.check_video_path(Path(video_file))
    with open_saved_experiment(run_dir, overrides) as experiment:
        if experiment.config.render and video_file is None:
            raise SettingError("experiment.render=true requires an output file: --video FILE.mp4")
        experiment.evaluate(video_file)
        return experiment.get_scores()

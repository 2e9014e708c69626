"""Decides which settings may change when a run resumes from a checkpoint."""

from collections.abc import Collection, Mapping
from typing import Any

from ...errors import SettingError
from ...plugin.ppo import TeamPPOConfig
from ...plugin.task_lists import LIST_SETTINGS
from ...utils.config_diff import find_differing_keys, flatten_config
from .run_config import RunConfig
from .unused_settings import is_within, list_unused_settings

ACTION_MODE_KEY = "experiment.evaluation_deterministic_actions"
_EVALUATION_KEYS = {f"experiment.evaluation{suffix}" for suffix in ("", "_episodes", "_static")}
# Any other setting determines what a checkpoint holds, or is held in one.
_MUTABLE_KEYS = {
    *(*_EVALUATION_KEYS, ACTION_MODE_KEY, "task.map_file", "algorithm.dataset"),
    *(f"algorithm.bonus.{name}" for name in ("weight", "decay_frames", "decay_rewards", "lr")),
    *(
        f"experiment.{name}"
        for name in (
            *("max_n_frames", "evaluation_interval", "lr", "clip_grad_val", "polyak_tau"),
            *("on_policy_n_minibatch_iters", "on_policy_minibatch_size"),
            *("off_policy_n_optimizer_steps", "off_policy_train_batch_size"),
            *("sampling_device", "train_device", "buffer_device"),
        )
    ),
}
_MUTABLE_PPO_KEYS = {
    f"algorithm.{name}"
    for name in (
        *("entropy_coef", "final_entropy_coef", "critic_coef", "clip_epsilon"),
        *("lmbda", "lr_decay_share"),
    )
}
_IDENTITY_KEYS = {"algorithm": "algorithm", "task": "task_type", "seed": "seed"}


def find_changed_settings(stored: Mapping[str, Any], run_config: RunConfig) -> dict[str, Any]:
    """The stored value of each setting that affects results and is different in `run_config`."""
    current = run_config.describe()
    previous, current_settings = (
        flatten_config({"settings": x["settings"]})
        | {key: x[entry] for key, entry in _IDENTITY_KEYS.items()}
        for x in (stored, current)
    )

    def is_recorded(key: str) -> bool:
        """False for an option that is newer than the stored run."""
        section, *path = key.split(".")
        return not path or path[0] in (*LIST_SETTINGS, *(stored["settings"][section] or {}))

    keys = filter(is_recorded, find_differing_keys([previous, current_settings]))
    changed = {
        key: previous.get(key) for key in sorted(keys, key=lambda x: x not in _IDENTITY_KEYS)
    }
    if run_config.start_from not in (None, stored["start_from"]):
        changed["start_from"] = stored["start_from"]
    return changed


def select_effective_changes(changed: Mapping[str, Any], run_config: RunConfig) -> dict[str, Any]:
    unused_keys = [x.key for x in list_unused_settings(run_config.algorithm_config)]
    return {key: x for key, x in changed.items() if not is_within(key, unused_keys)}


def check_changes(
    changed: Mapping[str, Any], run_config: RunConfig, frames: int, is_scored: bool
) -> None:
    """Refuse changes after which the run's record would not describe its weights and scores.

    Args:
        changed: the stored value of each changed setting.
        run_config: the settings with which the run would resume.
        frames: the checkpoint's `total_frames`.
        is_scored: whether the run has recorded an evaluation.
    """
    is_team_ppo = isinstance(run_config.algorithm_config, TeamPPOConfig)
    mutable_keys = _MUTABLE_KEYS | (_MUTABLE_PPO_KEYS if is_team_ppo else set())
    final_keys: Collection[str] = {"experiment.max_n_frames", "task.map_file", "algorithm.dataset"}
    if run_config.config.evaluation:
        final_keys = {*final_keys, *_EVALUATION_KEYS, ACTION_MODE_KEY}
    for key, stored_value in changed.items():
        if key not in mutable_keys:
            raise SettingError(
                f"{key} cannot change on resume: the checkpoint has {stored_value}. "
                "To start a new run from its weights: marl-curiosity train ... start_from=RUN_DIR"
            )
        if key == ACTION_MODE_KEY and is_scored:
            raise SettingError(
                f"{key} must stay {stored_value}, as in the run's earlier evaluations. To score "
                "the other actions: marl-curiosity evaluate RUN_DIR --greedy, or --sampled"
            )
        if 0 < frames == run_config.config.max_n_frames and key not in final_keys:
            raise SettingError(
                f"{key} has no effect: the checkpoint has reached experiment.max_n_frames="
                f"{frames}. Increase experiment.max_n_frames too."
            )

"""`marl-curiosity record`: saves a policy's episodes as a dataset."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from tensordict import TensorDictBase

from ..datasets import extract_episode_frames, write_dataset
from ..modules.common.padding import IS_PADDING
from ..plugin.multi_task import MultiTask
from ..plugin.offline import describe_team
from .config import overrides
from .config.resume_checks import ACTION_MODE_KEY
from .evaluation.scores import Scores, score_episodes
from .process import rng_state
from .saved_runs import open_saved_experiment
from .storage import directory_layout

_EPISODES_PER_SHARD = 64


def record(
    run_dir: str | Path, out: str | Path, arguments: Iterable[str] = ()
) -> dict[str, torch.Tensor]:
    """Run episodes as `evaluate` does, write them to the new directory `out`, and score them.

    If greedy episodes repeat, actions are sampled, unless `arguments` ask for greedy ones.
    """
    return record_episodes(run_dir, out, arguments).values


def record_episodes(run_dir: str | Path, out: str | Path, arguments: Iterable[str]) -> Scores:
    arguments = list(arguments)
    stored_config = directory_layout.read_run_config(directory_layout.find_run_directory(run_dir))
    values = overrides.parse_overrides(arguments)
    n_episodes = overrides.apply_overrides(stored_config, values).config.evaluation_episodes
    shard_overrides = (
        f"experiment.evaluation_episodes={min(n_episodes, _EPISODES_PER_SHARD)}",
        "experiment.evaluation_static=false",
    )
    scores: list[dict[str, torch.Tensor]] = []
    digests: set[bytes] = set()
    with (
        open_saved_experiment(run_dir, [*arguments, *shard_overrides]) as experiment,
        rng_state.preserve_rng_state(),
    ):
        sampler = experiment.create_episode_sampler()
        groups = list(experiment.group_map)
        keys = [
            key for key in experiment.checked_keys if key not in experiment.test_env.reward_keys
        ]
        keys += [(group, name) for group in groups for name in ("action_mask", "mask", IS_PADDING)]
        env, is_greedy = experiment.test_env, experiment.config.evaluation_deterministic_actions
        if is_greedy and ACTION_MODE_KEY not in values:
            trial_digests = sampler.run_episodes(env, 0, is_greedy=True).digests
            is_greedy = len(set(trial_digests)) == len(trial_digests)

        def generate_shards() -> Iterator[TensorDictBase]:
            for start in range(0, n_episodes, _EPISODES_PER_SHARD):
                # The frame count determines the episodes' seed.
                batch = sampler.run_episodes(env, start + 1, is_greedy, keep_all_keys=True)
                episodes = batch.episodes[: n_episodes - start]
                digests.update(batch.digests[: len(episodes)])
                scores.append(score_episodes(episodes, experiment.score_name, experiment.group_map))
                yield torch.cat(
                    [extract_episode_frames(episode, keys, groups) for episode in episodes]
                )

        metadata = {
            "task": f"{experiment.environment_name}/{experiment.task_name}",
            "algorithm": experiment.algorithm_name,
            "episodes": n_episodes,
            "greedy": is_greedy,
            "groups": {group: describe_team(experiment, group) for group in groups},
        }
        if isinstance(experiment.task, MultiTask):
            metadata["training_tasks"] = experiment.task.training_tasks
        write_dataset(Path(out).expanduser(), generate_shards(), metadata)
    result = {name: torch.cat([x[name] for x in scores]) for name in scores[0]}
    return Scores(result, dict.fromkeys(result, len(digests)), is_greedy)

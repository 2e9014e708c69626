"""One evaluation of a policy."""

from collections.abc import Callable, Mapping, Sequence, Sized
from typing import NamedTuple

import torch
from tensordict import TensorDictBase
from torchrl.envs import EnvBase

from .rollouts import EpisodeSampler
from .scores import GREEDY_WIN_RATE, WIN_RATE, Scores, score_episodes
from .video import FrameRecorder

_MAX_GREEDY_EPISODES = 32  # as in the SMAC protocol


class Evaluation(NamedTuple):
    scores: Scores
    episodes: list[TensorDictBase]


def evaluate_policy(
    sampler: EpisodeSampler,
    get_env: Callable[[int], EnvBase],
    total_frames: int,
    score_name: str | None,
    group_map: Mapping[str, Sized],
    *,
    recorder: FrameRecorder | None,
    keep_all_keys: bool,
) -> Evaluation:
    """Run and score `evaluation_episodes` episodes, and greedy ones for a sampled `win_rate`.

    `get_env` returns an environment for a given number of episodes.
    """
    episode_count = sampler.config.evaluation_episodes
    is_greedy = sampler.config.evaluation_deterministic_actions
    episodes, digests = sampler.run_episodes(
        get_env(episode_count), total_frames, is_greedy, recorder, keep_all_keys
    )
    values = score_episodes(episodes, score_name, group_map)
    distinct_counts = dict.fromkeys(values, len(set(digests)))
    if score_name == WIN_RATE:
        greedy_values = values
        if not is_greedy:
            env = get_env(min(episode_count, _MAX_GREEDY_EPISODES))
            greedy_episodes, digests = sampler.run_episodes(env, total_frames, is_greedy=True)
            greedy_values = score_episodes(greedy_episodes, score_name, group_map)
        values[GREEDY_WIN_RATE] = greedy_values[WIN_RATE]
        distinct_counts[GREEDY_WIN_RATE] = len(set(digests))
    return Evaluation(Scores(values, distinct_counts, is_greedy), episodes)


def combine_evaluations(evaluations: Mapping[str, Evaluation], tasks: Sequence[str]) -> Evaluation:
    """The episodes of `tasks` together, and each evaluation's scores as `<task>/<metric>`."""
    parts = [evaluations[task].scores for task in tasks]
    values = {name: torch.cat([x.values[name] for x in parts]) for name in parts[0].values}
    counts = {name: sum(x.distinct_counts[name] for x in parts) for name in values}
    for task, (scores, _) in evaluations.items():
        values |= {f"{task}/{name}": x for name, x in scores.values.items()}
        counts |= {f"{task}/{name}": x for name, x in scores.distinct_counts.items()}
    episodes = [episode for task in tasks for episode in evaluations[task].episodes]
    return Evaluation(Scores(values, counts, parts[0].is_greedy), episodes)

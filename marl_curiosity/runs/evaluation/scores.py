"""The scores of an evaluation, and their confidence intervals."""

import math
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass

import torch
from scipy import special
from tensordict import TensorDictBase
from torch import Tensor

from ...datasets import get_group_reward
from ...utils.confidence_intervals import compute_t_interval

WIN_RATE, GREEDY_WIN_RATE = "win_rate", "greedy_win_rate"


def average_over_agents(group_values: Iterable[Tensor], group_map: Mapping[str, Sized]) -> Tensor:
    """The mean over all agents, from each group's mean, `[episodes]`, in `group_map`'s order."""
    n_agents = sum(map(len, group_map.values()))
    pairs = zip(group_values, group_map.values(), strict=True)
    return torch.stack([x * (len(agents) / n_agents) for x, agents in pairs]).sum(0)


def list_metrics(
    score_name: str | None, group_map: Mapping[str, Sized], tasks: Iterable[str] = ()
) -> list[str]:
    """The keys that `Scores.values` can have, in their order. `tasks` are scored separately."""
    group_returns = [f"{group}_return" for group in group_map] if len(group_map) > 1 else []
    names = [*filter(None, [score_name]), "return", *group_returns, GREEDY_WIN_RATE]
    return [*names, *(f"{task}/{name}" for task in tasks for name in names)]


def split_metric(metric: str) -> tuple[str, str]:
    """The task, which is empty unless the metric is of one task of a list, and the name."""
    task, _, name = metric.rpartition("/")
    return task, name


def score_episodes(
    episodes: list[TensorDictBase], score_name: str | None, group_map: Mapping[str, Sized]
) -> dict[str, Tensor]:
    """For each episode: the task's score, if it has one, and the mean return of the agents.

    With several groups, each one's mean return follows as `<group>_return`.
    """
    scores = {}
    if score_name is not None:
        scores[score_name] = torch.cat([episode["next", score_name][-1] for episode in episodes])
    returns = {
        f"{group}_return": torch.stack(
            [get_group_reward(episode, group).sum(0).mean() for episode in episodes]
        )
        for group in group_map
    }
    scores["return"] = average_over_agents(returns.values(), group_map)
    if len(returns) > 1:
        scores |= {name: x for name, x in returns.items() if name not in scores}
    return {name: x.cpu() for name, x in scores.items()}


def compute_interval(metric: str, values: Tensor) -> tuple[float, float]:
    """The 95% interval of the mean: Clopper and Pearson's for a win rate, otherwise Student's.

    Student's is NaN if all `values` are equal, since they then give no estimate of the variance.
    """
    n, is_binary = len(values), bool(((values == 0) | (values == 1)).all())
    if split_metric(metric)[1] in (WIN_RATE, GREEDY_WIN_RATE) and is_binary:
        wins = int(values.sum())
        low = special.betaincinv(wins, n - wins + 1, 0.025) if wins else 0.0
        return low, special.betaincinv(wins + 1, n - wins, 0.975) if wins < n else 1.0
    if (values == values[0]).all():
        return math.nan, math.nan
    return compute_t_interval(values.double().numpy(force=True))


@dataclass
class Scores:
    """The result of one evaluation.

    Attributes:
        values: each metric's value in each episode.
        distinct_counts: for each metric, how many of its episodes differ. Checkpoints of version
            0.2 and earlier do not have them.
        is_greedy: whether the actions were greedy. Those of `greedy_win_rate` always are.
    """

    values: dict[str, Tensor]
    distinct_counts: dict[str, int]
    is_greedy: bool

    def get_action_mode(self, metric: str = "return") -> str:
        is_greedy = self.is_greedy or split_metric(metric)[1] == GREEDY_WIN_RATE
        return "greedy" if is_greedy else "sampled"

    def supports_interval(self, metric: str) -> bool:
        """False unless most episodes are distinct: repetitions would narrow the interval."""
        return self.distinct_counts.get(metric, 0) > max(1, len(self.values[metric]) / 2)

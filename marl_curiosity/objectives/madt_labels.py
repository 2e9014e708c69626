"""Computes from a dataset the labels that a `MADTGPTPolicy` trains on, and adds them to windows."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from ..datasets import Dataset
from ..modules.common.actor_critic import read_features
from ..modules.madt_gpt import MADTGPTPolicy
from .hindsight import compute_discounted_returns, compute_subgoal_indices, relabel_returns

_PROMPTS_PER_DIRECTORY = 256
_PROMPT_QUANTILE = 0.9


def sample_prompts(policy: MADTGPTPolicy, dataset: Dataset, path: str, seed: int) -> Tensor:
    """Segments of single agents in the directory `path`, `[prompts, prompt_length, features]`.

    They are from the episodes in which the agent's return reaches the 90th percentile.
    """
    is_agent = [dataset.find_agents(policy.group, index) for index in range(len(dataset.shards))]
    candidates = [
        (episode_return, shard_index, episode, agent)
        for shard_index, shard in enumerate(dataset.shards)
        if dataset.metadata[shard_index]["path"] == path
        for episode in dataset.list_episode_slices(shard_index)
        for agent, episode_return in enumerate(
            shard[policy.group, "return_to_go"][episode.start, :, 0].tolist()
        )
        if is_agent[shard_index][episode.start, agent]
    ]
    threshold = np.quantile([x[0] for x in candidates], _PROMPT_QUANTILE, method="lower")
    candidates = [x for x in candidates if x[0] >= threshold]
    rng, length, prompts = np.random.default_rng([seed, 6]), policy.prompt_length, []
    for choice in rng.integers(len(candidates), size=_PROMPTS_PER_DIRECTORY):
        _, shard_index, episode, agent = candidates[choice]
        start = rng.integers(episode.start, max(episode.start, episode.stop - length) + 1)
        index = (start + torch.arange(length)).clamp(max=episode.stop - 1)
        windows = dataset.read_windows(policy.group, shard_index, index[None])
        prompts.append(policy.extract_prompt(windows)[0, agent])
    return torch.stack(prompts)


def has_critic_inputs(policy: MADTGPTPolicy, dataset: Dataset) -> bool:
    """False if the critic's context has another size in the dataset, as with another team size."""
    if policy.context_weight is None:
        return True
    keys, size = policy.context_keys, len(policy.context_weight)
    return all(
        all(key in shard.keys(True) for key in keys)
        and read_features(shard[:1], keys, 1).shape[1] == size
        for shard in dataset.shards
    )


class MADTLabels:
    """Samples windows with the entries that `MADTLoss` and the policy's options need.

    They are the group's `value_target` and the critic's context, if the dataset has that context,
    and any `subgoal` and `prompt`. The files of the dataset are not modified.

    Attributes:
        prompts: by directory, the result of `sample_prompts`.
    """

    def __init__(self, policy: MADTGPTPolicy, dataset: Dataset, gamma: float, seed: int) -> None:
        self.policy, self.dataset, self.group = policy, dataset, policy.group
        self.device = policy.returns.device
        self.labels: dict[str, list[Tensor]] = {}  # for each shard, [frames, agents, 1]
        if has_critic_inputs(policy, dataset):
            self.labels["value_target"] = [
                compute_discounted_returns(shard, self.group, gamma) for shard in dataset.shards
            ]
        self.subgoal_indices = None
        if "subgoal" in policy.predictors:
            self.subgoal_indices = self._map_episodes(self._compute_subgoal_indices)
        paths = [x["path"] for x in dataset.metadata] if policy.prompt_length else []
        self.prompts = {x: sample_prompts(policy, dataset, x, seed) for x in dict.fromkeys(paths)}

    def _map_episodes(self, compute_labels: Callable[[int, slice], Tensor]) -> list[Tensor]:
        return [
            torch.cat([compute_labels(index, x) for x in self.dataset.list_episode_slices(index)])
            for index in range(len(self.dataset.shards))
        ]

    def _compute_subgoal_indices(self, shard_index: int, episode: slice) -> Tensor:
        reward = self.dataset.shards[shard_index][self.group, "reward"][episode]
        # A dataset lacks the observation after an episode's last action.
        return (episode.start + compute_subgoal_indices(reward)).clamp(max=episode.stop - 1)

    @torch.no_grad()
    def _relabel_episode(self, shard_index: int, episode: slice) -> Tensor:
        index = torch.arange(episode.start, episode.stop)[None]
        frames = self.dataset.read_windows(self.group, shard_index, index)[0].to(self.device)
        team, implicit_q = frames[self.group], self.policy.predictors["implicit_q"]
        value = implicit_q.value(self.policy.read_observation(frames), team["step"])
        return relabel_returns(team["return_to_go"], value * implicit_q.scale).cpu()

    def relabel_returns(self) -> tuple[Tensor, Tensor]:
        """Replace `return_to_go` in later samples. Returns what `Dataset.compute_returns` does."""
        returns = self.labels["return_to_go"] = self._map_episodes(self._relabel_episode)
        pairs = zip(returns, self.dataset.shards, strict=True)
        episode_returns = [x[shard["step"][:, 0] == 0].flatten() for x, shard in pairs]
        return torch.cat(episode_returns), torch.cat([x.flatten() for x in returns])

    def _annotate_windows(
        self, rng: np.random.Generator, windows: TensorDictBase, shard_index: int, index: Tensor
    ) -> None:
        shard, team = self.dataset.shards[shard_index], windows[self.group]
        for name, labels in self.labels.items():
            team[name] = labels[shard_index][index]
        if "value_target" in self.labels:
            for key in set(self.policy.context_keys) - set(windows.keys(True, True)):
                windows[key] = shard[key][index]
        if self.subgoal_indices is not None:
            subgoal_index = self.subgoal_indices[shard_index][index], torch.arange(team.shape[2])
            entries = {key: shard[key][subgoal_index] for key in self.policy.observation_keys}
            subgoals = TensorDict(entries, index.shape).to(self.device)
            team["subgoal"] = self.policy.read_observation(subgoals).cpu()
        if self.prompts:
            prompts = self.prompts[self.dataset.metadata[shard_index]["path"]]
            choices = rng.integers(len(prompts), size=(len(team), 1, team.shape[2]))
            team["prompt"] = prompts[torch.from_numpy(choices).expand(team.shape)]

    def sample(self, n_windows: int, n_steps: int, rng: np.random.Generator) -> TensorDictBase:
        """As `Dataset.sample`, on the policy's device."""
        annotate = functools.partial(self._annotate_windows, rng)
        return self.dataset.sample(self.group, n_windows, n_steps, rng, annotate).to(self.device)

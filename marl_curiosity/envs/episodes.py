"""A batch of running episodes on NumPy arrays, keyed as TorchRL expects them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
from torchrl.data import Categorical, TensorSpec

from .simulator import GROUP, Key, Simulator

Arrays = dict[Key, np.ndarray]
FLAGS = ("done", "terminated", "truncated")


class Episodes(ABC):
    """Truncates episodes at the time limit, and sums each one's rewards.

    Subclasses implement the dynamics. Their `step` gives each group's `reward`, and `terminated`.
    """

    def __init__(self, num_envs: int, group_map: dict[str, list[str]], max_steps: int) -> None:
        self.num_envs, self.group_map, self.max_steps = num_envs, group_map, max_steps
        self.step_count = np.zeros(num_envs, np.int64)
        self.step_limits: np.ndarray | int = max_steps
        self.sums: Arrays = {
            (group, "episode_reward"): np.zeros((num_envs, len(agents), 1), np.float32)
            for group, agents in group_map.items()
        }

    @abstractmethod
    def action_spec(self, group: str) -> TensorSpec:
        """For `[envs, agents]`."""

    @abstractmethod
    def seed(self, seed: int | None) -> None: ...

    @abstractmethod
    def render(self, index: int) -> np.ndarray: ...

    @abstractmethod
    def _reset(self, reset_mask: np.ndarray) -> None: ...

    @abstractmethod
    def _observe(self) -> Arrays: ...

    @abstractmethod
    def _step(self, actions: Mapping[str, np.ndarray]) -> Arrays: ...

    def state_arrays(self) -> dict[str, np.ndarray] | None:
        """As `Simulator.state_arrays`, with the step counts and sums."""
        return None

    def close(self) -> None:  # noqa: B027  (optional)
        """Release the environments' resources."""

    def create_done_flags(self) -> Arrays:
        """The end-of-episode flags, all false."""
        return {(name,): np.zeros((self.num_envs, 1), bool) for name in FLAGS}

    def reset(self, reset_mask: np.ndarray) -> None:
        self._reset(reset_mask)
        for counter in (self.step_count, *self.sums.values()):
            counter[reset_mask] = 0

    def stagger(self, offset: float = 0) -> None:
        """Spread the step counts evenly. The shortened episodes' sums are NaN, and not logged.

        `offset`, in `[0, 1)`, shifts the counts by that fraction of their spacing.
        """
        positions = np.arange(self.num_envs) + offset
        self.step_count[:] = positions * self.step_limits // self.num_envs
        for total in self.sums.values():
            total[self.step_count > 0] = np.nan

    def observe(self) -> Arrays:
        return self._observe() | {key: total.copy() for key, total in self.sums.items()}

    def step(self, actions: Mapping[str, np.ndarray]) -> Arrays:
        """The rewards and the end-of-episode flags."""
        outcome = self._step(actions)
        self.step_count += 1
        for group in self.group_map:
            self.sums[group, "episode_reward"] += outcome[group, "reward"]
        truncated = (self.step_count >= self.step_limits)[:, None] | outcome.get(
            ("truncated",), False
        )
        return outcome | {("truncated",): truncated, ("done",): outcome["terminated",] | truncated}


class SimulatorEpisodes(Episodes):
    """Episodes of a `Simulator`, whose score is summed under its `score_name`."""

    def __init__(self, simulator: Simulator) -> None:
        group_map = {GROUP: simulator.agent_names}
        super().__init__(simulator.num_envs, group_map, simulator.max_steps)
        self.simulator = simulator
        if simulator.step_limits is not None:
            self.step_limits = simulator.step_limits
        self.sums[simulator.score_name,] = np.zeros((self.num_envs, 1), np.float32)

    def action_spec(self, group: str) -> TensorSpec:
        return Categorical(self.simulator.n_actions, (self.num_envs, self.simulator.n_agents))

    def seed(self, seed: int | None) -> None:
        self.simulator.seed(seed)

    def render(self, index: int) -> np.ndarray:
        return self.simulator.render(index)

    def state_arrays(self) -> dict[str, np.ndarray] | None:
        if (simulator_state := self.simulator.state_arrays()) is None:
            return None
        sums = {"/".join(key): total for key, total in self.sums.items()}
        return {"step_count": self.step_count, **sums} | {
            f"game/{name}": x for name, x in simulator_state.items()
        }

    def _reset(self, reset_mask: np.ndarray) -> None:
        self.simulator.reset(reset_mask)

    def _observe(self) -> Arrays:
        return self.simulator.observe()

    def _step(self, actions: Mapping[str, np.ndarray]) -> Arrays:
        reward, terminated, score = self.simulator.step(actions[GROUP])
        self.sums[self.simulator.score_name,] += score[:, None]
        return {(GROUP, "reward"): reward[..., None], ("terminated",): terminated[:, None]}

"""The simulator interface. Other modules add step counts, returns, TorchRL and PettingZoo."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

GROUP = "agents"
Key = tuple[str, ...]


class Outcome(NamedTuple):
    reward: np.ndarray  # float32 [envs, agents]
    terminated: np.ndarray  # bool [envs]
    score: np.ndarray  # float32 [envs]; its sum over an episode is what papers report


class Simulator(ABC):
    """`num_envs` independent environments with discrete actions, on NumPy arrays."""

    name: str
    score_name: str
    num_envs: int
    n_agents: int
    n_actions: int
    max_steps: int
    # For each environment, a time limit of at most `max_steps`, if they differ.
    step_limits: np.ndarray | None = None
    # The rows and columns of cells that the image of `render` covers, for `get_agent_positions`.
    grid_shape: tuple[int, int] | None = None
    # If it is set, `step` appends `get_agent_positions` to it.
    position_history: deque[np.ndarray] | None = None

    @abstractmethod
    def seed(self, seed: int | None) -> None:
        """Give each environment an independent random stream."""

    @abstractmethod
    def reset(self, reset_mask: np.ndarray) -> None:
        """Start new episodes where the boolean array `reset_mask` is true."""

    @abstractmethod
    def _step(self, actions: np.ndarray) -> Outcome:
        """Apply actions that are known to be valid."""

    @abstractmethod
    def observe(self) -> dict[Key, np.ndarray]:
        """New arrays: `(GROUP, "observation")`, float32 `[envs, agents, features]`.

        Optional are the booleans `(GROUP, "action_mask")` and, for live agents, `(GROUP, "mask")`,
        and a global `("state",)`.
        """

    def list_feature_names(self) -> list[Hashable]:
        """A name for each feature of an observation. A task list aligns features of equal name."""
        return list(range(self.observe()[GROUP, "observation"].shape[-1]))

    def state_arrays(self) -> dict[str, np.ndarray] | None:
        """The arrays that hold all of the state, random streams included; not copies.

        Checkpoints read and overwrite them. With `None`, a resumed run starts new episodes.
        """
        return None

    def render(self, index: int) -> np.ndarray:
        """One environment as an RGB image, `[height, width, 3]` of uint8."""
        raise NotImplementedError(f"The simulator {self.name} does not implement render.")

    def get_agent_positions(self) -> np.ndarray:
        """A new float array, `[envs, agents, 2]`. Required only with a `grid_shape`.

        A position is (x, y) in cells from the top left corner of the image of `render`, so the
        centre of the first cell is (0.5, 0.5). It is NaN for a dead agent.
        """
        raise NotImplementedError(
            f"The simulator {self.name} has a grid_shape, but no get_agent_positions."
        )

    @property
    def agent_names(self) -> list[str]:
        return [f"agent_{i}" for i in range(self.n_agents)]

    def _create_empty_outcome(self) -> Outcome:
        reward = np.zeros((self.num_envs, self.n_agents), np.float32)
        return Outcome(reward, np.zeros(self.num_envs, bool), np.zeros(self.num_envs, np.float32))

    def step(self, actions: np.ndarray) -> Outcome:
        """Apply one integer action for each environment and agent."""
        expected = (self.num_envs, self.n_agents)
        if actions.shape != expected or actions.dtype.kind not in "iu":
            raise ValueError(
                f"Expected integer actions of shape {expected}, "
                f"not {actions.dtype} of shape {actions.shape}."
            )
        if actions.min() < 0 or actions.max() >= self.n_actions:
            raise ValueError(
                f"actions must be between 0 and {self.n_actions - 1}, but range from "
                f"{int(actions.min())} to {int(actions.max())}."
            )
        outcome = self._step(np.ascontiguousarray(actions, dtype=np.int64))
        if self.position_history is not None:
            self.position_history.append(self.get_agent_positions())
        return outcome

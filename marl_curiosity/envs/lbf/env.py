"""Level-Based Foraging as a `Simulator`, for TorchRL and for PettingZoo."""

import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np

from ...errors import check_range
from ..array_env import Device, SimulatorEnv
from ..numba_utils import create_random_streams
from ..pettingzoo_export import SimulatorParallelEnv
from ..simulator import GROUP, Key, Outcome, Simulator
from . import rules
from .board import Board, create_board
from .render import draw_board


class LbfSimulator(Simulator):
    """Steps all environments in one Numba call."""

    name, score_name, n_actions = "lbf", "team_return", 6

    def __init__(self, board: Board, num_envs: int) -> None:
        check_range("num_envs", num_envs, 1, 2**20)
        self.board, self.num_envs = board, num_envs
        self.n_agents, self.max_steps = board.n_agents, board.max_steps
        self.grid_shape = board.size, board.size
        self.state = rules.State(
            agents=np.zeros((num_envs, board.n_agents, rules.ENTITY_FEATURES), np.int32),
            food=np.zeros((num_envs, board.n_food, rules.ENTITY_FEATURES), np.int32),
            initial_food_level=np.zeros(num_envs, np.int32),
            random=create_random_streams(None, num_envs),
        )

    def seed(self, seed: int | None) -> None:
        self.state.random[:] = create_random_streams(seed, self.num_envs)

    def state_arrays(self) -> dict[str, np.ndarray]:
        return self.state._asdict()

    def reset(self, reset_mask: np.ndarray) -> None:
        rules.reset(self.board, self.state, np.ascontiguousarray(reset_mask).reshape(self.num_envs))

    def _step(self, actions: np.ndarray) -> Outcome:
        outcome = self._create_empty_outcome()
        rules.step(self.board, self.state, actions, *outcome)
        return outcome

    def observe(self) -> dict[Key, np.ndarray]:
        entity_count = self.board.n_food + self.n_agents
        shape = self.num_envs * self.n_agents, entity_count, rules.ENTITY_FEATURES
        observation = np.empty(shape, np.float32)
        rules.observe(self.board, self.state, observation)
        return {(GROUP, "observation"): observation.reshape(self.num_envs, self.n_agents, -1)}

    def list_feature_names(self) -> list[Hashable]:
        entities = [f"food {index}" for index in range(self.board.n_food)]
        entities += [f"agent {index}" for index in range(self.n_agents)]
        return [f"{x} {y}" for x, y in itertools.product(entities, ("row", "column", "level"))]

    def get_agent_positions(self) -> np.ndarray:
        return self.state.agents[..., 1::-1] + 0.5  # the state has (row, column, level)

    def render(self, index: int) -> np.ndarray:
        return draw_board(self.board.size, self.state.agents[index], self.state.food[index])


class LbfEnv(SimulatorEnv):
    """A batch of foraging boards. `team_return` is the fraction of the food loaded so far.

    Args:
        name: `[<sight>s-]<size>x<size>-<n_agents>p-<n_food>f[-coop]`.
        num_envs: the batch size.
        seed: seeds all environments, each differently.
        device: the device of the tensors. The simulation runs on the CPU.
        **options: those of `create_board`, such as `max_agent_level` and `max_steps`.

    Examples:
        >>> env = LbfEnv("2s-11x11-3p-2f-coop", num_envs=256, seed=0)
        >>> env.rollout(5)["agents", "observation"].shape
        torch.Size([256, 5, 3, 15])
    """

    def __init__(
        self,
        name: str,
        num_envs: int = 1,
        seed: int | None = None,
        *,
        device: Device = None,
        **options: Any,
    ) -> None:
        super().__init__(LbfSimulator(create_board(name, **options), num_envs), seed, device)


def parallel_env(
    name: str, *, render_mode: str | None = None, **options: Any
) -> SimulatorParallelEnv:
    """One board as a PettingZoo parallel environment. The arguments are `LbfEnv`'s."""
    return SimulatorParallelEnv(LbfSimulator(create_board(name, **options), 1), render_mode)

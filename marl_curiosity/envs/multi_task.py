"""A batch of environments that are divided among several tasks."""

from collections.abc import Callable, Mapping

import numpy as np

from .padding import Padding
from .simulator import Key, Outcome, Simulator


class MultiTaskSimulator(Simulator):
    """Environment i runs task i modulo the number of tasks, with the shapes of `padding`.

    Args:
        factories: by task name, a function that creates a simulator of a given batch size.
    """

    step_limits: np.ndarray

    def __init__(
        self, factories: Mapping[str, Callable[[int], Simulator]], padding: Padding, num_envs: int
    ) -> None:
        self.padding, self.num_envs = padding, num_envs
        self.n_agents, self.n_actions = padding.n_agents, padding.n_actions
        self.parts: list[tuple[str, slice, Simulator]] = []
        self.step_limits = np.empty(num_envs, np.int64)
        for index, (task, create_simulator) in enumerate(list(factories.items())[:num_envs]):
            rows = slice(index, None, len(factories))
            simulator = create_simulator(len(range(num_envs)[rows]))
            self.parts.append((task, rows, simulator))
            self.step_limits[rows] = simulator.max_steps
        self.name, self.score_name = simulator.name, simulator.score_name
        self.max_steps = int(self.step_limits.max())

    def seed(self, seed: int | None) -> None:
        seeds = np.random.SeedSequence(seed).generate_state(len(self.parts)).tolist()
        for (_, _, simulator), part_seed in zip(self.parts, seeds, strict=True):
            simulator.seed(part_seed)

    def reset(self, reset_mask: np.ndarray) -> None:
        for _, rows, simulator in self.parts:
            simulator.reset(reset_mask[rows].copy())

    def _step(self, actions: np.ndarray) -> Outcome:
        outcome = self._create_empty_outcome()
        for _, rows, simulator in self.parts:
            reward, terminated, score = simulator.step(actions[rows, : simulator.n_agents])
            outcome.reward[rows] = self.padding.pad_rewards(reward)
            outcome.terminated[rows], outcome.score[rows] = terminated, score
        return outcome

    def observe(self) -> dict[Key, np.ndarray]:
        arrays = self.padding.create_arrays(self.num_envs)
        for task, rows, simulator in self.parts:
            self.padding.write_rows(arrays, rows, task, simulator.observe())
        return arrays

    def state_arrays(self) -> dict[str, np.ndarray] | None:
        arrays: dict[str, np.ndarray] = {}
        for task, _, simulator in self.parts:
            if (state := simulator.state_arrays()) is None:
                return None
            arrays |= {f"{task}/{name}": x for name, x in state.items()}
        return arrays

    def render(self, index: int) -> np.ndarray:
        part_index, task_index = divmod(index, len(self.parts))
        return self.parts[task_index][2].render(part_index)

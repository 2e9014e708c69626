"""Joins several episodes from one initial state into a trial (Duan et al. 2016)."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..errors import SettingError, check_range
from .array_env import ArrayEnv, SimulatorEnv
from .episodes import SimulatorEpisodes
from .simulator import GROUP, Key, Outcome, Simulator


class TrialSimulator(Simulator):
    """One of its episodes is a trial: `n_episodes` of `simulator`, all from the same initial state.

    A policy's memory and its returns therefore run through the trial. Each observation gains the
    agent's last action (one-hot) and reward, and, as does the global state, a flag that an episode
    has just ended and the fraction of the episodes that are complete. The score is the episodes'
    mean. A trial ends by termination, even if its last episode is truncated.
    """

    def __init__(self, simulator: Simulator, n_episodes: int) -> None:
        check_range("trial_episodes", n_episodes, 1, 10_000)
        self.simulator, self.n_episodes = simulator, n_episodes
        self.name, self.score_name = simulator.name, simulator.score_name
        self.num_envs, self.max_steps = simulator.num_envs, n_episodes * simulator.max_steps
        self.n_agents, self.n_actions = simulator.n_agents, simulator.n_actions
        self.initial_state = {name: x.copy() for name, x in self._get_simulator_state().items()}
        self.episode_index, self.episode_step = np.zeros((2, self.num_envs), np.int64)
        self.feedback = np.zeros((self.num_envs, self.n_agents, self.n_actions + 1), np.float32)

    def _get_simulator_state(self) -> dict[str, np.ndarray]:
        state = self.simulator.state_arrays()
        if state is None or any(x.shape[:1] != (self.num_envs,) for x in state.values()):
            raise SettingError(
                f"trial_episodes={self.n_episodes} requires state_arrays with one row for each "
                f"environment, which the simulator {self.name} does not provide."
            )
        return state

    def seed(self, seed: int | None) -> None:
        self.simulator.seed(seed)

    def reset(self, reset_mask: np.ndarray) -> None:
        self.simulator.reset(reset_mask)
        for name, x in self._get_simulator_state().items():
            self.initial_state[name][reset_mask] = x[reset_mask]
        for x in (self.episode_index, self.episode_step, self.feedback):
            x[reset_mask] = 0

    def _step(self, actions: np.ndarray) -> Outcome:
        reward, terminated, score = self.simulator.step(actions)
        self.feedback[..., :-1] = actions[..., None] == np.arange(self.n_actions)
        self.feedback[..., -1] = reward
        self.episode_step += 1
        done = terminated | (self.episode_step >= self.simulator.max_steps)
        self.episode_index += done
        self.episode_step[done] = 0
        is_trial_done = self.episode_index >= self.n_episodes
        if (restart_mask := done & ~is_trial_done).any():
            for name, x in self._get_simulator_state().items():
                x[restart_mask] = self.initial_state[name][restart_mask]
        return Outcome(reward, is_trial_done, score / self.n_episodes)

    def observe(self) -> dict[Key, np.ndarray]:
        arrays = self.simulator.observe()
        has_ended = (self.episode_step == 0) & (self.episode_index > 0)
        progress = np.stack([has_ended, self.episode_index / self.n_episodes], 1, dtype=np.float32)
        parts = (
            arrays[GROUP, "observation"],
            self.feedback,
            progress[:, None].repeat(self.n_agents, 1),
        )
        arrays[GROUP, "observation"] = np.concatenate(parts, 2)
        if ("state",) in arrays:
            arrays["state",] = np.concatenate([arrays["state",], progress], 1)
        return arrays

    def list_feature_names(self) -> list[Hashable]:
        actions = [("last_action", index) for index in range(self.n_actions)]
        return [*self.simulator.list_feature_names(), *actions, "reward", "has_ended", "progress"]

    def state_arrays(self) -> dict[str, np.ndarray]:
        own = {name: getattr(self, name) for name in ("episode_index", "episode_step", "feedback")}
        own |= {f"initial/{name}": x for name, x in self.initial_state.items()}
        return self._get_simulator_state() | {f"trial/{name}": x for name, x in own.items()}

    def render(self, index: int) -> np.ndarray:
        return self.simulator.render(index)

    @property
    def agent_names(self) -> list[str]:
        return self.simulator.agent_names


class TrialEnv(ArrayEnv):
    """The `TrialSimulator` of a `SimulatorEnv`, with that environment's seed and device.

    Attributes:
        simulator: that of `env`, which plays the single episodes.

    Examples:
        >>> from marl_curiosity.envs import RwareEnv
        >>> env = TrialEnv(RwareEnv("tiny-2ag", num_envs=8, seed=0, max_steps=10), n_episodes=3)
        >>> env.rollout(100)["agents", "observation"].shape
        torch.Size([8, 30, 2, 79])
    """

    def __init__(self, env: Any, n_episodes: int) -> None:
        if not isinstance(env, SimulatorEnv):
            raise SettingError(f"trial_episodes requires a SimulatorEnv, not {type(env).__name__}.")
        episodes = SimulatorEpisodes(TrialSimulator(env.simulator, n_episodes))
        super().__init__(episodes, env.initial_seed, env.device)
        self.simulator = env.simulator

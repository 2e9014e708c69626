"""A battle as a `Simulator`, with TorchRL and PettingZoo interfaces."""

from collections.abc import Hashable
from pathlib import Path

import numpy as np
import torch

from ...errors import check_range
from ..array_env import SimulatorEnv
from ..numba_utils import create_random_streams
from ..pettingzoo_export import SimulatorParallelEnv
from ..simulator import GROUP, Key, Outcome, Simulator
from . import features, random_starts, step
from .battle import TypeTable, compute_reward_scale, create_battle
from .maps import RANDOM_MAPS, RANDOM_TYPE_PERCENTAGES, create_random_map_template, load_map
from .render import draw_battle


class Smaclite(Simulator):
    """Steps all environments in one Numba call.

    Attributes:
        update_orders: if not empty, the unit ids in update order for each tick, `[8, units]` and
            padded with -1. It replaces the random order, to replay recorded traces.
    """

    name, score_name = "smaclite", "win_rate"
    _masks: np.ndarray | None  # cached from the latest observation, until the units change

    def __init__(self, map_name: str | Path, num_envs: int, max_steps: int) -> None:
        check_range("num_envs", num_envs, 1, 2**20)
        check_range("max_steps", max_steps, 1)
        scenario = load_map(map_name)
        self.battle, self.type_indices = create_battle(scenario), scenario.type_indices
        self.num_envs, self.max_steps = num_envs, max_steps
        self.n_agents, self.n_actions = len(self.battle.allies), self.battle.n_actions
        self.grid_shape: tuple[int, int] = self.battle.walkable.shape
        self.units = np.empty(
            (num_envs, len(self.battle.initial_units)), self.battle.initial_units.dtype
        )
        self.update_orders = np.empty((0, 0), np.int64)
        self.type_table = self._create_type_table()
        self.seed(None)
        self.reset(np.ones(num_envs, bool))

    def _create_type_table(self) -> TypeTable:
        rows = np.empty((self.num_envs, 0), np.int64)
        return TypeTable(self.battle.unit_types, self.battle.damage, rows)

    def seed(self, seed: int | None) -> None:
        self.streams = create_random_streams(seed, self.num_envs)

    def state_arrays(self) -> dict[str, np.ndarray]:
        self._masks = None  # the caller may move the units
        fields = {name: self.units[name] for name in self.units.dtype.names or ()}
        return fields | {"streams": self.streams}

    def reset(self, reset_mask: np.ndarray) -> None:
        # As bytes: NumPy would copy records field by field.
        self.units.view(np.uint8)[reset_mask] = self.battle.initial_units.view(np.uint8)
        self._masks = None

    def _step(self, actions: np.ndarray) -> Outcome:
        masks = self.observe()[GROUP, "action_mask"] if self._masks is None else self._masks
        is_available = np.take_along_axis(masks, actions[..., None], -1)[..., 0]
        if not is_available.all():
            env, agent = np.argwhere(~is_available)[0]
            raise ValueError(
                f"Action {actions[env, agent]} is not available to agent {agent} of environment "
                f"{env}: its action_mask entry is False."
            )
        self._masks = None
        reward, terminated, won = step.step_battles(
            self.battle, self.type_table, self.units, self.streams, actions, self.update_orders
        )
        agent_rewards = reward.astype(np.float32)[:, None].repeat(self.n_agents, 1)
        return Outcome(agent_rewards, terminated, won.astype(np.float32))

    def observe(self) -> dict[Key, np.ndarray]:
        team_shape = self.num_envs, self.n_agents
        observation_size, state_size = features.compute_feature_sizes(self.battle)
        masks = np.zeros((*team_shape, self.n_actions), bool)
        observations = np.zeros((*team_shape, observation_size), np.float32)
        states = np.zeros((self.num_envs, state_size), np.float32)
        features.write_features(
            self.battle, self.type_table, self.units, masks, observations, states
        )
        self._masks = masks.copy()
        return {
            (GROUP, "observation"): observations,
            (GROUP, "action_mask"): masks,
            (GROUP, "mask"): ~masks[..., 0],  # NOOP is available only to dead agents
            ("state",): states,
        }

    def list_feature_names(self) -> list[Hashable]:
        return features.list_feature_names(self.battle, self.type_indices)

    def get_agent_positions(self) -> np.ndarray:
        points, is_alive = (self.units[x][:, self.battle.allies] for x in ("position", "in_play"))
        positions = np.stack([points.real, self.grid_shape[0] - points.imag], -1)  # north is up
        positions[~is_alive] = np.nan
        return positions

    def render(self, index: int) -> np.ndarray:
        return draw_battle(self.battle, self.units[index])


class RandomSmaclite(Smaclite):
    """One of `RANDOM_MAPS`: each reset samples the unit types and the start positions."""

    def _create_type_table(self) -> TypeTable:
        self.battle = self.battle._replace(reward_scale=1.0)  # `_step` scales per environment
        template = create_battle(create_random_map_template(list(RANDOM_TYPE_PERCENTAGES)))
        return TypeTable(template.unit_types, template.damage, np.zeros(self.units.shape, np.int64))

    def state_arrays(self) -> dict[str, np.ndarray]:
        return super().state_arrays() | {"type_rows": self.type_table.rows}

    def reset(self, reset_mask: np.ndarray) -> None:
        super().reset(reset_mask)
        random_starts.sample_starts(
            self.battle, self.type_table, self.units, self.streams, np.flatnonzero(reset_mask)
        )

    def _step(self, actions: np.ndarray) -> Outcome:
        outcome = super()._step(actions)
        enemy_types = self.type_table.unit_types.take(self.type_table.rows[:, self.n_agents :])
        outcome.reward[:] *= compute_reward_scale(enemy_types)[:, None]
        return outcome

    def render(self, index: int) -> np.ndarray:
        unit_types = self.type_table.unit_types[self.type_table.rows[index]]
        return draw_battle(self.battle._replace(unit_types=unit_types), self.units[index])


def _create_simulator(map_name: str | Path, num_envs: int, max_steps: int) -> Smaclite:
    is_random = isinstance(map_name, str) and map_name.lower() in RANDOM_MAPS
    return (RandomSmaclite if is_random else Smaclite)(map_name, num_envs, max_steps)


class SmacliteEnv(SimulatorEnv):
    """A batch of battles, with an `action_mask`, a `mask` of live agents, and a global `state`.

    Every agent gets the team's reward. `win_rate` is 1 at the end of a won episode.

    Args:
        map_name: one of `MAPS` or `RANDOM_MAPS`, or the path of a JSON map file.
        num_envs: the batch size.
        seed: the seed from which each environment's seed is derived.
        max_steps: the step at which an episode is truncated.
        device: the device of the output tensors. The simulation is always on the CPU.

    Examples:
        >>> env = SmacliteEnv("2s3z", num_envs=64, seed=0)
        >>> env.rollout(5)["agents", "observation"].shape
        torch.Size([64, 5, 5, 80])
    """

    def __init__(
        self,
        map_name: str | Path,
        num_envs: int = 1,
        seed: int | None = None,
        *,
        max_steps: int = 150,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__(_create_simulator(map_name, num_envs, max_steps), seed, device)


def parallel_env(
    map_name: str | Path, *, max_steps: int = 150, render_mode: str | None = None
) -> SimulatorParallelEnv:
    """One battle as a PettingZoo parallel environment. Dead agents remain, with only NOOP."""
    return SimulatorParallelEnv(_create_simulator(map_name, 1, max_steps), render_mode)

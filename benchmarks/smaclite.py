"""Prints the win rates of our kept runs on SMAClite's maps, beside those of random actions."""

from pathlib import Path

import torch

from marl_curiosity.envs import SmacliteEnv, smaclite
from marl_curiosity.results import read_runs
from marl_curiosity.results.pooling import pool_runs

from .timing import print_row, print_table_header

ROW_NAMES = "mat", "mappo_norm"
EPISODE_COUNT = 128


def measure_random_win_rate(map_name: str, max_steps: int) -> float:
    """Over the first episode of each environment, with uniformly random available actions."""
    torch.manual_seed(0)
    env = SmacliteEnv(map_name, EPISODE_COUNT, seed=0, max_steps=max_steps)
    state, outcomes = env.reset(), torch.full((EPISODE_COUNT, 1), torch.nan)
    while outcomes.isnan().any():
        step, state = env.step_and_maybe_reset(env.rand_action(state))
        is_first_end = step["next", "done"] & outcomes.isnan()
        outcomes = step["next", "win_rate"].where(is_first_end, outcomes)
    return outcomes.mean().item()


def main() -> None:
    runs, _ = read_runs([Path(__file__).parents[1] / "leaderboard"])
    tables = pool_runs(runs, [])
    columns = "Map", "Time limit", "Frames", *(f"`{name}`" for name in ROW_NAMES), "Random actions"
    print_table_header("Win rate", *columns)
    for map_name in (*smaclite.MAPS, *smaclite.RANDOM_MAPS):
        (rows,) = (
            rows
            for (task, mode), rows in tables.items()
            if task.split()[0] == f"smaclite/{map_name}" and mode == "sampled"
        )
        map_runs = [rows[name][0] for name in ROW_NAMES]
        ((max_steps, frames),) = {
            ((run.settings or {})["task.max_steps"], run.frames[-1]) for run in map_runs
        }
        win_rates = [run.metrics["win_rate"][-1] for run in map_runs]
        win_rates.append(measure_random_win_rate(map_name, max_steps))
        print_row(map_name, max_steps, f"{frames / 1e6:.1f}M", *(f"{x:.2f}" for x in win_rates))


if __name__ == "__main__":
    main()

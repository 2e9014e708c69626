"""Compares our kept runs on Jumanji's warehouse with the published returns."""

import statistics
from pathlib import Path

from marl_curiosity.results import read_runs
from marl_curiosity.results.pooling import pool_runs

from .timing import print_row, print_table_header

ROW_NAME = "mat_novelty"
# Of Sable, MAT and MAPPO after 20M steps, from Mahjoub et al. 2025.
PUBLISHED_RETURNS = {
    "tiny-2ag": (21.17, 17.06, 12.28),
    "tiny-2ag-hard": (15.93, 13.44, 13.60),
    "tiny-4ag": (43.56, 28.19, 26.29),
    "tiny-4ag-hard": (30.97, 20.54, 19.01),
    "small-4ag": (16.47, 18.27, 10.52),
    "small-4ag-hard": (12.02, 9.68, 9.44),
    "medium-4ag": (12.74, 7.62, 7.82),
    "medium-4ag-hard": (6.79, 4.64, 2.80),
    "medium-6ag": (12.97, 13.32, 12.13),
    "large-4ag": (6.22, 4.61, 3.02),
    "large-4ag-hard": (3.46, 2.28, 0.00),
    "large-8ag": (11.01, 14.72, 8.35),
    "large-8ag-hard": (9.22, 9.07, 3.38),
    "xlarge-4ag": (3.76, 4.71, 3.73),
    "xlarge-4ag-hard": (0.70, 0.39, 0.00),
}


def main() -> None:
    runs, _ = read_runs([Path(__file__).parents[1] / "leaderboard"])
    rows_by_task, ratios = pool_runs(runs, []), []
    print_table_header("Team return", "Task", f"`{ROW_NAME}`", "Sable", "MAT", "MAPPO", "Ratio")
    for task, published in PUBLISHED_RETURNS.items():
        task_runs = rows_by_task[f"jumanji_rware/{task}", "sampled"][ROW_NAME]
        scores = [run.metrics["team_return"][-1] for run in sorted(task_runs, key=lambda x: x.seed)]
        ratios.append(statistics.mean(scores) / published[0])
        seeds = f" ({', '.join(f'{x:.1f}' for x in scores)})" if len(scores) > 1 else ""
        cells = f"{statistics.mean(scores):.1f}{seeds}", *(f"{x:.1f}" for x in published)
        print_row(task, *cells, f"{ratios[-1]:.2f}")
    print_row("Geometric mean", *[""] * 4, f"**{statistics.geometric_mean(ratios):.2f}**")


if __name__ == "__main__":
    main()

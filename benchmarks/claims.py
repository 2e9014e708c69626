"""Prints the tables of docs/paper.md from the runs stored in leaderboard/. From the checkout:

python -m benchmarks.claims
"""

import re
from collections.abc import Callable
from pathlib import Path

from scipy import stats

from marl_curiosity.results import Run, read_runs
from marl_curiosity.results.pooling import pool_runs
from marl_curiosity.results.statistics import compute_area_under_curve
from marl_curiosity.utils.confidence_intervals import CONFIDENCE_LEVEL

from .timing import print_row, print_table_header

METHODS_BY_CLAIM = {
    "a": ("mat", "mappo_norm"),
    "b": ("mat", "mappo_norm_icm"),
    "c": ("mappo_norm_icm", "mappo_norm"),
    "d": ("mat_icm", "mat"),
}
SCORE_FUNCTIONS: dict[str, Callable[[Run], float]] = {
    "Final team return": lambda run: run.metrics["team_return"][-1],
    "Area under the curve": lambda run: compute_area_under_curve(
        run.frames, run.metrics["team_return"]
    ),
}


def _format_difference(first: list[float], second: list[float]) -> str:
    """The difference of means with Welch's interval, in bold if the interval excludes 0."""
    low, high = stats.ttest_ind(first, second, equal_var=False).confidence_interval(
        CONFIDENCE_LEVEL
    )
    text = f"{(low + high) / 2:+z.1f} ± {(high - low) / 2:.1f}"
    return f"**{text}**" if low > 0 or high < 0 else text


def _select_grid_rows(rows: dict[str, list[Run]]) -> dict[str, list[Run]]:
    """Each algorithm's row with the most runs, if it has the two that an interval needs."""
    return {runs[0].algorithm: runs for runs in sorted(rows.values(), key=len) if len(runs) > 1}


def main() -> None:
    runs, _ = read_runs([Path(__file__).parents[1] / "leaderboard"])
    methods = {name for pair in METHODS_BY_CLAIM.values() for name in pair}
    tasks = {
        task.removeprefix("rware/"): grid_rows
        for (task, action_mode), rows in pool_runs(runs, []).items()
        if action_mode == "sampled"
        and re.fullmatch(r"rware/(tiny|small)-[24]ag-(easy|hard)", task)
        and methods <= (grid_rows := _select_grid_rows(rows)).keys()
    }
    headings = [
        f"({claim}) `{first}` - `{second}`" for claim, (first, second) in METHODS_BY_CLAIM.items()
    ]
    for title, compute_score in SCORE_FUNCTIONS.items():
        print_table_header(f"{title}, sampled actions", "Task", "Seeds", *headings)
        for task, rows in tasks.items():
            scores = {name: list(map(compute_score, rows[name])) for name in methods}
            cells = [
                _format_difference(scores[first], scores[second])
                for first, second in METHODS_BY_CLAIM.values()
            ]
            print_row(task, min(map(len, scores.values())), *cells)


if __name__ == "__main__":
    main()

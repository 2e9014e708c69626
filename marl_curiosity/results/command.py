"""`marl-curiosity leaderboard`."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..utils.config_diff import find_differing_keys, flatten_config
from . import wandb_project
from .board import build_board
from .output_directory import read_caveats
from .reading import read_runs, write_kept_run
from .redaction import redact_paths
from .sources import read_sources
from .writing import write_board


def run_leaderboard_command(
    sources: Sequence[str],
    output_directory: Path,
    metric: str | None,
    keeps_runs: bool,
    project: str | None,
) -> None:
    runs, problems = read_sources(sources)
    board = build_board(runs, problems, metric)
    board.caveats = read_caveats(output_directory)
    write_board(board, output_directory)
    for run in runs if keeps_runs else ():
        write_kept_run(run, output_directory / "runs")
    for problem in board.problems:
        print(f"Left out: {problem}", file=sys.stderr)
    page_path = output_directory / "leaderboard.html"
    print(f"{len(runs)} runs, in {len(board.tables[0].rows)} rows: {page_path}")
    if project is not None:
        wandb_project.publish_board(board, output_directory, project)


def create_result_predicate(sources: Sequence[str]) -> Callable[[dict[str, Any]], bool]:
    """A predicate on a run's description: whether `sources` contain that run, finished."""
    settings_by_run: dict[tuple[str, ...], list[Any]] = {}
    for run in read_runs(sources)[0]:
        if run.settings is not None and run.evaluation_overrides is None:
            settings_by_run.setdefault((run.task, run.algorithm, run.seed), []).append(run.settings)
    return lambda description: any(
        not find_differing_keys([settings, redact_paths(flatten_config(description))])
        for settings in settings_by_run.get(
            (description["task"], description["algorithm"], str(description["seed"])), []
        )
    )

"""`evaluate --out`: stores an evaluation as a file that `leaderboard` reads."""

from pathlib import Path

from ..errors import SettingError
from ..results import reading
from ..results.redaction import redact_override, redact_paths
from ..utils.config_diff import flatten_config
from ..utils.file_io import read_json
from .config.overrides import parse_overrides
from .evaluation.scores import Scores
from .saved_runs import read_evaluation_config
from .storage import checkpoints, directory_layout


def check_result_path(path: Path) -> None:
    if path.suffix.lower() != ".json":
        raise SettingError(f"The result file {path} must have the suffix .json.")
    if directory_layout.is_run_directory(path.resolve().parent):
        raise SettingError(
            f"{path} is inside a run directory, where `leaderboard` would not read it. Set "
            "another --out."
        )
    if path.exists() and b'"evaluation_overrides"' not in path.read_bytes():
        raise SettingError(
            f"{path} was not written by `evaluate`, and would be overwritten. Move it, or set "
            "another --out."
        )


def read_policy_frames(run_directory: Path) -> int:
    """The number of frames that the run's latest policy was trained on."""
    summary_path = run_directory / directory_layout.SUMMARY_FILE
    final_frames = read_json(summary_path)["frames"] if summary_path.exists() else 0
    paths = checkpoints.list_checkpoints(run_directory)
    return max([final_frames, *map(checkpoints.parse_frames, paths)])


def write_result(
    path: Path,
    run_directory: Path,
    overrides: list[str],
    scores: Scores,
    frames: int,
    label: str | None,
) -> None:
    """The result has the training seed, and a label that keeps it apart from training results."""
    values = parse_overrides(overrides)
    stored = directory_layout.read_run_config(run_directory).describe()
    description = read_evaluation_config(run_directory, values).describe()
    settings = flatten_config(description)
    settings |= {key: x for key, x in flatten_config(stored).items() if key.endswith("_device")}
    origin = (
        "re-evaluated" if description["task"] == stored["task"] else f"trained on {stored['task']}"
    )
    default_label = f"{stored['label'] or stored['algorithm']} ({origin})"
    run = reading.Run(
        task=description["task"],
        algorithm=description["algorithm"],
        seed=str(stored["seed"]),
        frames=[frames],
        metrics={name: [x.double().mean().item()] for name, x in scores.values.items()},
        settings=redact_paths(settings),
        commit=description["commit"],
        label=label or default_label,
        evaluation_overrides=list(map(redact_override, overrides)),
    )
    reading.write_run_file(run, path)

"""Reads results: run directories, any marl-eval JSON, and kept runs."""

import dataclasses
import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..errors import SettingError
from ..utils.added_options import add_missing_flat_options
from ..utils.config_diff import flatten_config
from ..utils.file_io import check_version, read_json, write_json
from .discovery import find_sources
from .redaction import redact_paths
from .schemas import (
    EVALUATIONS,
    MARL_EVAL_FILE,
    KeptRun,
    RunSummary,
    format_validation_error,
    normalise_name,
)
from .task_lists import TRAINED_ON, split_by_task

FORMAT_VERSION = 1
MAX_FILE_BYTES = 500_000_000
PREFERRED_METRICS = "team_return", "win_rate", "return"

_METRIC_ALIASES = {"mean_episode_return": "return", "episode_return": "return"}  # Mava's


@dataclass
class Run:
    """One seed's learning curve.

    Attributes:
        metrics: for each metric, its mean over the episodes of each evaluation.
        settings: by dotted key, after `redact_paths`; `None` for a foreign file, which has none.
        label: the name of its row, if the user gave one.
        return_basis: what the metric `return` is the mean over, "agents" or "groups".
        task_choice: the value of `task=` on the command line, if it differs from `task`.
        imports: the names of the user's modules that the run imported.
        evaluation_overrides: for a result of `evaluate --out`, that command's overrides.
    """

    task: str
    algorithm: str
    seed: str
    frames: list[int]
    metrics: dict[str, list[float]]
    seconds: float | None = None
    settings: dict[str, Any] | None = None
    commit: str | None = None
    source: str = field(default="", compare=False)
    label: str | None = None
    return_basis: str = "agents"
    task_choice: str | None = None
    imports: list[str] = field(default_factory=list)
    evaluation_overrides: list[str] | None = None

    def get_training_task(self) -> str:
        return str((self.settings or {}).get(TRAINED_ON, self.task))

    def compute_digest(self) -> str:
        """Equal for copies of a run, and for its exact repetitions."""
        fields = self.task, self.algorithm, self.seed, self.frames, self.metrics, self.settings
        text = json.dumps(fields, sort_keys=True) + (self.label or "")
        return hashlib.sha256(text.encode()).hexdigest()[:12]


def encode_file_name(text: str) -> str:
    """Encode `text` as one path component. Different texts give different components."""
    sanitised = re.sub(r"[^a-z0-9_-]+", "_", text.replace("/", "--"))[:80]
    if sanitised == text.replace("/", "--") and "--" not in text:
        return sanitised
    return f"{sanitised}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def write_run_file(run: Run, path: Path) -> None:
    """Store `run` as a small file, which `read_runs` accepts in place of its run directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    empty_fields: Any = [("task_choice", None), ("imports", []), ("evaluation_overrides", None)]
    entries = dataclasses.asdict(run).items()
    fields = {name: x for name, x in entries if name != "source" and (name, x) not in empty_fields}
    write_json(path, {"format_version": FORMAT_VERSION, **fields}, indent=None)


def write_kept_run(run: Run, directory: Path) -> None:
    name = f"seed_{encode_file_name(run.seed)}_{run.compute_digest()}.json"
    path = directory / encode_file_name(run.task) / encode_file_name(run.algorithm) / name
    # A kept run whose settings were migrated has a digest other than that in its file's name.
    if not path.exists() and Path(run.source).resolve().parent != path.parent.resolve():
        write_run_file(run, path)


def _parse_run(task: str, algorithm: str, seed: str, entries: Any) -> Run:
    """Raises `ValueError` unless `entries` is a valid marl-eval run."""
    if isinstance(entries, dict):
        entries = {name: entry for name, entry in entries.items() if name != "absolute_metrics"}
    evaluations = sorted(EVALUATIONS.validate_python(entries).values(), key=lambda x: x.step_count)
    if not evaluations:
        raise ValueError("it has no evaluations")
    frames = [round(evaluation.step_count) for evaluation in evaluations]
    if len(set(frames)) < len(frames):
        raise ValueError("two evaluations have the same step_count")
    rows = [
        {_METRIC_ALIASES.get(name, name): mean for name, mean in (x.model_extra or {}).items()}
        for x in evaluations
    ]
    columns = {name: [x.get(name, math.nan) for x in rows] for name in sorted(set().union(*rows))}
    metrics = {name: x for name, x in columns.items() if all(map(math.isfinite, x))}
    invalid_names = (columns.keys() - metrics.keys()).intersection(PREFERRED_METRICS)
    if invalid_names or not metrics:
        name = min(invalid_names, default="metric")
        raise ValueError(f"an evaluation's {name} is missing or not a number")
    seed, seconds = re.sub(r"^(seed|run)_", "", normalise_name(seed)), evaluations[-1].elapsed_time
    return Run(task, algorithm, seed, frames, metrics, seconds if math.isfinite(seconds) else None)


def _parse_marl_eval(path: Path, data: Any, problems: list[str]) -> list[Run]:
    try:
        families = MARL_EVAL_FILE.validate_python(data)
    except ValidationError:
        families = {}
    records = [
        (f"{normalise_name(family)}/{normalise_name(task)}", normalise_name(algorithm), *run)
        for family, tasks in families.items()
        for task, algorithms in tasks.items()
        for algorithm, seeds in algorithms.items()
        for run in seeds.items()
    ]
    if not records:
        raise SettingError(
            f"{path} is not in marl-eval's format: objects by environment, task, algorithm and run."
        )
    runs = []
    for task, algorithm, seed, entries in records:
        try:
            runs.append(_parse_run(task, algorithm, seed, entries))
        except ValueError as error:
            reason = format_validation_error(error)
            problems.append(f"{path}: {seed} of {algorithm} on {task} is invalid: {reason}.")
    return runs


def _infer_return_basis(run: Run, result_names: Iterable[str] = ()) -> str:
    """A run whose summary lacks its groups' returns has the mean over groups as its `return`."""
    group_metrics = {x for x in run.metrics if re.fullmatch("[^/]*_return", x)} - {"team_return"}
    has_groups = run.settings is not None and len(group_metrics) > 1
    return "groups" if has_groups and group_metrics.isdisjoint(result_names) else "agents"


def _read_label(directory: Path, summary: dict[str, Any]) -> str | None:
    """A sweep's run that has no `label` entry has the label as its parent directory's name."""
    if "label" in summary:
        return None if summary["label"] is None else normalise_name(str(summary["label"]))
    directory = directory.resolve()
    is_in_sweep = directory.name == f"seed_{summary.get('seed')}" and (
        (directory / "log.txt").exists()
    )
    is_labelled = directory.parent.name.partition("-")[0] != summary.get("algorithm")
    return directory.parent.name if is_in_sweep and is_labelled else None


def _parse_kept_run(path: Path, data: dict[str, Any]) -> Run:
    check_version(path, data, FORMAT_VERSION)
    try:
        kept = KeptRun.model_validate(data)
        columns = {"step_count": kept.frames, **kept.metrics}
        entries = {
            f"step_{index}": {name: values[index] for name, values in columns.items()}
            for index in range(len(kept.frames))
        }
        run = _parse_run(kept.task, kept.algorithm, kept.seed, entries)
    except ValueError as error:
        raise SettingError(f"{path} is invalid: {format_validation_error(error)}.") from None
    run.seconds, run.commit, run.label = kept.seconds, kept.commit, kept.label
    run.task_choice, run.imports = kept.task_choice, kept.imports
    if kept.settings is not None:
        run.settings = redact_paths(add_missing_flat_options(run.algorithm, kept.settings))
    run.evaluation_overrides = kept.evaluation_overrides
    run.return_basis = kept.return_basis or _infer_return_basis(run)
    return run


def _read_file(path: Path, problems: list[str]) -> list[Run]:
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise SettingError(f"{path} is larger than {MAX_FILE_BYTES // 10**6} MB. Split it.")
    data = read_json(path)
    is_kept = isinstance(data, dict) and "format_version" in data
    runs = [_parse_kept_run(path, data)] if is_kept else _parse_marl_eval(path, data, problems)
    return [dataclasses.replace(run, source=str(path)) for run in runs]


def _read_run_directory(directory: Path, json_names: list[str], problems: list[str]) -> list[Run]:
    data = read_json(summary_path := directory / "run.json")
    check_version(summary_path, data, FORMAT_VERSION)
    result_names = [name for name in json_names if name == f"{data.get('name')}.json"]
    result_names = result_names or [name for name in json_names if "__" in name]
    if len(result_names) != 1:
        raise SettingError(
            f"{directory} has {len(result_names)} result files beside its run.json; expected 1."
        )
    try:
        summary = RunSummary.model_validate(data)
    except ValidationError as error:
        reason = format_validation_error(error)
        raise SettingError(f"{summary_path} is invalid: {reason}.") from None
    result_path = directory / result_names[0]
    # Version 0.1 stores the model's type only in the result file's name.
    model_type = result_path.name.rpartition("__")[0].rpartition("_")[2]
    for section in (data["settings"]["model"], data["settings"]["critic_model"]):
        section.setdefault("_type", "mlp" if "num_cells" in section else model_type)
    runs = _read_file(result_path, problems)
    for run in runs:
        if run.frames[-1] != summary.frames:
            raise SettingError(f"{result_path} does not end at the run's {summary.frames} frames.")
        run.settings = redact_paths(add_missing_flat_options(run.algorithm, flatten_config(data)))
        run.seconds = summary.seconds
        run.commit, run.label = data.get("commit"), _read_label(directory, data)
        run.return_basis = _infer_return_basis(run, data.get("result") or ())
        run.imports = [record.module for record in summary.imports]
        if isinstance(summary.task_type, str) and summary.task_type != run.task:
            run.task_choice = summary.task_type
    return runs


def read_runs(paths: Iterable[str | Path]) -> tuple[list[Run], list[str]]:
    """The distinct runs in these directories and files, and a message for each skipped input."""
    runs: dict[str, Run] = {}
    problems: list[str] = []
    for root in paths:
        for path, json_names in find_sources(Path(root).expanduser(), problems):
            try:
                source_runs = (
                    _read_file(path, problems)
                    if json_names is None
                    else _read_run_directory(path, json_names, problems)
                )
            except SettingError as error:
                problems.append(str(error))
                continue
            for run in itertools.chain.from_iterable(map(split_by_task, source_runs)):
                runs.setdefault(run.compute_digest(), run)
    return [runs[digest] for digest in sorted(runs)], list(dict.fromkeys(problems))

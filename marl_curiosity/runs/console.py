"""Formats the commands' terminal output."""

import logging
import math

from .evaluation.scores import Scores, compute_interval, split_metric
from .experiment import Experiment


def silence_torchrl_logging() -> None:
    logging.getLogger("torchrl").setLevel(logging.WARNING)  # INFO would break the progress bar


def format_score(scores: Scores, metric: str) -> str:
    values, annotations = scores.values[metric], []
    if (distinct_count := scores.distinct_counts.get(metric, len(values))) < len(values):
        annotations.append(f"{distinct_count} distinct")
    low, high = compute_interval(metric, values)
    if scores.supports_interval(metric) and not math.isnan(low):
        annotations.append(f"95% interval {low:.2f} to {high:.2f}")
    task, name = split_metric(metric)
    label = "return (mean over agents)" if name == "return" else name.replace("_", " ")
    label = f"{label} on {task}" if task else label
    sample_size = f"over {len(values)} episodes" if len(values) > 1 else "in one episode"
    text = (
        f"{label}: {values.mean():.2f} {sample_size} with {scores.get_action_mode(metric)} actions"
    )
    return f"{text} ({'; '.join(annotations)})" if annotations else text


def print_scores(scores: Scores, prefix: str) -> None:
    for metric in scores.values:
        print(prefix, format_score(scores, metric))


def train_and_report(experiment: Experiment, header_suffix: str = "") -> None:
    silence_torchrl_logging()
    if experiment.rank:  # only rank 0 prints
        experiment.run()
        return
    task = f"{experiment.environment_name}/{experiment.task_name}"
    print(
        f"Training {experiment.algorithm_name} on {task} with seed {experiment.seed}{header_suffix}"
    )
    print(f"Run directory: {experiment.folder_name}", flush=True)
    experiment.run()
    print(f"Trained on {experiment.total_frames:,} frames in {experiment.total_time:.0f} s.")
    print_scores(experiment.get_scores(), "Final")
    print(f"Saved in {experiment.folder_name}")

"""Writes the metrics and videos of the evaluations during training."""

import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from benchmarl.environments import TaskClass
from benchmarl.experiment import ExperimentConfig
from benchmarl.experiment.logger import Logger
from tqdm import tqdm

from ...plugin.array_task import ArrayTask
from ...results.training_metrics import EVALUATION_FRAMES
from ..evaluation import video
from ..evaluation.evaluator import Evaluation
from ..evaluation.scores import GREEDY_WIN_RATE, split_metric
from ..state import Progress
from .wandb_logger import Tracker

_FINAL_VIDEO_STEPS = 150


@dataclass
class EvaluationLogger:
    logger: Logger
    tracker: Tracker
    task: TaskClass
    config: ExperimentConfig
    run_directory: Path
    has_render_failed: bool = False

    def get_video_length(self, total_frames: int, max_steps: int) -> int:
        """The number of steps to render in the evaluation at `total_frames`, which may be 0."""
        if self.has_render_failed:
            return 0
        if self.config.render:
            return max_steps
        has_final_video = isinstance(self.task, ArrayTask) and self.task.records_final_video
        is_final = total_frames >= self.config.max_n_frames
        return _FINAL_VIDEO_STEPS if has_final_video and is_final else 0

    def log_evaluation(self, evaluation: Evaluation, progress: Progress, seconds: float) -> None:
        scores, episodes = evaluation
        task_metrics = self.task.log_info(torch.cat(episodes).unsqueeze(0))
        metrics = {f"eval/{key.removeprefix('collection/')}": x for key, x in task_metrics.items()}
        for name, values in scores.values.items():
            if name == GREEDY_WIN_RATE or split_metric(name)[0]:
                metrics[f"eval/{name}"] = values.mean().item()
        metrics["timers/evaluation_time"] = seconds
        metrics[EVALUATION_FRAMES] = progress.total_frames
        self.logger.log(metrics, step=progress.n_iters_performed)
        if self.config.create_json:
            self.logger.json_writer.scores = scores.values
        self.logger.log_evaluation(episodes, progress.total_frames, progress.n_iters_performed)

    def save_videos(self, recorder: video.FrameRecorder, total_frames: int) -> None:
        if recorder.error_message:
            self.has_render_failed = True
            tqdm.write(f"{recorder.error_message} Continuing without video.", sys.stderr)
            return
        videos = {}
        if self.config.render:
            videos[f"evaluation_{total_frames}.gif"] = recorder.frames
        if total_frames >= self.config.max_n_frames:
            videos["policy.gif"] = recorder.frames[:_FINAL_VIDEO_STEPS]
        for file_name, frames in videos.items():
            video.save_video(self.run_directory / file_name, frames)
        self.tracker.add_video(self.run_directory / next(iter(videos)))

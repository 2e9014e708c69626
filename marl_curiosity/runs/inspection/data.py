"""Runs a stored policy, and collects the data that `inspect` shows."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase

from ...envs.position_grid import find_grid_simulator, sum_by_cell
from ..collection.bonus_map import BonusMap
from ..collection.collectors import exclude_private_keys
from ..evaluation.scores import Scores, score_episodes
from ..evaluation.video import FrameRecorder
from ..experiment import Experiment
from ..process import rng_state
from ..saved_runs import check_single_task, open_saved_experiment
from ..storage import checkpoints, directory_layout
from .attention import record_attention


@dataclass
class Inspection:
    """The result of `inspect_policy`. "The episode" is the first of the evaluation.

    Attributes:
        scores: those of all episodes.
        steps: the episode's inputs to the policy, `[time]`, such as `("agents", "observation")`.
        frames: the episode's RGB image at each step. Empty if the task cannot be rendered.
        render_error: the cause of that.
        positions: the episode's `Simulator.get_agent_positions`, `[time, agents, 2]`.
        visit_counts: the steps of all episodes that each agent began in each cell,
            `[agents, rows, columns]`. Like `positions`, it is `None` without agent positions.
        attention: for each group that MAT controls, the encoder's weights in the episode,
            `[time, blocks, heads, agents, agents]`. Row i has agent i's weights on all agents.
        bonus_map: for each frame range of training, the mean weighted bonus of a step that ended
            in each cell, `[rows, columns]`, or NaN. Empty if the run recorded none.
    """

    algorithm: str
    task: str
    agents: dict[str, list[str]]
    scores: Scores
    steps: TensorDictBase
    frames: list[np.ndarray]
    render_error: str | None
    positions: np.ndarray | None
    visit_counts: np.ndarray | None
    attention: dict[str, np.ndarray]
    bonus_map: dict[tuple[int, int], np.ndarray]


class _StepRecorder(FrameRecorder):
    """Also stores the first environment's steps, and the agent positions in all environments."""

    def __init__(self, experiment: Experiment) -> None:
        task, env = experiment.task, experiment.test_env
        render = type(task).render_callback
        super().__init__(lambda step: render(experiment, env, step), experiment.max_steps)
        if not task.has_render(env):
            self.error_message = f"{experiment.task_name} has no renderer."
        self.simulator: Any = find_grid_simulator(env)
        self.steps: list[TensorDictBase] = []
        self.positions: list[np.ndarray] = []

    def __call__(self, step: TensorDictBase) -> None:
        super().__call__(step)
        self.steps.append(exclude_private_keys(step[0] if step.ndim else step).clone())
        if self.simulator is not None:
            self.positions.append(self.simulator.get_agent_positions())

    def count_visits(self, episode_lengths: list[int]) -> np.ndarray:
        """An environment's steps after its first episode are omitted."""
        positions = np.stack(self.positions, 1)
        positions = positions[np.arange(positions.shape[1]) < np.c_[episode_lengths]]
        values, grid_shape = np.ones(len(positions)), self.simulator.grid_shape
        return np.stack([sum_by_cell(x, values, grid_shape)[1] for x in positions.swapaxes(0, 1)])


def _read_bonus_map(run_directory: Path) -> dict[tuple[int, int], np.ndarray]:
    paths = checkpoints.list_checkpoints(run_directory)
    bonus_map = BonusMap.read_checkpoint(checkpoints.load_checkpoint(paths[-1]) if paths else {})
    return {} if bonus_map is None else bonus_map.compute_means()


@rng_state.preserve_rng_state()
def inspect_policy(run_dir: str | Path, overrides: Iterable[str] = ()) -> Inspection:
    """Run the episodes of `evaluate`, with the same arguments, and return data about them."""
    run_directory = directory_layout.find_run_directory(run_dir)
    with open_saved_experiment(run_directory, overrides) as experiment:
        check_single_task(experiment.task)
        recorder = _StepRecorder(experiment)
        is_greedy = experiment.config.evaluation_deterministic_actions
        episodes, digests = experiment.create_episode_sampler().run_episodes(
            experiment.test_env, experiment.total_frames, is_greedy, recorder
        )
    values = score_episodes(episodes, experiment.score_name, experiment.group_map)
    lengths, has_positions = [len(x) for x in episodes], recorder.simulator is not None
    steps = torch.stack(recorder.steps[: lengths[0]])
    positions = [x[0] for x in recorder.positions[: lengths[0]]]
    has_bonus = hasattr(experiment.algorithm_config, "bonus")
    return Inspection(
        algorithm=experiment.algorithm_name,
        task=f"{experiment.environment_name}/{experiment.task_name}",
        agents=experiment.group_map,
        scores=Scores(values, dict.fromkeys(values, len(set(digests))), is_greedy),
        steps=steps,
        frames=[] if recorder.error_message else recorder.frames,
        render_error=recorder.error_message,
        positions=np.stack(positions) if has_positions else None,
        visit_counts=recorder.count_visits(lengths) if has_positions else None,
        attention=record_attention(experiment.policy, steps),
        bonus_map=_read_bonus_map(run_directory) if has_bonus else {},
    )

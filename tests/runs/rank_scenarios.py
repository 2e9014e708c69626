"""What each of two torchrun nodes runs: `python -m tests.runs.rank_scenarios OUTPUT_DIRECTORY`."""

import copy
import os
import signal
import sys
from pathlib import Path

import pytest
import torch
from benchmarl.environments import VmasTask

from marl_curiosity.cli import main
from marl_curiosity.errors import RunError
from marl_curiosity.modules.common.running_moments import RunningMoments
from marl_curiosity.plugin import import_user_modules
from marl_curiosity.runs import Experiment, resume
from marl_curiosity.runs.process import rank_processes
from marl_curiosity.runs.storage.checkpoints import select_tensors
from tests.experiments import (
    TINY_OVERRIDES,
    SignalSender,
    create_algorithm_config,
    create_experiment,
)

RANK = rank_processes.get_process_rank()
EXAMPLES = Path(__file__).parents[2] / "examples"
# For each algorithm, whether random agents are dead.
SAME_DATA_CASES = {
    "mat_novelty": False,
    "mat_dec_icm": True,
    "sable_rnd": False,
    "mappo_norm_e3b": True,
    "happo": True,
    "mappo_norm_count": False,
    "mat": False,
}
TRAIN_ARGUMENTS = ["train", "algorithm=mappo_norm", "task=rware/tiny-2ag", *TINY_OVERRIDES]
TRAIN_ARGUMENTS += ["task.max_steps=24"]


def create_experiment_on_ranks(*args, ranks=2, **options):
    def create(**arguments):
        return Experiment(ranks=ranks, **arguments)

    return create_experiment(*args, cls=create, **options)


def record_training(directory, algorithm, batches=None, memories=None):
    """Train with one minibatch for each epoch: on two ranks, or in one process on `batches`.

    `memories` has a recurrent policy's memory before each batch.
    """
    task = VmasTask.NAVIGATION.get_from_yaml() if algorithm == "mat" else None  # continuous
    settings = {"on_policy_minibatch_size": 64, "on_policy_n_minibatch_iters": 2}
    experiment = create_experiment_on_ranks(
        directory, algorithm, task, ranks=1 if batches else 2, evaluation=False, **settings
    )
    record = {"batches": [], "memories": [], "gradients": []}
    collect_batch = experiment.source.collect_batch
    if memories:
        experiment.source.get_memory = lambda: memories.pop(0)

    def collect_and_record_batch():
        if experiment.algorithm.has_rnn and experiment.ranks > 1:
            record["memories"].append(copy.deepcopy(experiment.source.get_memory()))
        batch = batches.pop(0) if batches else collect_batch().clone()
        if SAME_DATA_CASES[algorithm] and experiment.ranks > 1:
            alive_fraction = (0.9, 0.3)[RANK]
            batch["agents", "mask"] = torch.rand(batch["agents"].shape) < alive_fraction
        if RANK and not record["batches"]:  # rank 0 must not skip a collective for lack of a reward
            batch["next", "agents", "reward"][0, 5::7] = 1
        record["batches"].append(batch.clone())
        torch.manual_seed(RANK)  # for HAPPO's order of agents
        return batch

    def record_gradients(optimizer, *_):
        gradients = [x.grad for group in optimizer.param_groups for x in group["params"]]
        record["gradients"].append(torch.cat([x.flatten() for x in gradients if x is not None]))

    experiment.source.collect_batch = collect_and_record_batch
    for optimizer in experiment.optimizers["agents"].values():
        optimizer.register_step_pre_hook(record_gradients)
    buffers = [x for x in experiment.losses["agents"].modules() if hasattr(x, "rows")]
    for buffer in buffers:
        buffer.sample = lambda *_, buffer=buffer: buffer.rows  # the ranks' samples would differ
    experiment.run()
    record["state"] = select_tensors(experiment.losses["agents"].state_dict())
    record["imitation_rows"] = [x.rows.to_dict() for x in buffers]
    record["scalars"] = {
        path.stem: [float(line.split(",")[1]) for line in path.read_text().splitlines()]
        for path in experiment.folder_name.glob("*/scalars/*.csv")
        if not RANK and not path.stem.startswith(("timers", "train_agents_factor_std"))
    }
    return record


def create_moment_samples():
    """Enough rows for subsampling, and then rows that only rank 1 receives."""
    rows = torch.randn(10_005, 3, generator=torch.Generator().manual_seed(0)).cumsum(0)
    return [(rows[:3_000], rows[3_000:10_000]), (rows[:0], rows[10_000:]), (rows[:0], rows[:0])]


def update_moments():
    moments = RunningMoments(0.9, 0.01, (3,))
    with rank_processes.connect_ranks(RANK, 2, bytes):
        for parts in create_moment_samples():
            moments.update(parts[RANK])
    return moments.state_dict()


def stop_and_resume(output_directory, algorithm):
    """The directories of an uninterrupted run, and of one whose rank 1 received SIGTERM."""
    options = {"max_n_frames": 256, "on_policy_minibatch_size": 32}
    whole = create_experiment_on_ranks(output_directory, algorithm, **options)
    whole.run()
    callbacks = [SignalSender(1 if RANK else -1)]
    stopped = create_experiment_on_ranks(
        output_directory, algorithm, callbacks=callbacks, **options
    )
    with pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
        stopped.run()
    assert stopped.total_frames == 128
    resume(stopped.folder_name).run()
    return whole.folder_name, stopped.folder_name


def get_error_message(experiment):
    with pytest.raises(RunError) as error:
        experiment.run()
    return str(error.value)


def collect_error_messages(directory):
    messages = {}
    experiment = create_experiment_on_ranks(directory, "mappo_norm", lr=0.001 * (1 + RANK))
    messages["settings"] = get_error_message(experiment)
    experiment = create_experiment_on_ranks(directory, "mappo_norm")
    next(experiment.policy.parameters()).requires_grad_(bool(RANK))
    messages["structure"] = get_error_message(experiment)
    experiment = create_experiment_on_ranks(directory, "mappo_norm")
    loss = experiment.losses["agents"]
    loss.register_buffer("total", torch.zeros(()))

    def add_rank(*_):
        loss.total += RANK

    loss.register_forward_hook(add_rank)
    messages["state"] = get_error_message(experiment)
    return messages


def run_scenarios(output_directory):
    import_user_modules(["custom_bonus"], [EXAMPLES])
    directory = output_directory / f"node_{RANK}"
    directory.mkdir()
    os.chdir(directory)
    main([*TRAIN_ARGUMENTS, "ranks=2", "hydra.run.dir=command"])
    results = {name: record_training(directory, name) for name in SAME_DATA_CASES}
    results["moments"] = update_moments()
    results["resumed"] = stop_and_resume(
        directory, create_algorithm_config("sable_novelty", credit_assignment=True)
    )
    results["errors"] = collect_error_messages(directory)
    torch.save(results, output_directory / f"rank_{RANK}.pt")


if __name__ == "__main__":
    run_scenarios(Path(sys.argv[1]))

"""Complete training runs."""

import contextlib
import dataclasses
import runpy
import statistics
import tempfile
import time
from functools import partial

from benchmarl.models import MlpConfig

from marl_curiosity.plugin import MatConfig, RwareTask
from marl_curiosity.runs import Experiment, experiment_preset

from .timing import (
    Measurement,
    measure_reference_rate,
    measure_seconds,
    print_row,
    print_table_header,
)
from .training_process import BENCHMARL_LAUNCHER, OUR_LAUNCHER, ROOT, TrainingProcess

SMALL_MLPS = ["model.num_cells=[64,64]", "critic_model.num_cells=[64,64]"]
PAPER_NETWORK = ["algorithm.embed_dim=128", "algorithm.n_blocks=2"]
FRAMES_PER_BATCH = 8192
TARGET_TEAM_RETURN = 35


def _measure_experiment_rate() -> Measurement:
    """Of `Experiment` in this process. The first of four runs is a warm-up."""
    with tempfile.TemporaryDirectory() as output_directory:
        config = dataclasses.replace(
            experiment_preset("rware"),
            max_n_frames=8 * FRAMES_PER_BATCH,
            evaluation=False,
            save_folder=output_directory,
        )
        arguments = RwareTask("tiny-4ag-hard"), MatConfig.get_from_yaml(), MlpConfig.get_from_yaml()
        experiments = [Experiment(*arguments, seed, config) for seed in range(4)]
        for experiment in experiments:
            experiment.run()
    return Measurement([x.total_frames / x.total_time for x in experiments[1:]])


def _measure_torchrl_example_rate() -> Measurement:
    """Of examples/torchrl_mat.py. Subtracting a run of one iteration removes the set-up time."""
    example = runpy.run_path(str(ROOT / "examples" / "torchrl_mat.py"))
    train_policy = partial(example["train"], "tiny-4ag-hard", seed=0)
    baseline_seconds = measure_seconds(lambda: train_policy(FRAMES_PER_BATCH), 2).samples[-1]
    samples = measure_seconds(lambda: train_policy(9 * FRAMES_PER_BATCH), 3).samples
    return Measurement([8 * FRAMES_PER_BATCH / (seconds - baseline_seconds) for seconds in samples])


def benchmark_algorithms() -> None:
    columns = "Algorithm", "Interface", "Frames/s", "In R", "Time against `mat`", "Peak MB"
    print_table_header("Whole training on tiny-4ag-hard, one core", *columns)
    names = "mat", "mat_icm", "mat_rnd", "mat_e3b", "mat_novelty", "mat_dec", "mappo_norm"
    cases = [(name, [], OUR_LAUNCHER) for name in names]
    cases += [("mappo_norm", SMALL_MLPS, OUR_LAUNCHER)]
    cases += [("mappo", [*SMALL_MLPS, "~tuned"], OUR_LAUNCHER)]  # at the reference settings
    cases += [("mat", [], BENCHMARL_LAUNCHER)]
    rates: list[Measurement] = []

    def print_rate(label: str, interface: str, rate: Measurement, peak_memory: object = "") -> None:
        rates.append(rate)
        relative_rate = rate / measure_reference_rate()
        print_row(label, interface, rate, relative_rate, rates[0] / rate, peak_memory)

    for name, overrides, launcher in cases:
        run = TrainingProcess(f"algorithm={name}", *overrides, launcher=launcher).wait_for_exit()
        label = f"`{name}`" + (", 64x64" if overrides else "")
        interface = "our command" if launcher is OUR_LAUNCHER else "`python -m benchmarl.run`"
        print_rate(label, interface, run.compute_frame_rate(), run.peak_megabytes)
    print_rate("`mat`", "`Experiment` in Python", _measure_experiment_rate())
    print_rate("`mat`", "plain TorchRL loop", _measure_torchrl_example_rate())


def benchmark_transformers() -> None:
    columns = "Algorithm", "Model", "Frames/s", "Against the baseline"
    print_table_header("The other transformers on smaclite/2s3z, one core", *columns)
    models = "gru", "gtrxl", "atm", "updet", "atm_compact", "updet_compact"
    # The first case of each comparison is its baseline.
    comparisons = [
        [("qmix", "mlp"), ("transmix", "mlp")],
        [("qmix", model) for model in models],
        [*(("mappo_norm", model) for model in models), ("madt", None)],
    ]
    for cases in comparisons:
        baseline_rate = None
        for name, model in cases:
            overrides = [f"algorithm={name}", *([f"model=layers/{model}"] if model else [])]
            run = TrainingProcess(*overrides, task="smaclite/2s3z", iteration_count=5)
            rate = run.wait_for_exit().compute_frame_rate(warm_up_iterations=1)
            baseline_rate = baseline_rate or rate
            print_row(f"`{name}`", f"`{model}`" if model else "its own", rate, rate / baseline_rate)


def benchmark_task_families() -> None:
    columns = "Task", "Frames/s", "In R", "Time spent collecting"
    print_table_header("`mat` on other tasks, one core", *columns)
    cases = [["smaclite/2s3z"], ["smaclite/27m_vs_30m"], ["vmas/balance"], ["vmas/navigation"]]
    cases += [["pettingzoo/custom", "task.env=mpe2.simple_spread_v4"]]
    for task, *overrides in cases:
        run = TrainingProcess("algorithm=mat", *overrides, task=task, iteration_count=6)
        rate = run.wait_for_exit().compute_frame_rate(warm_up_iterations=2)
        collection_seconds, total_seconds = (
            sum(run.read_metric(f"timers_{name}_time")[2:]) for name in ("collection", "iteration")
        )
        label = f"{task}, simple_spread" if overrides else task
        collection_fraction = collection_seconds / total_seconds
        print_row(label, rate, rate / measure_reference_rate(), f"{collection_fraction:.0%}")


def benchmark_task_list() -> None:
    columns = "Algorithm", "The list's batch", "Separately, frames/s", "As a list", "Ratio"
    print_table_header("Three warehouses of 2, 5 and 6 robots, one core", *columns)
    tasks = ["rware/tiny-2ag", "rware/small-5ag", "rware/large-6ag"]
    batch_overrides = {
        "the preset's in all": [],
        "the preset's for each task": [
            "experiment.on_policy_n_envs_per_worker=384",
            "experiment.on_policy_collected_frames_per_batch=24576",
            "experiment.on_policy_minibatch_size=3072",
        ],
    }

    def measure_frame_rate(task: str, *settings: str) -> Measurement:
        process = TrainingProcess("experiment=rware", *settings, task=task, iteration_count=12)
        return process.wait_for_exit().compute_frame_rate()

    for name, overrides in (("mat", []), ("mappo_norm", SMALL_MLPS)):
        settings = f"algorithm={name}", *overrides
        rates = [measure_frame_rate(task, *settings) for task in tasks]
        samples = zip(*(rate.samples for rate in rates), strict=True)
        separate_rate = Measurement(list(map(statistics.harmonic_mean, samples)))
        label = f"`{name}`" + (", 64x64" if overrides else "")
        for batch_label, sizes in batch_overrides.items():
            list_rate = measure_frame_rate(f"[{','.join(tasks)}]", *settings, *sizes)
            print_row(label, batch_label, separate_rate, list_rate, list_rate / separate_rate)


def benchmark_core_count() -> None:
    columns = "Settings", "Runs", "Cores", "Frames/s of each", "Against one core"
    print_table_header("`mat` on two cores", *columns)
    large_batch = [
        "experiment.on_policy_n_envs_per_worker=512",
        "experiment.on_policy_minibatch_size=4096",
    ]
    cases = [("reference", [], 32), ("512 envs, minibatch 4,096", large_batch, 24)]
    cases += [("the paper's network", PAPER_NETWORK, 8)]
    for label, overrides, iteration_count in cases:
        start_run = partial(
            TrainingProcess, "algorithm=mat", *overrides, iteration_count=iteration_count
        )
        one_core_rate, two_core_rate = (
            start_run(core_count=count).wait_for_exit().compute_frame_rate() for count in (1, 2)
        )
        print_row(label, 1, 1, one_core_rate, 1)
        print_row(label, 1, 2, two_core_rate, two_core_rate / one_core_rate)
        if not overrides:
            concurrent_runs = [start_run(core_count=2) for _ in range(2)]
            rates = [run.wait_for_exit().compute_frame_rate() for run in concurrent_runs]
            concurrent_rate = Measurement([sample for rate in rates for sample in rate.samples])
            print_row(label, 2, 2, concurrent_rate, concurrent_rate / one_core_rate)


def benchmark_ranks() -> None:
    columns = "Settings", "Ranks and cores", "Frames/s", "Against one core", "Peak MB a rank"
    print_table_header("`mat` with `ranks=2`", *columns)
    spread = ["task=pettingzoo/custom", "task.env=mpe2.simple_spread_v4"]
    for label, overrides, iteration_count in (
        ("reference", [], 32),
        ("the paper's network", PAPER_NETWORK, 8),
        ("pettingzoo/custom, simple_spread", spread, 8),
    ):
        rates = []
        for count in (1, 2):
            settings = "algorithm=mat", f"ranks={count}", *overrides
            run = TrainingProcess(*settings, iteration_count=iteration_count, core_count=count)
            rates.append(run.wait_for_exit().compute_frame_rate())
            print_row(label, count, rates[-1], rates[-1] / rates[0], run.peak_megabytes)


def benchmark_time_to_return() -> None:
    column = f"Seconds to an evaluation of {TARGET_TEAM_RETURN} or more"
    print_table_header("The default command, two cores", "Seed", column)
    iteration_count = experiment_preset("rware").get_max_n_iters(on_policy=True)
    for seed in (1, 2, 3):
        overrides = "algorithm=mat", f"seed={seed}", "experiment.evaluation=true"
        run = TrainingProcess(*overrides, iteration_count=iteration_count, core_count=2)
        best_return = 0.0
        while best_return < TARGET_TEAM_RETURN and run.process.poll() is None:
            time.sleep(0.5)
            with contextlib.suppress(StopIteration):  # the metric's file does not exist yet
                best_return = max(run.read_metric("eval_team_return"), default=0)
        elapsed = time.time() - run.start_time
        print_row(seed, elapsed if best_return >= TARGET_TEAM_RETURN else "not reached")
        run.process.kill()
        run.process.wait()


def benchmark_batch_size() -> None:
    columns = "Envs", "Seconds an iteration", "Peak MB"
    print_table_header("Growth with the environments, 64 steps each", *columns)
    for n_envs in (4, 40, 400, 4096):
        n_frames = 64 * n_envs
        run = TrainingProcess(
            "algorithm=mat",
            f"experiment.on_policy_n_envs_per_worker={n_envs}",
            f"experiment.on_policy_collected_frames_per_batch={n_frames}",
            f"experiment.on_policy_minibatch_size={min(1024, n_frames)}",
            iteration_count=3 if n_envs > 1000 else 9,
        ).wait_for_exit()
        rates = run.compute_frame_rate(warm_up_iterations=1).samples
        print_row(n_envs, Measurement([n_frames / rate for rate in rates]), run.peak_megabytes)


def benchmark_start_up() -> None:
    print_table_header("Start-up and evaluation, one core", "What", "Seconds")
    with tempfile.TemporaryDirectory() as cache_directory:
        runs = [
            TrainingProcess(
                "algorithm=mat",
                "experiment.evaluation=true",
                iteration_count=1,
                environment_variables={"NUMBA_CACHE_DIR": cache_directory},
            ).wait_for_exit()
            for _ in range(4)
        ]
    start_up_seconds = [run.compute_seconds_to_first_update() for run in runs]
    evaluation_seconds = [run.read_metric("timers_evaluation_time")[0] for run in runs]
    print_row("To the first update, compiling the kernels", start_up_seconds[0])
    print_row("To the first update, later runs", Measurement(start_up_seconds[1:]))
    print_row("Evaluating 128 episodes", Measurement(evaluation_seconds))

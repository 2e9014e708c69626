import dataclasses
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from benchmarl import hydra_config
from benchmarl.algorithms import algorithm_config_registry
from benchmarl.experiment import ExperimentConfig
from hydra import compose, initialize_config_dir, initialize_config_module

from marl_curiosity.cli import main
from marl_curiosity.runs import experiment_preset, resume
from tests.experiments import TINY_OVERRIDES, read_results

ROOT = Path(__file__).parents[2]
JOB = ["algorithm=mat", "task=rware/tiny-4ag-hard"]
USER_CONFIG = """\
defaults:
  - experiment: base_experiment
  - algorithm: ???
  - task: ???
  - model: layers/mlp
  - model@critic_model: layers/mlp
  - _self_
hydra:
  searchpath: [pkg://benchmarl/conf]
seed: 7
experiment: {gamma: 0.9, render: false, loggers: [csv]}
"""
both_launchers = pytest.mark.parametrize("launcher", ["config", "marl_curiosity"])


def compose_config(*overrides, launcher="marl_curiosity"):
    package = "benchmarl" if launcher == "config" else "marl_curiosity"
    with initialize_config_module(f"{package}.conf", version_base=None):
        return compose(launcher, list(overrides))


def compose_settings(*overrides, **options):
    return hydra_config.load_experiment_config_from_hydra(
        compose_config(*overrides, **options).experiment
    )


@both_launchers
@pytest.mark.parametrize("name", ["mat", "iql", "qmix_rnd"])
def test_one_preset_serves_all_algorithms_and_user_overrides_take_precedence(
    name, launcher, tmp_path
):
    job, preset = [f"algorithm={name}", JOB[1]], experiment_preset("rware")
    assert compose_settings(*job, launcher=launcher) == preset
    assert compose_settings(*job, "experiment.lr=0.5", launcher=launcher) == dataclasses.replace(
        preset, lr=0.5
    )
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text(
        "defaults: [base_experiment, _self_]\nlr: 0.25"
    )
    mine = compose_settings(
        *job, "experiment=mine", f"hydra.searchpath=['{tmp_path}']", launcher=launcher
    )
    assert mine == dataclasses.replace(ExperimentConfig.get_from_yaml(), lr=0.25)


def test_benchmarls_own_runs_are_unchanged_and_ours_log_locally():
    stock = ["algorithm=mappo", "task=vmas/balance"]
    assert compose_settings(*stock, launcher="config") == ExperimentConfig.get_from_yaml()
    assert (
        compose_settings(*stock)
        == compose_settings("algorithm=mat", stock[1])
        == experiment_preset("vmas")
    )
    assert compose_config(*stock).task == compose_config(*stock, launcher="config").task
    assert compose_settings(stock[0], "task=pettingzoo/multiwalker").loggers == ["csv"]
    assert compose_settings("algorithm=mat", stock[1], launcher="config").loggers == ["csv"]


@pytest.mark.parametrize("name", ["mat", "mat_dec_e3b", "mappo_norm", "masac_icm", "vdn_rnd"])
def test_hydra_and_python_give_the_same_defaults(name):
    config = hydra_config.load_algorithm_config_from_hydra(
        compose_config(f"algorithm={name}", JOB[1]).algorithm
    )
    assert config == algorithm_config_registry[name].get_from_yaml()


@both_launchers
def test_the_papers_preset(launcher):
    mat = compose_config("+preset=paper", JOB[1], "algorithm.n_heads=2", launcher=launcher)
    assert (mat.algorithm.embed_dim, mat.algorithm.n_blocks, mat.algorithm.n_heads) == (128, 2, 2)
    assert (mat.experiment.lr, mat.experiment.on_policy_n_minibatch_iters) == (2e-3, 10)
    mappo = compose_config("+preset=paper", "algorithm=mappo_norm_icm", JOB[1], launcher=launcher)
    for model in (mappo.model, mappo.critic_model):
        assert (model.num_cells, model.activation_class) == ([256, 256], "torch.nn.ReLU")
    bonus = mappo.algorithm.bonus
    assert (bonus.eta, bonus.lr, bonus.weight, bonus.normalise) == (1e-2, 1e-4, 1e-3, False)
    long = compose_config("+preset=long", "algorithm=qmix", JOB[1], launcher=launcher)
    assert long.experiment.max_n_frames > experiment_preset("rware").max_n_frames


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["algorithm=mat", "task=rware/tiny-4ag-hrad"], "names: rware/tiny-4ag-hard, "),
        (["algorithm=MAT", JOB[1]], "Unknown algorithm 'MAT'. Nearest valid names: mat, "),
        (["-m", "algorithm=choice(mat,qmx)", JOB[1]], "names: qmix"),
        (["-m", "algorithm=mat,qmx", JOB[1]], "names: qmix"),
        ([*JOB, "+preset=lnog"], "names: long"),
        ([*JOB, "preset=lnog"], "names: long"),
        (["algorithm=mat"], "Missing task=NAME"),
        (["algorithm=mat", "task=rware/tiny-1ag-hard"], "no requests"),
        (["algorithm=mappo", "task=rware/tiny-16ag-easy"], "runs out of shelves"),
        ([*JOB, "task.layout=nowhere.txt"], "Cannot read the layout file"),
        ([*JOB, "algorithm.n_heads=5"], "must divide"),
        ([*JOB, "algorithm.embed_dimm=8"], "Nearest valid names: algorithm.embed_dim"),
        (["-m", *JOB, "seed=1,2", "experiment.lrr=1,2"], "names: experiment.lr"),
        ([*JOB, "experiment.lr=fast"], "Cannot set experiment.lr"),
        ([*JOB, "seed=one"], "seed must be an integer"),
        ([*JOB, "seed"], "KEY=VALUE"),
        ([*JOB, "experiment.train_device=gpu"], "train_device=gpu is not available"),
        ([*JOB, "experiment.loggers=[wnadb]"], "names: wandb"),
        ([*JOB, "start_from=nowhere"], "nowhere does not exist"),
        ([*JOB, "experiment.on_policy_collected_frames_per_batch=1e11"], "GB of memory"),
        (["algorithm=iql", JOB[1], "experiment.off_policy_memory_size=1e11"], "memory_size=1"),
        (["algorithm=maddpg", JOB[1]], "does not support the task's discrete actions"),
        (["algorithm=mappo", JOB[1], "model.num_cells=[0]"], "model.num_cells must be"),
        (["algorithm=mappo", JOB[1], "model.activation_class=torch.nn.Tahn"], "Tahn"),
        (["algorithm=mappo", "task=pettingzoo/simple_spread"], "mpe2"),
        (["algorithm=mappo", "task=smacv2/protoss_5_vs_5"], "package that is not installed"),
    ],
)
def test_invalid_arguments_give_one_short_message(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as exit_info:
        main(["train", *arguments])
    assert message in exit_info.value.code
    assert len(exit_info.value.code) < 250
    assert capsys.readouterr().err == ""


@pytest.fixture
def launched_runs(tmp_path, monkeypatch):
    """The arguments of each `Experiment` that `train` would run, with a user's config in conf/."""
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf" / "tuned.yaml").write_text(USER_CONFIG)
    monkeypatch.chdir(tmp_path)
    runs = []

    def record_arguments(**arguments):
        runs.append(arguments)
        return SimpleNamespace(get_scores=lambda: SimpleNamespace(values={}))

    monkeypatch.setattr("marl_curiosity.runs.launcher.Experiment", record_arguments)
    monkeypatch.setattr("marl_curiosity.runs.launcher.train_and_report", lambda *_: None)
    return runs


def test_a_preset_needs_no_plus_sign(launched_runs):
    main(["train", "preset=paper", JOB[1], "label=1.10x"])
    assert launched_runs[0]["algorithm_config"].embed_dim == 128
    assert launched_runs[0]["label"] == "1.10x"


@pytest.mark.parametrize(
    ("flags", "job"),
    [
        ("--config-path {}/conf --config-name tuned", "algorithm=mat task=vmas/balance"),
        ("-cp conf -cn tuned.yaml -m", "algorithm=mappo task=vmas/balance"),
        ("--config-dir=conf --config-name=tuned", "algorithm=mat_icm task=rware/tiny-2ag"),
    ],
)
def test_a_users_top_level_config_decides_the_settings(flags, job, launched_runs, tmp_path):
    main(["train", *flags.format(tmp_path).split(), *job.split()])
    (arguments,) = launched_runs
    assert (arguments["seed"], arguments["config"]) == (7, get_tuned_settings())


def get_tuned_settings():
    changes = {"gamma": 0.9, "render": False, "loggers": ["csv"]}
    return dataclasses.replace(ExperimentConfig.get_from_yaml(), **changes)


@pytest.mark.usefixtures("launched_runs")
def test_a_users_top_level_config_under_another_launcher(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "marl_curiosity.runs.launcher")
    with initialize_config_dir(str(tmp_path / "conf"), version_base=None):
        config = compose("tuned", JOB)
    assert hydra_config.load_experiment_config_from_hydra(config.experiment) == get_tuned_settings()


def test_prioritised_replay_without_its_extension(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "torchrl._torchrl", None)
    job = ["algorithm=iql", JOB[1], "experiment.off_policy_use_prioritized_replay_buffer=true"]
    with pytest.raises(SystemExit, match=r"C\+\+ extension"):
        main(["train", *job])


def test_list_and_help(capsys):
    main(["list"])
    text = capsys.readouterr().out
    assert all(
        name in text for name in ("mat_dec", "qmix", "_icm", "tiny-4ag-hard", "balance", "paper")
    )
    for arguments in (["--help"], ["train", "--help"]):
        with pytest.raises(SystemExit, match="0"):
            main(arguments)
        assert " ".join(JOB) in capsys.readouterr().out


def run_python(directory, *arguments, env=None):
    command = [sys.executable, *arguments]
    process = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process


@pytest.mark.slow
def test_the_main_job_from_a_checkout(tmp_path):
    process = run_python(tmp_path, ROOT / "benchmarl" / "run.py", *JOB, *TINY_OVERRIDES)
    assert "experiment=rware" in process.stdout
    assert "Final team return" in process.stdout
    assert "frames/s" in process.stderr
    assert "Warning" not in process.stderr
    directory = Path(process.stdout.split("Saved in ")[1].strip())
    assert read_results(directory)[0] == ["rware", "tiny-4ag-hard", "mat", "seed_0"]
    assert resume(tmp_path / "outputs").folder_name == directory


@pytest.mark.slow
def test_benchmarls_defaults_finish_with_no_display_and_no_login(tmp_path, wandb_server):
    env = {key: x for key, x in os.environ.items() if not re.match("WANDB|DISPLAY|NETRC", key)}
    env |= {"HOME": str(tmp_path), "WANDB_BASE_URL": wandb_server.url}
    (tmp_path / "pyglet.py").write_text("raise ImportError('Library GL not found')")
    job = ["algorithm=mappo", "task=vmas/balance", "experiment=base_experiment"]
    sizes = ["experiment.max_n_frames=100", "experiment.on_policy_n_minibatch_iters=1"]
    process = run_python(tmp_path, "-m", "marl_curiosity", "train", *job, *sizes, env=env)
    assert "not logged in to W&B" in process.stdout
    assert "Continuing without video" in process.stderr
    assert "Final return" in process.stdout
    assert "Warning" not in process.stderr
    assert list(tmp_path.rglob("offline-run-*"))
    assert wandb_server.operations == []


@pytest.mark.slow
def test_a_multirun_under_benchmarls_own_launcher(tmp_path):
    names = ["mat", "ippo_icm"]
    job = ["-m", f"algorithm={','.join(names)}", "task=rware/tiny-2ag", "task.max_steps=4"]
    process = run_python(tmp_path, "-m", "benchmarl.run", *job, *TINY_OVERRIDES)
    warnings = [line for line in process.stderr.splitlines() if "Warning" in line]
    assert all("SyncDataCollector" in line for line in warnings)  # BenchMARL's use of TorchRL
    assert [
        read_results(directory)[0][2] for directory in sorted(tmp_path.glob("multirun/*/*/[01]"))
    ] == names


@pytest.mark.slow
def test_other_hydra_apps_do_not_import_torch(tmp_path):
    (tmp_path / "app.py").write_text(
        "import sys, hydra\n"
        "@hydra.main(version_base=None)\n"
        "def app(_):\n"
        "    print([any(x in m for m in sys.modules) for x in ('marl_curiosity_s', 'torch')])\n"
        "app()\n"
    )
    assert run_python(tmp_path, "app.py").stdout.strip() == "[True, False]"


def test_list_and_help_import_neither_torch_nor_hydra(tmp_path):
    code = (
        "import contextlib, sys\n"
        "from marl_curiosity.cli import _create_parser, main\n"
        "commands = _create_parser()._subparsers._group_actions[0].choices\n"
        "for arguments in (['list'], ['--help'], *([x, '--help'] for x in commands)):\n"
        "    with contextlib.suppress(SystemExit):\n"
        "        main(arguments)\n"
        "print(sorted({'torch', 'hydra', 'numpy'} & sys.modules.keys()))"
    )
    output = run_python(tmp_path, "-c", code).stdout
    assert "usage: marl-curiosity train" in output
    assert "mappo_norm" in output
    assert output.endswith("[]\n")

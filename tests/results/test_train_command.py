"""A row's command, composed by the launcher, gives the row's settings."""

import json
import shlex

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from marl_curiosity.results import Run, read_runs
from marl_curiosity.results.reading import write_kept_run
from marl_curiosity.results.train_command import format_train_command
from marl_curiosity.runs.launcher import compose_run_config
from marl_curiosity.utils.config_diff import flatten_config
from tests.results.files import write_run


@pytest.mark.parametrize(
    "arguments",
    [
        "algorithm=mat_icm task=rware/tiny-2ag algorithm.bonus.decay_rewards=null seed=3",
        "algorithm=mat task=rware/tiny-2ag-hard task.n_requests=3 preset=paper 'label=\"a b, c\"'",
        "algorithm=mappo task=vmas/balance model=layers/gru model.hidden_size=8 "
        "critic_model.activation_class=torch.nn.ReLU critic_model.num_cells=[4,4] "
        "experiment.max_n_iters=900 experiment.max_n_frames=null",
        "algorithm=ippo task=pettingzoo/custom task.env=mpe2.simple_spread_v4 +task.args.N=2 "
        "+task.args.local_ratio=1.0 model@critic_model=layers/gru",
    ],
)
def test_the_command_reproduces_the_settings(arguments, tmp_path):
    expected = compose_run_config(shlex.split(arguments)).describe()
    names = expected["task"], expected["algorithm"], expected["seed"]
    summary_path = write_run(tmp_path / "in", *names, [1]).with_name("run.json")
    summary_path.write_text(json.dumps(expected | {"frames": 100, "seconds": 1}))
    write_kept_run(read_runs([tmp_path / "in"])[0][0], tmp_path / "kept")
    (run,), _ = read_runs([tmp_path / "kept"])
    program, subcommand, *overrides = shlex.split(format_train_command(run))
    assert (program, subcommand) == ("marl-curiosity", "train")
    actual = compose_run_config(overrides).describe()
    assert flatten_config(actual) == flatten_config(expected)
    for key in ("task", "algorithm", "seed", "label"):
        assert actual[key] == expected[key]


def test_a_users_algorithm_has_its_imports_and_all_its_options(tmp_path):
    path = write_run(tmp_path, "rware/tiny-2ag", "own", 4, [1], algorithm_depth=2)
    summary = json.loads(path.with_name("run.json").read_text())
    summary["imports"] = [{"module": "my.module", "directory": "/code", "digest": "0"}]
    path.with_name("run.json").write_text(json.dumps(summary))
    arguments = shlex.split(format_train_command(read_runs([tmp_path])[0][0]))
    assert {"imports=[my.module]", "algorithm=own", "algorithm.depth=2"} <= set(arguments)


@given(st.lists(st.sampled_from([*"\\\"'$ ,=[]{};`1\né", "${a}", "null"]), min_size=1).map("".join))
def test_a_label_stays_text_in_the_shell_and_in_hydra(label):
    command = format_train_command(Run("e/t", "a", "0", [1], {}, settings={}, label=label))
    (argument,) = (x for x in shlex.split(command) if x.startswith("label="))
    value = OverridesParser.create().parse_override(argument).value()
    assert OmegaConf.create({"label": value}).label == label

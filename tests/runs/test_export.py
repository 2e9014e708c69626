"""`marl-curiosity export`."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from benchmarl.environments import task_config_registry
from benchmarl.models import model_config_registry
from torchrl.envs.utils import ExplorationType, set_exploration_type

from marl_curiosity.cli import main
from marl_curiosity.errors import SettingError
from marl_curiosity.runs.export.command import METADATA_KEY, export_policy
from marl_curiosity.runs.export.tracing import create_program
from marl_curiosity.runs.saved_runs import open_saved_experiment
from tests.experiments import create_algorithm_config, create_small_mlp, run_experiment
from tests.runs import exported_policy_runner

pytestmark = pytest.mark.slow


def train_policy(directory, algorithm, task, model=None, **options):
    """Its episodes have 6 steps."""
    task = task_config_registry[task].get_task()
    task.config["max_steps"] = 6
    return run_experiment(
        directory,
        create_algorithm_config(algorithm, **options),
        task,
        model and model_config_registry[model].get_from_yaml(),
        critic=model and create_small_mlp(),
        evaluation=False,
    ).folder_name


def record_rollout(run_directory, path, metadata, batch_size):
    """Write the inputs of a greedy rollout for the runner, and return the expected outputs."""
    overrides = [f"experiment.evaluation_episodes={batch_size}"]
    with (
        open_saved_experiment(run_directory, overrides) as experiment,
        set_exploration_type(ExplorationType.DETERMINISTIC),
        torch.no_grad(),
    ):
        rollout = experiment.test_env.rollout(14, experiment.policy, break_when_any_done=False)
    arrays = {
        name.replace("__", "_"): x.numpy() for name, x in rollout.flatten_keys("_").detach().items()
    }
    arrays["next_agents_last_action"] = arrays.get("agents_action")
    inputs = {
        name: arrays[name][:, :1] if f"next_{name}" in metadata["outputs"] else arrays[name]
        for name in metadata["inputs"]
    }
    np.savez(f"{path}.inputs.npz", **inputs)
    return {name: arrays[name] for name in metadata["outputs"]}


def compare_in_isolated_process(expected_by_path):
    command = [sys.executable, "-I", exported_policy_runner.__file__, *expected_by_path]
    subprocess.run(command, check=True)
    for path, expected in expected_by_path.items():
        outputs = np.load(f"{path}.outputs.npz")
        assert list(outputs) == list(expected)
        for name, x in expected.items():
            assert len(np.unique(x)) > 1, (path, name)
            np.testing.assert_allclose(outputs[name], x, atol=1e-4, strict=True, err_msg=str(path))


def test_exported_policies_take_the_greedy_actions_without_this_package(tmp_path):
    cases = [
        ("mat.pt2", 5, ("mat", "smaclite/2s_vs_1sc"), ["action_mask"]),
        ("neighbours.pt2", 9, ("mat", "jumanji_rware/tiny-4ag"), ["action_mask"]),
        ("maddpg.pt2", 2, ("maddpg", "vmas/balance", "gru"), ["hidden_gru_0", "is_init"]),
        (
            "atm.onnx",
            3,
            ("qmix", "smaclite/2s_vs_1sc", "atm"),
            ["action_mask", "memory_0", "is_init", "last_action"],
        ),
    ]
    expected_by_path = {}
    for file_name, batch_size, arguments, other_inputs in cases:
        options = {"position_features": [0, 1]} if file_name == "neighbours.pt2" else {}
        run_directory, path = train_policy(tmp_path, *arguments, **options), tmp_path / file_name
        metadata = export_policy(run_directory, path)
        input_names = [name.removeprefix("agents_") for name in metadata["inputs"]]
        assert input_names == ["observation", *other_inputs]
        assert str(tmp_path).encode() not in path.read_bytes()
        expected_by_path[path] = record_rollout(run_directory, path, metadata, batch_size)
    compare_in_isolated_process(expected_by_path)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return train_policy(tmp_path_factory.mktemp("run"), "mappo_norm", "smaclite/2s_vs_1sc")


def test_a_sampled_policy_has_the_original_distribution(run_directory, tmp_path, capsys):
    main(["export", str(run_directory), "--sampled", "--out", str(path := tmp_path / "a/b.PT2")])
    assert "input agents_action_mask: bool [batch, 2, 7]" in capsys.readouterr().out
    extra_files = {METADATA_KEY: ""}
    with path.open("rb") as file:
        module = torch.export.load(file, extra_files=extra_files).module()
    assert json.loads(extra_files[METADATA_KEY])["actions"] == "sampled"
    with open_saved_experiment(run_directory, []) as experiment:
        step = experiment.test_env.reset()[0].expand(20_000).clone()
        expected = experiment.policy(step)["agents", "action"]
    inputs = {f"agents_{name}": step["agents", name] for name in ("observation", "action_mask")}
    frequencies, expected_frequencies = (
        torch.nn.functional.one_hot(x, 7).float().mean(0)
        for x in (module(inputs)["agents_action"], expected)
    )
    assert torch.equal(frequencies > 0, step["agents", "action_mask"][0])
    torch.testing.assert_close(frequencies, expected_frequencies, atol=0.02, rtol=0)


def test_data_dependent_control_flow_is_refused_and_keeps_the_old_file(
    run_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "marl_curiosity.modules.common.running_moments.RunningMoments.normalise",
        lambda _, x: x if x.sum() > 0 else -x,
    )
    (path := tmp_path / "policy.pt2").write_text("old")
    with pytest.raises(SettingError, match=r"policy of mappo_norm.*control flow"):
        export_policy(run_directory, path)
    assert path.read_text() == "old"


def test_other_suffixes_and_a_missing_extra_are_refused(monkeypatch):
    with pytest.raises(SettingError, match=r"suffix \.pt2 or \.onnx"):
        export_policy("absent", "policy.pt")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(SettingError, match="extra onnx"):
        export_policy("absent", "policy.onnx")


@pytest.mark.parametrize(
    "function",
    [lambda x: x * (1 / len(x)), lambda x: torch.stack(list(x)), lambda x: x + len(x) ** 2],
)
def test_a_function_that_depends_on_the_batch_size_is_refused(function):
    with pytest.raises(ValueError, match="depends on the batch size"):
        create_program(lambda inputs: {"y": function(inputs["x"])}, {"x": torch.ones(1, 2)})

"""`algorithm.credit_assignment` and `algorithm.position_features` in whole runs."""

import pytest

from marl_curiosity.errors import SettingError
from marl_curiosity.plugin import JumanjiRwareTask
from marl_curiosity.runs import resume
from tests.experiments import (
    are_tensors_equal,
    copy_weights,
    create_algorithm_config,
    create_experiment,
    read_run_outputs,
    run_experiment,
    run_until_signal,
)

CREDIT = {"credit_assignment": True, "termination_cost": 0.5}


@pytest.mark.parametrize(
    ("name", "options"), [("mat_novelty", {"position_features": [0, 1]}), ("sable", {})]
)
def test_a_run_resumes_exactly(name, options, tmp_path):
    config = create_algorithm_config(name, embed_dim=8, **CREDIT, **options)
    settings = {"task": JumanjiRwareTask("tiny-4ag", {"max_steps": 24}), "max_n_frames": 256}
    expected = run_experiment(tmp_path / "whole", config, **settings)
    directory = run_until_signal(tmp_path / "parts", config, iteration=1, **settings)
    resume(directory).run()
    assert read_run_outputs(directory) == read_run_outputs(expected.folder_name)


def test_the_termination_cost_reaches_the_policy(tmp_path):
    def train(cost):
        config = create_algorithm_config("mappo_norm", **CREDIT | {"termination_cost": cost})
        task = JumanjiRwareTask("tiny-4ag")
        sizes = {"on_policy_collected_frames_per_batch": 512, "max_n_frames": 1024}
        return copy_weights(run_experiment(tmp_path, config, task, evaluation=False, **sizes))

    assert are_tensors_equal(train(0.5), train(0.5))
    assert not are_tensors_equal(train(0.5), train(None))


def test_the_models_loss_is_logged_but_is_no_term_of_the_ppo_loss(tmp_path):
    config = create_algorithm_config("mappo_norm", **CREDIT)
    experiment = run_experiment(tmp_path, config, JumanjiRwareTask("tiny-4ag"), evaluation=False)
    outputs = experiment.losses["agents"](experiment.replay_buffers["agents"].sample())
    assert outputs["credit_loss"] > 0
    assert not outputs["credit_loss"].requires_grad
    assert list(experiment.folder_name.rglob("*credit_loss.csv"))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mat", {"termination_cost": 1}, "requires algorithm.credit_assignment=true"),
        ("mat", CREDIT | {"termination_cost": -1}, "termination_cost"),
        ("mat", {"position_features": [0, 71]}, "position_features.*70"),
        ("mat_dec", {"position_features": [0, 1]}, "mat_dec is decentralised"),
    ],
)
def test_invalid_options_are_refused(name, options, message, tmp_path):
    with pytest.raises(SettingError, match=message):
        create_experiment(tmp_path, create_algorithm_config(name, **options))

"""`task=[a,b]`, `evaluation_tasks` and `task_token`, from the simulator to the leaderboard."""

import functools
import shlex

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict

from marl_curiosity.datasets import Dataset, extract_episode_frames, write_dataset
from marl_curiosity.envs import SimulatorEnv
from marl_curiosity.errors import SettingError
from marl_curiosity.modules import MATPolicy, MultiAgentTransformer
from marl_curiosity.plugin import ArrayTask, register_task
from marl_curiosity.plugin.offline import open_dataset
from marl_curiosity.plugin.task_lists import create_task
from marl_curiosity.results import read_runs
from marl_curiosity.results.pooling import pool_runs
from marl_curiosity.results.reading import write_kept_run
from marl_curiosity.results.train_command import format_train_command
from marl_curiosity.runs import Experiment, evaluate, resume
from marl_curiosity.runs.dataset_recording import record
from marl_curiosity.runs.inspection.data import inspect_policy
from marl_curiosity.runs.launcher import compose_run_config
from marl_curiosity.runs.saved_runs import open_saved_experiment
from marl_curiosity.sweeps.suite import read_suite
from tests.experiments import (
    TINY_OVERRIDES,
    create_algorithm_config,
    create_experiment,
    read_run_outputs,
    run_experiment,
    run_until_signal,
)
from tests.plugin.registries import restore_registries
from tests.plugin.test_offline_mechanisms import FAST, OppositeTable, Table

WAREHOUSES = "rware/tiny-2ag+small-3ag"


def create_warehouses(**options):
    return create_task(WAREHOUSES, {"max_steps": 10, **options})


def replay_actions(env, actions):
    """`actions` is `[envs, time, agents]`."""
    steps = iter(actions.unbind(1))
    env.reset()
    return env.collect(lambda step: step.set(("agents", "action"), next(steps)), actions.shape[1])


@pytest.mark.parametrize(
    "name", [WAREHOUSES, "smaclite/3s_vs_5z+2s3z+mmm", "lbf/2s-9x9-3p-2f-coop+7s-20x20-5p-3f-coop"]
)
def test_each_environment_equals_its_own_task_by_feature_name(name):
    task = create_task(name, {})
    env, task_count = task.make_env(7, 0, None), len(task.tasks)
    rollout = env.rollout(6, break_when_any_done=False)
    seeds = np.random.SeedSequence(0).generate_state(task_count).tolist()
    members = [
        task.members[x].make_env(len(range(index, 7, task_count)), seeds[index], None)
        for index, x in enumerate(task.tasks)
    ]
    all_names = [x for own in members for x in own.simulator.list_feature_names()]
    all_names = list(dict.fromkeys(all_names))
    for index, own_env in enumerate(members):
        team, simulator = rollout[index::task_count]["agents"], own_env.simulator
        expected = replay_actions(own_env, team["action"][..., : simulator.n_agents])
        observation = torch.zeros_like(team["observation"])
        columns = list(map(all_names.index, simulator.list_feature_names()))
        observation[..., : simulator.n_agents, columns] = expected["agents", "observation"]
        assert torch.equal(team["observation"], observation)
        assert (~team["is_padding"]).sum(-1).eq(simulator.n_agents).all()
        assert not team["mask"][team["is_padding"]].any()
        assert not team["action_mask"][..., simulator.n_actions :].any()
        assert team["action"][team["is_padding"]].eq(0).all()
        reward = rollout[index::task_count]["next", "agents", "reward"]
        torch.testing.assert_close(reward.mean(2), expected["next", "agents", "reward"].mean(2))


def test_smaclite_features_are_named_after_what_they_hold():
    env = create_task("smaclite/2s3z", {}).make_env(1, 0, None)
    observations = env.reset()["agents", "observation"][0].tolist()
    names = env.simulator.list_feature_names()
    stalker, zealot = (dict(zip(names, observations[i], strict=True)) for i in (0, 4))
    assert (stalker["own type stalker"], zealot["own type stalker"]) == (1, 0)
    assert (stalker["ally 0 type stalker"], stalker["ally 1 type zealot"]) == (1, 1)
    assert (stalker["own shield"], stalker["ally 3 hp"], stalker["enemy 0 hp"]) == (1, 1, 0)


@settings(max_examples=10)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=6), st.booleans())
def test_padding_changes_no_logit_value_or_gradient(team_sizes, is_shuffled):
    torch.manual_seed(0)
    policy = MATPolicy(MultiAgentTransformer(7, 4, embed_dim=16), shuffle_agents=is_shuffled)
    for parameter in policy.parameters():
        parameter.data.normal_(std=0.3)
    is_padding = torch.arange(6) >= torch.tensor(team_sizes)[:, None]
    team = {"observation": torch.randn(len(team_sizes), 6, 7), "is_padding": is_padding}
    padded = policy(TensorDict({"agents": TensorDict(team, is_padding.shape)}, [len(team_sizes)]))

    def compute_outputs(frames, is_agent):
        log_prob, _, value = policy.evaluate(frames, ("agents", "action"))
        outputs = policy.get_dist(frames).logits, log_prob[..., None], value[..., None]
        return torch.cat(outputs, -1)[is_agent]

    expected = []
    for index, size in enumerate(team_sizes):
        own_team = padded["agents"][index : index + 1, :size].exclude("is_padding")
        expected.append(compute_outputs(TensorDict({"agents": own_team}, [1]), 0))
    outputs = compute_outputs(padded, ~is_padding), torch.cat(expected)
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(padded["agents", "log_prob"][~is_padding], outputs[1][:, 4])
    parameters = list(policy.parameters())
    gradients = (torch.autograd.grad(x[:, 4:].sum(), parameters) for x in outputs)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_a_larger_evaluation_team_does_not_change_what_mat_learns(tmp_path):
    tasks = create_warehouses(), create_warehouses(evaluation_tasks=["rware/tiny-6ag"])
    first, second = (run_experiment(tmp_path, "mat", task).policy.state_dict() for task in tasks)
    torch.testing.assert_close(first, second, atol=1e-5, rtol=1e-4)


class OppositeTrio(OppositeTable):
    n_agents = 3

    def observe(self):
        return {key: x[:, [0, 0, 0]] for key, x in super().observe().items()}


class TableTask(ArrayTask):
    score_name, env_name = "score", staticmethod(lambda: "tables")

    def make_env(self, num_envs, seed, device):
        return SimulatorEnv(
            (Table if self.name == "pair" else OppositeTrio)(num_envs), seed, device
        )


@pytest.fixture
def tables():
    """Creates a list of two tasks that look alike and pay opposite actions, to 2 and 3 agents."""
    with restore_registries():
        register_task("tables/pair", TableTask)
        register_task("tables/trio", TableTask)
        yield functools.partial(create_task, "tables/pair+trio")


@pytest.mark.parametrize(("task_token", "expected"), [(True, 2), (False, 1)])
def test_only_the_task_token_separates_tasks_that_look_alike(
    task_token, expected, tables, tmp_path
):
    config = create_algorithm_config("mappo_norm", critic="local")
    options = {"max_n_frames": 1280, "lr": 0.01, "evaluation_deterministic_actions": True}
    result = run_experiment(tmp_path, config, tables({"task_token": task_token}), **options).result
    assert result["score"].mean() == expected
    assert (result["tables/pair/score"] + result["tables/trio/score"]).eq(2 * expected).all()
    assert torch.equal(result["tables/pair/return"], result["tables/pair/score"])


@pytest.mark.parametrize("algorithm", ["madt", "tt"])
def test_offline_learning_from_the_datasets_of_single_tasks(algorithm, tables, tmp_path):
    task, paths = tables({"task_token": True}), [tmp_path / "a", tmp_path / "b"]
    for path, name, action in zip(paths, task.tasks, (1, 0), strict=True):
        env = task.members[name].make_env(4, 0, None)
        episodes = replay_actions(env, torch.full((4, 2, env.simulator.n_agents), action))
        frames = [
            extract_episode_frames(x, [("agents", "observation")], ["agents"]) for x in episodes
        ]
        write_dataset(path, [torch.cat(frames)], {"task": name})
    config = create_algorithm_config(algorithm, dataset=paths, **FAST)
    options = {"max_n_frames": 0, "evaluation_deterministic_actions": True}
    experiment = run_experiment(tmp_path, config, task, **options)
    assert experiment.result["score"].tolist() == [2] * 6
    # `record` stores what padding on reading gives.
    record(experiment.folder_name, tmp_path / "both", ["experiment.evaluation_episodes=2"])
    recorded, padded = Dataset(tmp_path / "both").shards[0], open_dataset(experiment, paths).shards
    expected = torch.cat([shard[:2] for shard in padded])
    assert set(recorded.keys(True, True)) == set(expected.keys(True, True))
    assert (recorded == expected).all()
    assert Dataset(tmp_path / "both").compute_returns("agents")[0].tolist() == [2] * 5
    config = create_algorithm_config("madt", dataset=str(tmp_path / "both"), **FAST)
    with pytest.raises(SettingError, match=r"padded for task=\[tables/pair,tables/trio\]"):
        run_experiment(tmp_path, config, task.members["tables/pair"], **options)


@pytest.mark.parametrize("name", ["mat_novelty", "sable", "qmix"])
def test_a_run_on_several_tasks_resumes_exactly(name, tmp_path):
    arguments = name, create_warehouses(evaluation_tasks=["rware/medium-4ag"], task_token=True)
    whole = run_experiment(tmp_path / "whole", *arguments, max_n_frames=256)
    directory = run_until_signal(tmp_path / "stopped", *arguments, max_n_frames=256)
    with pytest.raises(SettingError, match="evaluation_tasks cannot change"):
        resume(directory, ["evaluation_tasks=[]"])
    resume(directory).run()
    assert read_run_outputs(directory) == read_run_outputs(whole.folder_name)


def test_each_task_has_a_row_whose_command_reproduces_the_run(tmp_path):
    arguments = ["algorithm=mat", "task=[smaclite/2s3z,smaclite/3s5z]", "task.max_steps=20"]
    arguments += ["evaluation_tasks=[smaclite/3s_vs_5z]", "task_token=true", *TINY_OVERRIDES]
    run_config = compose_run_config([*arguments, "experiment.evaluation_static=true"])
    experiment = Experiment(**run_config.get_arguments(), folder=tmp_path / "run")
    experiment.run()
    runs, problems = read_runs([tmp_path / "run"])
    for run in runs:
        write_kept_run(run, tmp_path / "kept")
    assert not problems
    assert read_runs([tmp_path / "kept", tmp_path / "run"])[0] == runs
    pools = pool_runs(runs, [])
    assert len(pools) == 4
    for task in ("smaclite/2s3z", "smaclite/3s5z", "smaclite/3s_vs_5z"):
        ((name, (run,)),) = pools[f"{task} [max_steps=20]", "sampled"].items()
        assert name == "mat (trained on 2s3z+3s5z, task token)"
        expected = experiment.result[f"{task}/return"]
        assert run.metrics["return"][-1] == pytest.approx(expected.mean().item())
        assert set(run.metrics) == {"return", "win_rate", "greedy_win_rate"}
        # On one task, the policy keeps its features and its token.
        scores = evaluate(tmp_path / "run", [f"task={task}"])
        torch.testing.assert_close(scores["return"], expected)
    for run in runs:
        overrides = shlex.split(format_train_command(run))[2:]
        assert compose_run_config(overrides).describe() == run_config.describe()
    with pytest.raises(SettingError, match="Select one, as in task=smaclite/2s3z"):
        inspect_policy(tmp_path / "run")
    assert (
        inspect_policy(tmp_path / "run", ["task=smaclite/2s3z"]).attention["agents"].shape[-1] == 5
    )


@pytest.mark.parametrize(("name", "n_agents"), [("mat", 2), ("happo", 3)])
def test_a_stored_policy_keeps_only_the_padding_that_it_needs(name, n_agents, tmp_path):
    directory = run_experiment(tmp_path, name, create_warehouses()).folder_name
    with open_saved_experiment(directory, ["task=rware/large-2ag"]) as experiment:
        assert experiment.task_name == "large-2ag"
        assert len(experiment.group_map["agents"]) == n_agents


def test_the_one_training_task_can_be_selected_without_its_evaluation_tasks(tmp_path):
    task = create_task("rware/tiny-2ag", {"max_steps": 10, "evaluation_tasks": ["rware/tiny-4ag"]})
    directory = run_experiment(tmp_path, "mat", task).folder_name
    assert "rware/tiny-4ag/team_return" in evaluate(directory, ["task.max_steps=5"])
    assert set(evaluate(directory, ["task=rware/tiny-2ag"])) == {"team_return", "return"}


def test_suites_take_task_lists(tmp_path):
    names = [f"rware/{size}-{n}ag-hard" for size in ("medium", "large") for n in range(2, 12)]
    (path := tmp_path / "suite.yaml").write_text(
        f"algorithms: [mat]\ntasks: [[{', '.join(names)}]]\nseeds: [1]\n"
        "settings: {evaluation_tasks: [rware/tiny-2ag, rware/tiny-4ag]}"
    )
    (run,) = read_suite(path)
    assert run.description["task"].startswith("rware/medium-2ag-hard+19more_")
    assert len(run.description["settings"]["task"]["evaluation_tasks"]) == 2
    assert run.description["settings"]["experiment"]["on_policy_minibatch_size"] == 512


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("task=[]", "no tasks"),
        ("task=[rware/tiny-2ag,rware/tiny-2g]", "Unknown task 'rware/tiny-2g'"),
        ("task=[rware/tiny-2ag,smaclite/2s3z]", "of one family"),
        ("task=[vmas/balance,vmas/wheel]", "not built on a Simulator"),
        ("task=rware/tiny-2ag evaluation_tasks=[rware/tiny-2ag]", "listed twice"),
        ("task=rware/tiny-2ag evaluation_tasks=rware/tiny-4ag", "must be a list"),
        ("task=rware/tiny-2ag task_token=true", "no effect with one task"),
        ("task=[rware/tiny-2ag,rware/tiny-4ag] task.n_agents=3", "into rware/tiny-3ag"),
        ("task=smaclite/2s3z evaluation_tasks=[smaclite/3s5z]", "feature enemy 5 flag"),
    ],
)
def test_invalid_lists_are_refused(arguments, message):
    with pytest.raises(SettingError, match=message):
        compose_run_config(["algorithm=mat", *arguments.split()])


def test_settings_that_a_list_cannot_have_are_refused(tmp_path):
    with pytest.raises(SettingError, match="at least 2: one for each task"):
        create_experiment(tmp_path, "mat", create_warehouses(), on_policy_n_envs_per_worker=1)
    config = create_algorithm_config("mat", agent_ids=True)
    with pytest.raises(SettingError, match="agent_ids=true fits one team size"):
        create_experiment(tmp_path, config, create_warehouses())

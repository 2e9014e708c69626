"""The leaderboard reads the defaults without PyTorch, and must agree with the launcher."""

import pytest
from benchmarl.algorithms import algorithm_config_registry
from benchmarl.environments import VmasTask

from marl_curiosity.results.defaults import find_non_default_settings, get_algorithm_defaults
from marl_curiosity.runs.config.serialisation import encode_value
from marl_curiosity.runs.launcher import compose_run_config
from marl_curiosity.utils.config_diff import flatten_config


def test_the_defaults_of_every_algorithm():
    for name, config_class in algorithm_config_registry.items():
        expected = flatten_config(
            {"settings": {"algorithm": encode_value(config_class.get_from_yaml())}}
        )
        assert flatten_config({"settings": {"algorithm": get_algorithm_defaults(name)}}) == expected


def test_the_defaults_of_every_vmas_task():
    for task in VmasTask:
        settings = flatten_config({"settings": {"task": task.get_from_yaml().config}})
        assert find_non_default_settings(f"vmas/{task.name.lower()}", "", settings).keys() <= {
            "experiment.clip_grad_val"
        }


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("algorithm=mat_icm task=rware/tiny-2ag", {}),
        ("algorithm=mappo_rnd task=rware/large-2ag", {}),
        ("algorithm=ippo task=rware/tiny-2ag model=layers/gru", {"model": "gru"}),
        (
            "algorithm=ippo task=rware/tiny-2ag algorithm.entropy_coef=0",
            {"algorithm.entropy_coef": 0},
        ),
        ("algorithm=qmix task=smaclite/mmm model=layers/gru", {"model": "gru"}),
        ("algorithm=mat task=smaclite/2s_vs_1sc", {}),
        ("algorithm=mappo_norm_icm task=smaclite/3s_vs_5z", {}),
        ("algorithm=mappo_norm task=smaclite/random_5_vs_5", {}),
        (
            "algorithm=mat task=smaclite/corridor experiment=smaclite",
            {
                "algorithm.embed_dim": 64,
                "algorithm.entropy_coef": 0.02,
                "algorithm.final_entropy_coef": 0.005,
                "experiment.lr": 0.001,
            },
        ),
        ("algorithm=mat_novelty task=jumanji_rware/tiny-2ag", {}),
        (
            "algorithm=mat_novelty task=jumanji_rware/tiny-2ag algorithm.position_features=null "
            "algorithm.bonus.weight=0.001",
            {"algorithm.position_features": None, "algorithm.bonus.weight": 0.001},
        ),
        ("algorithm=mappo task=pettingzoo/multiwalker", {}),
        (
            "algorithm=mat task=vmas/simple_tag algorithm.final_entropy_coef=null",
            {"algorithm.final_entropy_coef": None},
        ),
    ],
)
def test_only_the_overrides_of_a_composed_run_differ(arguments, expected):
    description = compose_run_config(arguments.split()).describe()
    names = description["task"], description["algorithm"]
    assert find_non_default_settings(*names, flatten_config(description)) == expected


def test_tuned_settings_apply_only_with_their_preset_and_model():
    def read_settings(arguments):
        settings = flatten_config(compose_run_config(arguments.split()).describe())
        return settings["algorithm.entropy_coef"], settings["critic_model.num_cells"]

    assert read_settings("algorithm=mappo_icm task=rware/tiny-2ag") == (0.0003, [64, 64])
    assert read_settings("algorithm=ippo task=rware/tiny-2ag critic_model=layers/mlp_relu") == (
        0.0003,
        [256, 256],
    )
    assert read_settings("algorithm=mappo task=rware/tiny-2ag preset=paper") == (0, [256, 256])
    assert read_settings("algorithm=mappo task=smaclite/2s3z") == (0, [256, 256])

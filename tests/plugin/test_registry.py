import dataclasses
import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from benchmarl.algorithms import IqlConfig, algorithm_config_registry
from benchmarl.models import MlpConfig

from marl_curiosity.errors import SettingError
from marl_curiosity.modules import ATM, EpisodicCuriosity
from marl_curiosity.modules.memory.recurrent import get_memory_key
from marl_curiosity.plugin import (
    BonusConfig,
    MatConfig,
    MemoryModel,
    MemoryModelConfig,
    RwareTask,
    register_algorithm,
    register_bonus,
    register_model,
    register_task,
)
from marl_curiosity.plugin.catalog import create_catalog
from marl_curiosity.runs import Experiment, resume
from marl_curiosity.runs.config.run_config import RunConfig
from marl_curiosity.runs.launcher import compose_run_config
from marl_curiosity.utils.packaged_configs import CATALOG_PATH
from tests.experiments import TINY_OVERRIDES
from tests.plugin.registries import restore_registries

TASK = "task=rware/tiny-2ag"


@pytest.fixture(autouse=True)
def _restore_registries():
    with restore_registries():
        yield


class StepIndex(EpisodicCuriosity):
    """The bonus is the index of the step within its episode."""

    def compute_episodic_bonus(self, rollout, episode_start):
        index = self.episode_state.get("index", torch.zeros(len(rollout)))
        indices = [index := (index + 1) * ~start for start in episode_start.unbind(1)]
        self.episode_state["index"] = index
        return torch.stack(indices, 1).unsqueeze(-1).expand(rollout[self.group].shape)


def define_bonus():
    @dataclass
    class StepIndexConfig(BonusConfig):
        weight: float = 0.5

        def create_module(self, **task_arguments):
            return StepIndex(**task_arguments)

    return StepIndexConfig


def define_algorithm(base=IqlConfig):
    return dataclasses.make_dataclass("UserConfig", [], bases=(base,))


@pytest.mark.parametrize("order", [1, -1])
def test_algorithms_and_bonuses_combine_in_either_order(order):
    calls = [
        (register_algorithm, "user", define_algorithm()),
        (register_bonus, "i", define_bonus()),
    ]
    for register, *arguments in calls[::order]:
        register(*arguments)
    assert {"user", "user_i", "user_e3b", "mat_i", "masac_i"} <= algorithm_config_registry.keys()
    description = compose_run_config(["algorithm=user_i", TASK]).describe()
    assert description["algorithm"] == "user_i"
    settings = description["settings"]["algorithm"]
    assert (settings["_type"], settings["loss_function"]) == ("user", "l2")
    assert (settings["bonus"]["weight"], settings["bonus"]["decay_rewards"]) == (0.5, 5000)
    assert RunConfig.from_description(description).describe() == description
    assert IqlConfig.associated_class().__name__ == "Iql"


def test_a_subclass_overrides_defaults_and_presets_override_those():
    @dataclass
    class NarrowConfig(MatConfig):
        embed_dim: int = 16

    register_algorithm("narrow", NarrowConfig)
    config = compose_run_config(["algorithm=narrow", TASK]).algorithm_config
    assert config == NarrowConfig.get_from_yaml()
    assert vars(config) == vars(MatConfig.get_from_yaml()) | {"embed_dim": 16}
    paper = compose_run_config(["algorithm=narrow", "preset=paper", TASK])
    assert paper.algorithm_config.embed_dim == 128


def test_a_registered_model_task_and_episodic_bonus_resume_exactly(tmp_path):
    @dataclass(kw_only=True)
    class SmallConfig(MlpConfig):
        num_cells: list[int] = dataclasses.field(default_factory=lambda: [8])

    @dataclass
    class ShortConfig:
        max_steps: int = 7

    register_model("small", SmallConfig)
    register_bonus("small", define_bonus())  # each kind has its own names
    register_task("user/short", lambda _, x: RwareTask("tiny-2ag", x), config_class=ShortConfig)
    arguments = ["algorithm=iql_small", "model=layers/small", "task=user/short", "task.max_steps=9"]
    arguments += [*TINY_OVERRIDES, "experiment.exploration_anneal_frames=64"]

    def train(name, frames):
        run_config = compose_run_config([*arguments, f"experiment.max_n_frames={frames}"])
        (experiment := Experiment(**run_config.get_arguments(), folder=tmp_path / name)).run()
        return experiment

    def read_bonuses(experiment):
        return experiment.replay_buffers["agents"][:]["next", "agents", "bonus"]

    expected = train("whole", 128)
    assert (expected.model_config.num_cells, expected.task.config["max_steps"]) == ([8], 9)
    assert expected.config.lr == 0.002  # of experiment=batched
    assert read_bonuses(expected).unique().tolist() == list(range(9))
    train("part", 64)
    (resumed := resume(tmp_path / "part", ["experiment.max_n_frames=128"])).run()
    assert type(resumed.model_config) is SmallConfig
    assert torch.equal(read_bonuses(resumed), read_bonuses(expected))


class UndecoratedConfig(MatConfig):
    depth: int = 2


@pytest.mark.parametrize(
    ("register", "name", "argument", "message"),
    [
        (register_algorithm, "mat", define_algorithm(), "algorithm 'mat' is already registered"),
        (register_algorithm, "qmix_icm", define_algorithm(), "'qmix_icm' is already registered"),
        (register_algorithm, "alias", MatConfig, "MatConfig is already registered as 'mat'"),
        (register_algorithm, "My-Mat", define_algorithm(), "Invalid algorithm name 'My-Mat'"),
        (register_algorithm, "user", MlpConfig, "not a subclass of AlgorithmConfig"),
        (register_algorithm, "user", UndecoratedConfig, "needs the @dataclass decorator"),
        (register_bonus, "icm", define_bonus(), "bonus 'icm' is already registered"),
        (register_bonus, "dec", define_bonus(), "algorithm 'mat_dec' is already registered"),
        (register_bonus, "user", BonusConfig, "must implement create_module"),
        (register_model, "gru", MlpConfig, "model 'gru' is already registered"),
        (register_model, "mlp_relu", MlpConfig, "model 'mlp_relu' is already registered"),
        (register_task, "vmas/balance", RwareTask, "task 'vmas/balance' is already registered"),
        (register_task, "chairs", RwareTask, "Invalid task name 'chairs'"),
        (register_task, "user/chairs", None, "is not callable"),
    ],
)
def test_an_invalid_registration_is_refused_and_changes_nothing(register, name, argument, message):
    expected = create_catalog()
    with pytest.raises(SettingError, match=message):
        register(name, argument)
    assert create_catalog() == expected


def test_the_stored_catalog_matches_the_registries():
    stored = json.loads(CATALOG_PATH.read_bytes())
    assert stored == create_catalog(), "Run python -m marl_curiosity.plugin.catalog"


def test_the_snippets_of_the_manual_register_a_model_and_a_task():
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
    for snippet in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(snippet, {"__name__": __name__})
    arguments = ["algorithm=mappo", "model=layers/deep_mlp", "task=rware/wide-view"]
    description = compose_run_config(arguments).describe()
    assert description["settings"]["model"]["num_cells"] == [64] * 4
    assert description["settings"]["task"]["sensor_range"] == 3
    assert RunConfig.from_description(description).describe() == description


def test_a_memory_model_with_its_own_option_trains(tmp_path):
    class SlotModel(MemoryModel):
        def create_network(self, n_features, n_outputs, capacity, **sizes):
            return ATM(n_features, n_outputs, n_slots=capacity, **sizes)

    @dataclass
    class SlotConfig(MemoryModelConfig):
        embed_dim: int = 8
        n_blocks: int = 1
        n_heads: int = 1
        capacity: int = 2

        def get_memory_shape(self):
            return self.capacity, self.embed_dim

        @staticmethod
        def associated_class():
            return SlotModel

    register_model("slots", SlotConfig)
    arguments = ["algorithm=mappo_norm", "model=layers/slots", "model.capacity=5", TASK]
    run_config = compose_run_config([*arguments, "task.max_steps=8", *TINY_OVERRIDES])
    (experiment := Experiment(**run_config.get_arguments(), folder=tmp_path)).run()
    step = experiment.policy(experiment.test_env.reset())
    assert step["next", *get_memory_key("agents", 0)].shape[-2:] == (5, 8)

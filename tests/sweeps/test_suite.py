import time
from pathlib import Path

import pytest
from mpe2 import simple_v3

from marl_curiosity.errors import SettingError
from marl_curiosity.runs.launcher import compose_run_config
from marl_curiosity.runs.storage.directory_layout import read_run_config
from marl_curiosity.sweeps.suite import read_suite
from marl_curiosity.utils.config_diff import find_differing_keys, flatten_config
from marl_curiosity.utils.file_io import write_yaml
from tests.sweeps.utilities import write_suite

SUITE_PATHS = sorted((Path(__file__).parents[2] / "benchmark_configs").glob("*.yaml"))
RECEIVED_ARGUMENTS = []
SUITE_TEXT = """\
algorithms: [mat]  # café
tasks: [rware/tiny-2ag]
seeds: [1]
settings:
  experiment.max_n_frames: 2000000
"""


@pytest.mark.parametrize("path", SUITE_PATHS, ids=lambda path: path.stem)
def test_the_bundled_suites_are_valid(path):
    runs = read_suite(path)
    assert len(runs) == {"paper": 175, "smaclite": 36, "vmas": 36}.get(path.stem, len(runs)) > 0


@pytest.mark.parametrize(
    "contents",
    [
        SUITE_TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        SUITE_TEXT.encode("utf-16"),
        SUITE_TEXT.replace("2000000", "2e6").encode(),
        SUITE_TEXT.replace("2000000", "2_000_000").encode(),
        SUITE_TEXT.replace("2000000", "'2e6'").encode(),
        b"settings: {experiment: {max_n_frames: 2.0e+6}}\nseeds: 1\n"
        b"tasks: rware/tiny-2ag\nalgorithms: [{name: mat}, mat]",
    ],
    ids=range(6),
)
def test_equivalent_encodings_and_notations_give_the_same_runs(contents, tmp_path):
    (tmp_path / "a").write_bytes(SUITE_TEXT.encode())
    (tmp_path / "b").write_bytes(contents)
    assert read_suite(tmp_path / "a") == read_suite(tmp_path / "b")


@pytest.mark.parametrize(
    "text", ["a b", "it's", "x,y", "${seed}", "C:\\runs\\", "é=[1]", "1_1", "2.0", "null"]
)
def test_text_in_a_setting_stays_text(text, tmp_path):
    run = read_suite(write_suite(tmp_path, settings={"experiment.project_name": text}))[0]
    assert run.description["settings"]["experiment"]["project_name"] == text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seed", "Nearest valid names: seeds"),
        ("[1]", "[]", "has no seeds"),
        ("[1]", "[1.5]", "non-negative integer"),
        ("[1]", "[1]\nseeds: [2]", "duplicate key seeds"),
        ("[mat]", "[mta]", "names: mat"),
        ("[mat]", "[mat", "not valid YAML"),
        ("[mat]", "[mat, {name: mat, algorithm.n_heads: 2}]", "`label`"),
        ("[mat]", "[maddpg]", "maddpg on rware/tiny-2ag: .* discrete"),
        ("max_n_frames", "max_frames", "names: experiment.max_n_frames"),
        ("2000000", "2,000,000", "Cannot set experiment.max_n_frames"),
        ("experiment.max_n_frames", "task.args: {0: 1}\n  seed", "task.args.0 is not a string"),
        ("2000000", "[1000, -1]", "mat on rware/tiny-2ag: experiment.max_n_frames must be"),
        ("max_n_frames: 2000000", "lrr: [1, 2]", "names: experiment.lr"),
        ("seeds", "grid: {experiment.lr: 1}\nseeds", "must be a non-empty list"),
        ("seeds", "grid: {experiment.max_n_frames: [1]}\nseeds", "both a setting and under"),
        ("seeds", "grid: {model.num_cells: [[8], [16]]}\nseeds", "model has no effect"),
        ("seeds", "imports: [1]\nseeds", "imports must be a list of strings"),
        ("seeds", "tuning_seeds: [1]\nseeds", "Seed 1 is in tuning_seeds"),
        ("seeds", "format_version: 2\nseeds", "newer marl_curiosity"),
    ],
)
def test_errors_name_their_cause(old, new, message, tmp_path):
    (tmp_path / "a").write_bytes(SUITE_TEXT.replace(old, new).encode())
    with pytest.raises(SettingError, match=message):
        read_suite(tmp_path / "a")


def test_zero_padded_seeds_are_decimal(tmp_path):
    (tmp_path / "a").write_text(SUITE_TEXT.replace("[1]", "[007, 08, 09, 010]"), encoding="utf-8")
    assert [run.description["seed"] for run in read_suite(tmp_path / "a")] == [7, 8, 9, 10]


def create_environment(**arguments):
    RECEIVED_ARGUMENTS.append(arguments)
    return simple_v3.parallel_env()


def test_environment_arguments_keep_their_types(tmp_path):
    arguments = {"a": 2.0, "b": 2, "c": [1e3, "7"], "d": {"e": 3.0}, "f": True, "g": None}
    arguments |= {f"text_{i}": x for i, x in enumerate(["1_1", "1.10", "true", "null", "010"])}
    settings = {"task.env": f"{__name__}:create_environment", "task.args": arguments}
    run = read_suite(write_suite(tmp_path, tasks=["pettingzoo/custom"], settings=settings))[0]
    write_yaml(tmp_path / "config.yaml", run.description)
    read_run_config(tmp_path)  # as the worker does
    assert repr(RECEIVED_ARGUMENTS[-1]) == repr(arguments)

    task = "task=pettingzoo/custom", f"task.env={settings['task.env']}"
    as_float, as_int = (
        flatten_config(compose_run_config(["algorithm=mat", *task, f"+task.args.a={x}"]).describe())
        for x in ("2.0", "2")
    )
    assert repr(RECEIVED_ARGUMENTS[-2:]) == "[{'a': 2.0}, {'a': 2}]"
    assert find_differing_keys([as_float, as_int]) == ["task.args.a"]


def test_an_oversized_suite_is_refused_quickly(tmp_path):
    path = write_suite(tmp_path, also=[{"seeds": list(range(200_000))}])
    start = time.process_time()
    with pytest.raises(SettingError, match="20,000"):
        read_suite(path)
    assert time.process_time() - start < 10


def test_the_preset_on_the_command_line_replaces_that_of_the_suite(tmp_path):
    path = write_suite(tmp_path, settings={"preset": "paper"}, seeds=[1])
    for overrides, entropy_coef in (([], 0.01), (["preset=long"], 0.06)):
        (run,) = read_suite(path, overrides)
        assert run.description["settings"]["algorithm"]["entropy_coef"] == entropy_coef


def read_values(path, key, *arguments):
    """The value of `key` in each run, by the name of the run's method directory."""
    runs = read_suite(path, arguments)
    return {x.relative_path.parent.name: flatten_config(x.description).get(key) for x in runs}


def test_lists_of_scalar_settings_form_a_cartesian_product(tmp_path):
    settings = {"experiment.lr": [0.001, 0.003], "algorithm": {"n_blocks": [1, 2]}}
    algorithms = [{"name": "mat", "label": "ours"}]
    runs = read_suite(write_suite(tmp_path, algorithms=algorithms, settings=settings, seeds=[1, 2]))
    assert len(runs) == 8
    for run, (lr, n_blocks) in zip(runs, [(0.001, 1), (0.001, 2), (0.003, 1)], strict=False):
        values = flatten_config(run.description)
        assert (values["experiment.lr"], values["algorithm.n_blocks"]) == (lr, n_blocks)
        assert run.relative_path == Path(f"rware/tiny-2ag/ours-n_blocks_{n_blocks}-lr_{lr}/seed_1")
        assert run.description["label"] == f"ours n_blocks={n_blocks} lr={lr}"


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("model.num_cells", [8, 16], [[8, 16]]),
        ("model.num_cells", [[8, 16], [4]], [[8, 16], [4]]),
        ("model", ["layers/mlp", "layers/gru"], ["mlp", "gru"]),
        ("task.max_steps", [10, 20], [10, 20]),
        ("experiment.loggers", [], [None]),
        ("experiment.loggers", ["csv"], [None]),
    ],
)
def test_a_list_is_a_value_if_the_setting_takes_a_list(key, value, expected, tmp_path):
    path = write_suite(tmp_path, algorithms=["mappo"], settings={key: value})
    assert list(read_values(path, key).values()) == expected


def test_keyword_arguments_vary_only_under_grid(tmp_path):
    settings = {"task.env": f"{__name__}:create_environment", "task.args.size": [1, 2]}
    fields = {"tasks": ["pettingzoo/custom"], "settings": settings}
    path = write_suite(tmp_path, **fields, grid={"task.args.speed": [3, 4]})
    assert list(read_values(path, "task.args.size").values()) == [[1, 2], [1, 2]]
    assert list(read_values(path, "task.args.speed").values()) == [3, 4]


def test_an_algorithm_is_not_repeated_for_a_grid_that_it_ignores(tmp_path):
    path = write_suite(tmp_path, algorithms=["mat", "mappo"], grid={"model.num_cells": [[8], [4]]})
    expected = ["mat", "mappo-model.num_cells_8", "mappo-model.num_cells_4"]
    assert list(read_values(path, "model.num_cells")) == expected


def test_single_values_and_grids_replace_each_other_by_precedence(tmp_path):
    algorithms = ["mat", {"name": "mappo", "experiment.lr": 0.5}]
    path = write_suite(tmp_path, algorithms=algorithms, settings={"experiment.lr": [0.1, 0.2]})
    key = "experiment.lr"
    assert read_values(path, key) == {"mat-lr_0.1": 0.1, "mat-lr_0.2": 0.2, "mappo": 0.5}
    assert read_values(path, key, f"{key}=0.3") == {"mat": 0.3, "mappo": 0.3}
    assert list(read_values(path, key, f"{key}=0.3,0.4").values()) == [0.3, 0.4] * 2


@pytest.mark.parametrize("text", ["[4,5]", "4,5", "range(4,6)", "[4, 05, 4]"])
def test_seeds_on_the_command_line_apply_to_every_block(text, tmp_path):
    path = write_suite(tmp_path, also=[{"algorithms": ["mappo"], "seeds": [9]}])
    assert [x.description["seed"] for x in read_suite(path, [f"seeds={text}"])] == [4, 4, 5, 5]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("seed=1", r"Write seeds=\[1,2,3\]"),
        ("seeds=[]", "has no seeds"),
        ("seeds=range(1000000000000)", "20,000"),
        ("experiment.max_n_frames=range(1,1000000)", "20,000"),
        ("experiment.lr=interval(0,1)", "must list its values"),
        ("seeds=[1", "Cannot parse"),
    ],
)
def test_invalid_arguments_are_named(argument, message, tmp_path):
    with pytest.raises(SettingError, match=message):
        read_suite(write_suite(tmp_path), [argument])

"""What is ranked together, and how rows and tasks are named."""

import itertools
import json
import re
import shutil

import pytest

from marl_curiosity.cli import main
from marl_curiosity.results import build_board, read_runs
from tests.experiments import DATA
from tests.results.files import create_marl_eval, read_table, run_leaderboard, write_run

PUBLISHED = DATA.parents[1] / "leaderboard"
SAMPLED = {"experiment_evaluation_deterministic_actions": False}
GREEDY = {"experiment_evaluation_deterministic_actions": True}


def get_columns(sources, *names, table_index=0):
    header, rows = build_board(*read_runs(sources)).tables[table_index].flatten()
    return [tuple(row[header.index(name)] for name in names) for row in rows]


def update_summary(result_path, **entries):
    path = result_path.with_name("run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def copy_published_run(directory, task, algorithm="mat", label=None, **settings):
    """A kept run that has the default options, with the `section__name` entries of `settings`."""
    source = min(PUBLISHED.glob(f"runs/{task.replace('/', '--')}/{algorithm}/seed_2_*"))
    run = json.loads(source.read_text()) | ({"label": label} if label else {})
    run["settings"] |= {key.replace("__", "."): value for key, value in settings.items()}
    (directory / f"{len(list(directory.iterdir()))}.json").write_text(json.dumps(run))


@pytest.mark.parametrize("algorithm", ["ippo", "mat"])
@pytest.mark.parametrize(
    "metrics", [{"return": [5]}, {"reward": [5]}, {"a": 1, "b": 2}, {"win_rate": [12.5]}]
)
def test_a_foreign_file_changes_none_of_our_rows(algorithm, metrics, tmp_path):
    for task in ("e/one", "e/two"):
        for name, scores in (("mat", [0.5, 0.75]), ("qmix", [0.25, 0.5])):
            write_run(tmp_path / "own", task, name, 0, scores, metric="win_rate", **SAMPLED)
    run = {algorithm: {"seed_0": {"step_0": {"step_count": 100, **metrics}}}}
    tables = build_board(*read_runs([tmp_path])).tables
    for name in ("foreign.json", "run.json", "own/dataset.json"):
        (tmp_path / name).write_text(json.dumps({"e": {"one": run, "two": run}}))
    extended_tables = build_board(*read_runs([tmp_path])).tables
    assert len(tables) == len(extended_tables) == 3
    for before, after in zip(tables, extended_tables, strict=True):
        assert [row for row in after.flatten()[1] if "†" not in row[1]] == before.flatten()[1]


def test_a_foreign_file_in_a_run_directory_does_not_hide_the_run(tmp_path):
    path = write_run(tmp_path, "e/t", "a", 0, [1])
    update_summary(path, name=path.stem)
    path.with_name("other__run.json").write_text(json.dumps(create_marl_eval("e/t", "b", 0, [2])))
    assert get_columns([tmp_path], "algorithm") == [("a",)]


def test_foreign_percentages_become_fractions(tmp_path):
    write_run(tmp_path, "e/t", "own", 0, [1.0], metric="win_rate", **SAMPLED)
    for name, seed, rate in (("percent", 0, 12.5), ("percent", 1, 0.5), ("share", 0, 0.5)):
        write_run(tmp_path, "e/t", name, seed, [rate], metric="win_rate", foreign=True)
    write_run(tmp_path, "e/t", "count", 0, [250], metric="win_rate", foreign=True)
    assert get_columns([tmp_path], "algorithm", "final_score") == [
        ("own", 1),
        ("share †", 0.5),
        ("percent †", pytest.approx(0.065)),
    ]
    assert "neither a fraction nor a percentage" in build_board(*read_runs([tmp_path])).problems[0]


def test_foreign_seeds_that_end_a_few_steps_apart_are_one_row(tmp_path):
    for seed, frames in enumerate([1_000_000, 1_000_037, 1_000_074, 2_000_000]):
        write_run(tmp_path, "e/t", "a", seed, [0, seed], frames, foreign=True)
    assert sorted(get_columns([tmp_path], "frames", "seeds", "final_score")) == [
        (1_000_000, 3, 1),
        (2_000_000, 1, 3),
    ]


def test_sampled_and_greedy_scores_are_marked_and_ranked_separately(tmp_path):
    for task in ("e/one", "e/two"):
        write_run(tmp_path / "in", task, "a", 0, [1], **SAMPLED)
        write_run(tmp_path / "in", task, "b", 0, [3], **SAMPLED)
        write_run(tmp_path / "in", task, "c", 0, [2], **GREEDY)
    expected = [("b", "sampled", "1"), ("a", "sampled", "2"), ("c", "greedy", "1")]
    names = "algorithm", "actions", "rank"
    assert get_columns([tmp_path], *names) == expected * 2
    assert get_columns([tmp_path], *names, table_index=1) == expected
    assert get_columns([tmp_path], "algorithm", "against", table_index=2) == [("b", "a")]
    plots = [x for table in build_board(*read_runs([tmp_path])).tables for x in table.plots]
    modes = [re.search(r"\((\w+) actions", plot.x_label + plot.y_label)[1] for plot in plots]
    assert modes == ["sampled", "greedy"] * 3
    assert [len(plot.curves) for plot in plots] == [2, 1] * 3
    assert len({plot.name for plot in plots}) == 6


def test_budgets_are_ranked_separately_and_ties_share_a_rank(tmp_path):
    for name, score, frames in (("a", 5, 100), ("b", 5, 102), ("c", 4, 100), ("d", 9, 400)):
        write_run(tmp_path, "e/t", name, 0, [0, score], frames)
    expected = [("a", "1 (tie)"), ("b", "1 (tie)"), ("c", "3"), ("d", "1")]
    assert get_columns([tmp_path], "algorithm", "rank") == expected
    sections = build_board(*read_runs([tmp_path])).tables[0].sections
    assert [len(section.rows) for section in sections] == [3, 1]


def test_the_greedy_win_rate_is_beside_the_sampled_one(tmp_path):
    for seed, greedy_rate in enumerate([0, 1]):
        curve = [0.5 + seed / 4]
        path = write_run(tmp_path, "smaclite/mmm", "a", seed, curve, metric="win_rate", **SAMPLED)
        entry = f'"greedy_win_rate": [{greedy_rate}], "step_count"'
        path.write_text(path.read_text().replace('"step_count"', entry))
    names = "metric", "actions", "final_score", "final_score_low", "greedy_win_rate"
    assert get_columns([tmp_path], *names) == [("win_rate", "sampled", 0.625, 0, 0.5)]


def test_published_rows_are_marked_and_have_no_invalid_intervals():
    rows = read_table(PUBLISHED)
    smaclite_rows = [row for row in rows if row["task"].startswith("smaclite/")]
    assert {row["final_score_low"] for row in smaclite_rows if row["actions"] == "greedy"} == {""}
    for is_pretrained, expected in {True: [31.0, 38.9], False: [0.1, 1.0]}.items():
        madt_scores = [
            float(x["final_score"])
            for x in rows
            if x["algorithm"].startswith("madt")
            and x["algorithm"].endswith("(pre-trained)") == is_pretrained
        ]
        assert sorted(madt_scores) == pytest.approx(expected, abs=0.06)


def test_keeping_migrated_runs_again_adds_no_file(tmp_path):
    shutil.copytree(PUBLISHED / "runs/smaclite--2s3z/qmix", tmp_path / "runs/smaclite--2s3z/qmix")
    expected = sorted(tmp_path.glob("runs/*/*/*"))
    main(["leaderboard", str(tmp_path), "--out", str(tmp_path), "--keep"])
    assert sorted(tmp_path.glob("runs/*/*/*")) == expected


def test_more_rows_at_another_budget_do_not_displace_a_task_from_the_aggregate(tmp_path):
    for task, name in itertools.product(("e/one", "e/two"), "ab"):
        write_run(tmp_path, task, name, 0, [0, 1, 2])
    for name in "xyz":
        write_run(tmp_path, "e/two", name, 0, [0, 1], frames=50)
    (section,) = build_board(*read_runs([tmp_path])).tables[1].sections
    assert section.tasks == ["e/one", "e/two"]
    assert {row[1] for row in section.rows} == {"a", "b"}


def test_equal_runs_have_no_interval(tmp_path):
    for seed in range(3):
        write_run(tmp_path, "e/t", "a", seed, [seed, 7])
    assert get_columns([tmp_path], "final_score", "final_score_low") == [(7, None)]


@pytest.mark.parametrize(
    ("task", "settings", "expected"),
    [
        ("rware/tiny-4ag-easy", {}, ""),
        ("rware/tiny-4ag-easy", {"task__max_steps": 1000}, " [max_steps=1000]"),
        ("rware/tiny-4ag-easy", {"task__reward_type": "global"}, " [reward_type=global]"),
        ("smaclite/mmm", {"task__max_steps": 300}, " [max_steps=300]"),
        ("vmas/balance", {"task__package_mass": 1}, " [package_mass=1]"),
        ("vmas/balance", {"task__n_agents": 2}, " [n_agents=2]"),
    ],
)
def test_only_default_options_have_the_standard_task_name(task, settings, expected, tmp_path):
    copy_published_run(tmp_path, task, **settings)
    assert get_columns([tmp_path], "task") == [(task + expected,)]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"experiment__evaluation_episodes": 8}, "mat"),
        ({"model": "deepsets"}, "mat"),
        ({"algorithm__embed_dim": 32}, "mat [embed_dim=32]"),
        ({"algorithm__embed_dim": 32, "label": "mat"}, "mat [embed_dim=32]"),
        ({"algorithm__embed_dim": 32, "label": "ours"}, "ours"),
        ({"label": "qmix"}, "qmix (mat)"),
        ({"experiment__lr": 0.5}, "mat [lr=0.5]"),
        ({"start_from": "/runs/a", "label": "ours"}, "ours (pre-trained)"),
        (
            {"changes": [{"frames": 64, "before": {"experiment.lr": 0.5}}]},
            "mat [lr until frame 64=0.5]",
        ),
    ],
)
def test_only_default_options_have_the_bare_algorithm_name(settings, expected, tmp_path):
    copy_published_run(tmp_path, "rware/tiny-4ag-easy", **settings)
    assert get_columns([tmp_path], "algorithm") == [(expected,)]


def test_batch_sizes_are_in_a_name_unless_all_rows_share_them(tmp_path):
    task, settings = "rware/tiny-4ag-easy", {"experiment__on_policy_minibatch_size": 32}
    copy_published_run(tmp_path, task, **settings)
    assert get_columns([tmp_path], "algorithm") == [("mat",)]
    copy_published_run(tmp_path, task, "mappo_norm")
    expected = {("mat [on_policy_minibatch_size=32]",), ("mappo_norm",)}
    assert set(get_columns([tmp_path], "algorithm")) == expected


def test_a_sweep_run_without_a_label_entry_takes_its_directory_name(tmp_path):
    for name in ("mat_icm", "ours"):
        directory = shutil.copytree(DATA / "format_1/mat_icm", tmp_path / name / "seed_0")
        (directory / "log.txt").touch()
    assert {run.label for run in read_runs([tmp_path])[0]} == {None, "ours"}


def test_means_over_groups_and_over_agents_are_not_pooled(tmp_path):
    for seed, result in enumerate([{"return": 0}, {"return": 5, "a_return": 9, "b_return": -9}]):
        path = write_run(tmp_path / "in", "e/t", "a", seed, [result["return"]])
        entries = '"a_return": [9], "b_return": [-9], "step_count"'
        path.write_text(path.read_text().replace('"step_count"', entries))
        update_summary(path, result=result)
    main(["leaderboard", str(tmp_path / "in"), "--keep", "--out", str(tmp_path / "kept")])
    for source in ("in", "kept"):
        expected = [("e/t", 5), ("e/t [return=mean over groups]", 0)]
        assert get_columns([tmp_path / source], "task", "final_score") == expected


def test_a_users_files_in_the_output_directory_are_kept(tmp_path):
    write_run(tmp_path / "in", "e/one", "a", 0, [1])
    output_directory = tmp_path / "out"
    paths = [output_directory / x for x in ("aggregate.csv", "improvement.csv", "plots/own.png")]
    (output_directory / "plots").mkdir(parents=True)
    for path in paths:
        path.write_text("own")
    run_leaderboard(output_directory, tmp_path / "in")
    write_run(tmp_path / "in", "e/two", "a", 0, [1])
    with pytest.raises(SystemExit, match=r"aggregate\.csv was modified, or not written by"):
        run_leaderboard(output_directory, tmp_path / "in")
    assert [path.read_text() for path in paths] == ["own"] * 3
    assert len(read_table(output_directory)) == 1


def test_an_edited_output_file_is_kept_and_an_unedited_one_is_replaced(tmp_path):
    write_run(tmp_path / "in", "e/t", "a", 0, [1])
    run_leaderboard(output_directory := tmp_path / "out", tmp_path / "in")
    (output_directory / ".leaderboard.json").unlink(missing_ok=True)
    write_run(tmp_path / "in", "e/t", "b", 0, [2])
    assert len(run_leaderboard(output_directory, tmp_path / "in")) == 2
    with (output_directory / "leaderboard.md").open("a") as file:
        file.write("A remark.")
    with pytest.raises(SystemExit, match=r"leaderboard\.md was modified"):
        run_leaderboard(output_directory, tmp_path / "in")


@pytest.mark.parametrize("directory", ["/home/secret", "C:\\Users\\secret"])
def test_no_output_contains_the_directory_of_an_input(directory, tmp_path):
    for seed, parent in enumerate("aab"):
        inputs = {
            "algorithm_dataset": f"{directory}/{parent}/data",
            "algorithm_dataset_digest": "f",
        }
        path = write_run(tmp_path / "runs", "e/t", "mat", seed, [1, 2], **inputs)
        changes = [{"frames": 1, "before": {"task.map_file": f"{directory}/map.json"}}]
        update_summary(path, start_from=f"{directory}/{parent}/policy.pt", changes=changes)
    main(["leaderboard", str(tmp_path / "runs"), "--out", str(tmp_path / "out"), "--keep"])
    outputs = [x for x in (tmp_path / "out").rglob("*") if x.is_file()]
    assert [x.name for x in outputs if b"secret" in x.read_bytes()] == []

    # Kept runs equal their run directories, and different policies of one name are not pooled.
    runs, _ = read_runs([tmp_path / "runs", tmp_path / "out"])
    assert [run.settings["algorithm.dataset"] for run in runs] == ["data"] * 3
    assert sorted(row["seeds"] for row in read_table(tmp_path / "out")) == ["1", "2"]

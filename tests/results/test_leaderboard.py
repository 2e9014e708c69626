import html
import json
import subprocess
import sys
import unicodedata

import pytest
from markdown_it import MarkdownIt

from marl_curiosity.cli import main
from marl_curiosity.results import build_board, read_runs
from marl_curiosity.results.output_directory import read_caveats
from marl_curiosity.results.pooling import pool_runs
from marl_curiosity.results.writing import render_csv, render_markdown
from tests.experiments import DATA, run_experiment, run_until_signal
from tests.results.files import create_marl_eval, read_table, run_leaderboard, write_run

NAMES = ["<b>x</b>", "a|b", "=1+1", "*a* _b_ `c` [d](e) $\\f$ &amp;", "../../é"]


def select_columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_tables_match_a_manual_calculation(tmp_path):
    for seed, final in enumerate([2, 4, 6]):
        for task, scale in (("e/one", 1), ("e/two", 10)):
            write_run(tmp_path / "in", task, "a", seed, [0, scale * final])
            write_run(tmp_path / "in", task, "b", seed, [0, scale * (final + 2)])
    write_run(tmp_path / "in", "e/one", "c", 0, [1, 1])
    rows = run_leaderboard(tmp_path / "out", tmp_path / "in")
    assert [row["algorithm"] for row in rows] == ["b", "a", "c", "b", "a"]
    assert list(rows[1].values()) == [
        *("e/one", "a", "return", "3", "3"),
        *("4", "-0.968275", "8.96828", "sampled", "2", ""),
        *("2", "-0.484138", "4.48414", "100", "1.5"),
    ]
    assert rows[2]["final_score_low"] == ""
    means, probabilities = (
        read_table(tmp_path / "out", name) for name in ("aggregate", "improvement")
    )
    assert select_columns(means, "algorithm", "interquartile_mean") == [("b", "0.75"), ("a", "0.5")]
    assert select_columns(probabilities, "algorithm", "against", "probability") == [
        ("b", "a", f"{7 / 9:.6g}")
    ]
    run_leaderboard(tmp_path / "out", tmp_path / "in" / "run_0")
    assert [path.name for path in (tmp_path / "out").glob("*.csv")] == ["leaderboard.csv"]


def test_the_interval_of_a_win_rate_stays_within_0_and_1(tmp_path):
    for seed, final in enumerate([0.25, 0.5, 0.75]):
        write_run(tmp_path / "in", "e/t", "a", seed, [0, final], metric="win_rate")
        write_run(
            tmp_path / "in", "e/u", "a", seed, [0, 100 * final], metric="win_rate", foreign=True
        )
    names = "final_score_low", "final_score_high", "area_under_curve_low", "area_under_curve_high"
    assert select_columns(run_leaderboard(tmp_path / "out", tmp_path / "in"), *names) == [
        ("0", "1", "0", "0.560517"),
        ("0", "1", "0", "0.560517"),
    ]


def test_runs_that_differ_are_never_pooled_and_none_is_lost(tmp_path):
    root = tmp_path / "in"
    for seed in range(3):
        write_run(root, "e/t", "a", seed, [9], algorithm_lr=0.1)
    write_run(root, "e/t", "a", 0, [9], algorithm_lr=0.1)  # an exact repetition
    write_run(root, "e/t", "a", 0, [13], algorithm_lr=0.1)
    write_run(root, "e/t", "a", 0, [8], algorithm_lr=0.2)
    write_run(root, "e/t", "a", 0, [7], frames=200, algorithm_lr=0.1)
    write_run(root, "e/t", "a", 0, [6], algorithm_lr=0.1, model__type="gru")
    write_run(root, "e/t", "a", 0, [5], foreign=True)
    write_run(root, "e/t", "a", 0, [4], foreign=True, frames=200)
    write_run(root, "e/t", "a", 0, [3], algorithm_lr=0.1, task_size=2)
    assert select_columns(
        run_leaderboard(tmp_path / "out", root, root), "task", "algorithm", "seeds", "runs"
    ) == [
        ("e/t", "a", "3", "4"),
        ("e/t", "a [lr=0.2]", "1", "1"),
        ("e/t", "a + gru", "1", "1"),
        ("e/t", "a [max_n_frames=200]", "1", "1"),
        ("e/t", "a † [max_n_frames=200]", "1", "1"),
        ("e/t", "a †", "1", "1"),
        ("e/t [size=2]", "a", "1", "1"),
    ]


@pytest.mark.parametrize(("usual", "other"), [(1, 2), (2, 1)])
def test_the_variant_nearest_to_the_settings_on_other_tasks_has_the_bare_name(
    tmp_path, usual, other
):
    for task in ("e/t", "e/u"):
        write_run(tmp_path / "in", task, "a", 0, [1], algorithm_lr=usual, model_width=256)
    write_run(tmp_path / "in", "e/v", "a", 0, [2], algorithm_lr=usual, model_width=64)
    write_run(tmp_path / "in", "e/v", "a", 0, [3], algorithm_lr=other, model_width=64)
    rows = select_columns(
        run_leaderboard(tmp_path / "out", tmp_path / "in"), "algorithm", "final_score"
    )
    assert rows[2:] == [(f"a [lr={other}]", "3"), ("a", "2")]


def test_a_note_names_the_task_where_a_method_has_unusual_settings(tmp_path):
    for task, frames, activation in (
        ("e/t", 100, "Tanh"),
        ("e/u", 200, "Tanh"),
        ("e/v", 50, "ELU"),
    ):
        write_run(
            tmp_path, task, "a", 0, [1], frames, model_activation=f"<class 'nn.{activation}'>"
        )
    write_run(tmp_path, "other/t", "a", 0, [1], algorithm_lr=1)
    write_run(tmp_path, "other/u", "a", 0, [1], algorithm_lr=2)
    pool_runs(read_runs([tmp_path])[0], notes := [])
    assert notes == [
        "a has other settings on e/v than on most of e/*: model.activation is ELU, not Tanh."
    ]


def test_a_comparison_across_tasks_omits_those_where_the_budgets_differ(tmp_path):
    for task, frames in (("e/equal", 1000), ("e/rounded", 1024), ("e/longer", 4000)):
        write_run(tmp_path / "in", task, "a", 0, [1], frames=1000)
        write_run(tmp_path / "in", task, "b", 0, [2], frames=frames)
    write_run(tmp_path / "in", "e/rounded", "not_compared", 0, [2], frames=9000)
    run_leaderboard(tmp_path / "out", tmp_path / "in")
    means = read_table(tmp_path / "out", "aggregate")
    assert select_columns(means, "algorithm", "task_count") == [("b", "2"), ("a", "2")]
    text = (tmp_path / "out/leaderboard.md").read_text(encoding="utf-8")
    assert "same budgets are compared: a, b, on e/equal, e/rounded.\n" in text


def test_settings_pool_however_their_numbers_are_written(tmp_path):
    write_run(tmp_path / "in", "e/t", "a", 0, [1], algorithm_lr=1, model_num_cells=[64])
    write_run(tmp_path / "in", "e/t", "a", 1, [2], algorithm_lr=1.0, model_num_cells=[64.0])
    assert select_columns(
        run_leaderboard(tmp_path / "out", tmp_path / "in"), "algorithm", "seeds"
    ) == [("a", "2")]


def test_mavas_format_is_read(tmp_path):
    steps = {
        f"step_{i}": {"step_count": 50 * i, "elapsed_time": 30 * i, "mean_episode_return": [i]}
        for i in (10, 2, 1)
    }
    path = tmp_path / "metrics.json"
    path.write_text(json.dumps({"RobotWarehouse": {"tiny-4ag": {"ff_ippo": {"seed_42": steps}}}}))
    (row,) = run_leaderboard(tmp_path / "out", path)
    assert select_columns([row], "algorithm", "final_score", "minutes") == [
        ("ff_ippo †", "10", "5")
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-9], "is not valid JSON"),
        (lambda text: "", "is not valid JSON"),
        (lambda text: "[1]", "not in marl-eval's format"),
        (lambda text: text.replace("[1, 3]", "[1, NaN]"), "return is missing or not a number"),
        (lambda text: text.replace("[1, 3]", '["1", 3]'), "return is missing or not a number"),
        (lambda text: text.replace("step_count", "steps"), "step_count is missing"),
        (lambda text: text.replace("step_1", "step_0"), "duplicate key 'step_0'"),
        (lambda text: text.replace(": 100", ": 90"), "does not end at the run's 100 frames"),
        (lambda text: '{"format_version": 2}', "newer marl_curiosity"),
    ],
)
def test_an_invalid_file_is_reported(change, message, tmp_path, capsys):
    write_run(tmp_path / "in", "e/t", "a", 0, [1, 2])
    path = write_run(tmp_path / "in", "e/t", "a", 1, [1, 2])
    path.write_text(change(path.read_text()))
    assert run_leaderboard(tmp_path / "out", tmp_path / "in")[0]["seeds"] == "1"
    page = html.unescape((tmp_path / "out" / "leaderboard.html").read_text())
    for text in (capsys.readouterr().err, page):
        assert str(path) in text
        assert message in text


def test_a_failed_run_is_reported_with_its_cause(tmp_path):
    (tmp_path / "config.yaml").write_text("seed: 0\ntask_type: e/t\n")
    assert read_runs([tmp_path]) == ([], [f"{tmp_path} has not finished."])
    (tmp_path / "failure.json").write_text('{"format_version": 1, "cause": "Out of memory."}')
    assert read_runs([tmp_path]) == ([], [f"{tmp_path} failed: Out of memory."])


def test_caveats_are_shown_as_text(tmp_path):
    write_run(tmp_path, "e/t", "a", 0, [1])
    path = tmp_path / "leaderboard_caveats.txt"
    path.write_text("One <b>\r\ncafé.\r\n \r\nTwo.\r\n\r\n", encoding="utf-8-sig")
    run_leaderboard(tmp_path, tmp_path)
    page, markdown = ((tmp_path / f"leaderboard.{x}").read_text("utf-8") for x in ("html", "md"))
    assert "<p>One &lt;b&gt; café.</p>" in page
    assert markdown.endswith("- One &lt;b&gt; café.\n- Two.\n")
    path.write_text("café", encoding="utf-16")
    with pytest.raises(SystemExit, match="not valid UTF-8"):
        run_leaderboard(tmp_path, tmp_path)


def test_missing_and_empty_sources_are_errors(tmp_path):
    with pytest.raises(SystemExit, match="No such file or directory"):
        run_leaderboard(tmp_path, tmp_path / "gone")
    with pytest.raises(SystemExit, match="no results"):
        run_leaderboard(tmp_path, tmp_path)


def test_a_file_reads_the_same_however_it_was_saved(tmp_path):
    data = create_marl_eval("e/t", "café", 0, [1, 2], frames=2_000_000)
    plain = json.dumps(data, ensure_ascii=False, indent=1)
    encodings = [
        plain.encode(),
        plain.replace("\n", "\r\n").encode("utf-8-sig"),
        plain.encode("utf-16"),
        unicodedata.normalize("NFD", plain).replace("2000000", "2e6").encode(),
        json.dumps(data, sort_keys=True).encode(),
    ]
    for index, contents in enumerate(encodings):
        (tmp_path / f"{index}.json").write_bytes(contents)
    runs, problems = read_runs([tmp_path])
    assert ([(x.algorithm, x.frames[-1]) for x in runs], problems) == ([("café", 2_000_000)], [])


def test_real_runs_of_every_version_and_their_kept_files(tmp_path, capsys):
    trained = run_experiment(tmp_path / "in", evaluation_episodes=64)
    unfinished = run_until_signal(tmp_path / "in", max_n_frames=640)
    sources = tmp_path / "in", DATA / "version_0.1", DATA / "format_1"
    main(["leaderboard", *map(str, sources), "--out", str(tmp_path / "a"), "--keep"])
    assert capsys.readouterr().err.split("Left out: ")[1:] == [f"{unfinished} has not finished.\n"]
    rows = read_table(tmp_path / "a")
    assert float(rows[0]["final_score"]) == pytest.approx(
        trained.result["team_return"].mean().item(), 1e-5
    )
    assert [row["algorithm"] for row in rows] == [
        "mat",
        "mat_icm [bonus.advantage_floor=100, bonus.decay_frames=1000000, 5 more #0481]",
        "qmix [mixing_embed_dim=2, num_cells=[8]]",
    ]
    assert run_leaderboard(tmp_path / "a", tmp_path / "a") == rows


def test_our_leaderboard_matches_its_kept_runs():
    published = DATA.parents[1] / "leaderboard"
    board = build_board(*read_runs([published]))
    board.caveats = read_caveats(published)
    assert board.problems == []
    assert render_markdown(board) == (published / "leaderboard.md").read_text(encoding="utf-8")
    assert render_csv(board.tables[0]) == (published / "leaderboard.csv").read_text("utf-8-sig")
    run_count = sum(int(row["runs"]) for row in read_table(published))
    assert run_count == len(list(published.glob("runs/*/*/*.json")))


def test_names_stay_text_in_markdown_and_csv(tmp_path):
    for rank, name in enumerate(NAMES):
        for task in ("=e/<i>t</i>", "=e/plain"):
            write_run(tmp_path / "in", task, name, 0, [0, 12 - rank])
    run_leaderboard(output_directory := tmp_path / "out", tmp_path / "in")
    text = (output_directory / "leaderboard.md").read_text()
    rendered = MarkdownIt().enable("table").render(text)
    for name in NAMES:
        assert f"<td>{html.escape(name)}</td>" in rendered
    assert "<i>" not in rendered
    names = [name if name[0] != "=" else f"'{name}" for name in NAMES]
    assert select_columns(read_table(output_directory), "task", "algorithm")[:5] == [
        ("'=e/<i>t</i>", x) for x in names
    ]
    assert len(list((output_directory / "plots").iterdir())) == 3


@pytest.mark.slow
def test_the_leaderboard_needs_no_torch():
    imports = "import sys, marl_curiosity.results.command, marl_curiosity.results.figures.command"
    code = f"{imports}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

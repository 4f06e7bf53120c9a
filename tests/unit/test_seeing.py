"""What `status`, `history`, `plot` and a resume's first lines show, on records that are written by hand."""

import json
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest

from tests.synthetic import ended, failed, point, row, run, write
from tune_resume import ExperimentNotFound, history
from tune_resume._experiment.progress import Progress
from tune_resume._plan.announcement import announcement
from tune_resume._plan.plan import Choices, plan_resume
from tune_resume._plot.curves import curves_of
from tune_resume._record.folder import Folder


def running(trial):
    return ended(trial, "RUNNING")


def timed(trial, count):
    """Rows that take 10 s each. The last was an hour ago."""
    return [
        row(trial, n, time_total_s=10 * n, timestamp=time.time() - 3600, epoch=2 * n, score=n / 8)
        for n in range(1, count + 1)
    ]


def saved(path, trial, step):
    folder = path / trial / f"checkpoint_{step - 1:06d}"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "state").write_text("x")
    return point(trial, step=step, files={"state": 1})


def rewound(trial, step):
    return {"type": "rewind", "trial": trial, "point": point(trial, step=step, files={"state": 1})["point"]}


def status(*arguments, expect=0):
    return json.loads(run("status", *arguments, "--json", expect=expect))


def test_status_shows_the_searched_values_and_when_each_trial_last_reported(tmp_path):
    configs = [{"lr": 0.5, "net": {"dim": dim}, "fixed": 1} for dim in (8, float("nan"))]
    write(tmp_path, [point("a", configs[0]), *timed("a", 2), point("b", configs[1])], searched=["lr"])

    searched = [trial["searched"] for trial in status(tmp_path)["trials"]]
    assert searched == [{"lr": 0.5, "net/dim": 8}, {"lr": 0.5, "net/dim": "NaN"}]
    heading, first, _ = [line.split() for line in run("status", tmp_path).splitlines() if line[:2] == "  "][
        :3
    ]
    assert (heading[-3:], first[-4:]) == (["reported", "lr", "net/dim"], ["1h", "ago", "0.5", "8"])


def test_a_narrow_terminal_gets_the_columns_in_two_tables_and_no_broken_word(tmp_path):
    name = "fd30b_00000"
    config = {"learning_rate": 0.125, "activation": "leaky_relu"}
    write(
        tmp_path,
        [point(name), *timed(name, 2), saved(tmp_path, name, 2) | {"config": config}],
        searched=list(config),
    )

    rows = [line for line in run("status", tmp_path, COLUMNS="60").splitlines() if name in line]

    assert len(rows) == 2 and max(map(len, rows)) <= 60
    assert {"checkpoint_000001", "0.125", "leaky_relu"} <= set(" ".join(rows).split())


@pytest.mark.parametrize(
    ("attempt", "trial_s", "experiment_s"),
    [
        ({"stop_limits": {"training_iteration": 10}}, 60, 60),
        ({"stop_limits": {"training_iteration": 10}, "total_trials": 3}, 60, 260),
        ({"stop_limits": {"training_iteration": 10, "epoch": 10}}, 10, 10),
        ({"stop_limits": {"time_total_s": 100}, "time_budget_s": 30.0}, 60, 30),
        ({"stop_limits": {"score": 1}}, None, None),
    ],
)
def test_the_time_left_comes_from_counters_and_the_budget(tmp_path, attempt, trial_s, experiment_s):
    seen = status(write(tmp_path, [point("a"), running("a"), *timed("a", 4)], **attempt))
    assert seen["trials"][0]["left_s"] == trial_s
    assert seen["left_s"] == pytest.approx(experiment_s, abs=5)


def test_status_finds_nested_experiments_under_the_default_folder(tmp_path):
    root = tmp_path / "ray_results"
    write(root / "done", [point("a"), ended("a")])
    write(root / "project/june/open", [point("a"), ended("a"), point("b"), running("b")])
    (root / "project/loop").symlink_to(root / "project")

    def names(*options):
        return [line.split()[0] for line in run("status", *options, HOME=str(tmp_path)).splitlines()[1:]]

    assert names() == ["done", "project/june/open"]
    assert names("--unfinished") == ["project/june/open"]
    assert [trial["id"] for trial in status(root / "project/june/open", "--unfinished")["trials"]] == ["b"]


def test_watching_ends_with_the_experiment(tmp_path, monkeypatch):
    write(tmp_path, [point("a"), running("a")])
    monkeypatch.setattr("tune_resume._cli.status.time.sleep", lambda _: write(tmp_path, [ended("a")]))
    lines = run("status", tmp_path, "--watch", "--json").splitlines()
    assert [json.loads(line)["state"] for line in lines] == ["interrupted", "finished"]


def test_the_only_trial_is_the_best_without_a_metric(tmp_path):
    write(tmp_path, [point("a"), row("a", 1), saved(tmp_path, "a", 1)])
    assert status(tmp_path, "--trial", "best")["trial"] == "a"


@pytest.mark.parametrize("at_once", [1, 1000])
def test_history_has_each_standing_result_with_the_config_that_it_ran_with(tmp_path, monkeypatch, at_once):
    monkeypatch.setattr("tune_resume.tables._ROWS_AT_ONCE", at_once)
    first = [point("a", {"lr": 1}), row("a", 1, loss=3, env={"return": 1}), saved(tmp_path, "a", 1)]
    write(tmp_path, [*first, row("a", 2, loss=99), point("b", {"lr": 2}), row("b", 1, loss=5), point("c")])
    write(tmp_path, [rewound("a", 1), row("a", 2, loss=2, config={"lr": 7, "net": {"dim": 4}})])

    table = history(tmp_path)

    assert table[["trial_id", "training_iteration", "loss"]].values.tolist() == [
        ["a", 1, 3],
        ["a", 2, 2],
        ["b", 1, 5],
    ]
    assert table.loc[1:, "config/lr"].tolist() == [7, 2]
    assert (table.loc[0, "env/return"], table.loc[1, "config/net/dim"]) == (1, 4)


def test_history_of_an_experiment_without_results_is_empty_and_of_none_an_error(tmp_path):
    assert history(write(tmp_path / "exp", [point("a")])).trial_id.tolist() == []
    with pytest.raises(ExperimentNotFound):
        history(tmp_path / "absent")


@pytest.mark.lengthy
def test_history_and_plot_import_no_ray(tmp_path):
    write(tmp_path, [point("a"), row("a", 1, loss=1)])
    code = (
        "import sys, tune_resume, tune_resume._cli.plot, tune_resume._plot.drawing\n"
        "assert len(tune_resume.history(sys.argv[1])) == 1 and 'ray' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


@pytest.fixture
def eventful(tmp_path):
    """One trial that was killed in its fourth step, went on to its end, and was taken back to its first."""
    steps = {n: row("a", n, loss=n) for n in range(1, 6)}
    first = [steps[1], saved(tmp_path, "a", 1), steps[2], saved(tmp_path, "a", 2), steps[3]]
    write(tmp_path, [point("a"), running("a"), *first])
    write(tmp_path, [rewound("a", 2), running("a"), steps[3], steps[4], ended("a")])
    return tmp_path


def curve_of(path):
    [curve] = curves_of(Progress.read(Folder.at(path)), "loss")
    return curve


def test_a_curve_has_its_checkpoints_interruptions_and_rolled_back_steps(eventful):
    curve = curve_of(eventful)
    assert (curve.line, curve.checkpoints) == ([(1, 1), (2, 2), (3, 3), (4, 4)], [(1, 1), (2, 2)])
    assert (curve.interruptions, curve.repeated, curve.abandoned) == ([(3, 3)], [[(2, 2), (3, 3)]], [])

    rewind = {"trial": "a", "serial": 1, "seed": ""}
    write(eventful, [running("a"), row("a", 2, loss=9), *failed("a", "boom")], rewind=rewind)
    curve = curve_of(eventful)
    assert (curve.line, curve.interruptions) == ([(1, 1), (2, 9)], [(3, 3), (2, 9)])
    assert (curve.repeated, curve.abandoned) == ([[(2, 2), (3, 3)]], [[(1, 1), (2, 2), (3, 3), (4, 4)]])


@pytest.mark.lengthy
def test_plot_writes_a_picture_in_which_names_stay_text(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    metric = r"$\nope{$ <b>&"
    path = write(tmp_path / "exp", [point("_a"), running("_a"), row("_a", 1, **{metric: 1})])
    monkeypatch.chdir(tmp_path)

    run("plot", path)
    run("plot", path, "--output", "curves.SVG")

    assert (tmp_path / "exp.png").read_bytes()[:4] == b"\x89PNG"
    assert {metric, "_a", "interruption"} <= set(
        ElementTree.parse(tmp_path / "curves.SVG").getroot().itertext()
    )
    assert "End it with .png or .svg" in run("plot", path, "-o", "curves.txt", expect=2)
    assert "Cannot write" in run("plot", path, "-o", "absent/curves.png", expect=1)
    assert "no number for 'loss'" in run("plot", path, "--metric", "loss", expect=1)


def test_plot_without_matplotlib_names_the_extra(eventful, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "tune-resume[plot]" in run("plot", eventful, expect=1)


def test_a_resume_says_what_goes_on_from_where_and_with_what(tmp_path):
    facts = [point("c"), point("d"), ended("d")]
    for trial, count in ("a", 2), ("b", 5):
        facts += [point(trial), running(trial), *timed(trial, count), saved(tmp_path, trial, count)]
    write(tmp_path, facts, code="recorded", names={"env": ["pole"]})
    experiment = Progress.read(Folder.at(tmp_path)).experiment

    first, second = announcement(experiment, plan_resume(experiment, Choices()))

    assert first.endswith(
        "4 trials: 2 to go on from iterations 2 to 5, 1 to start from the beginning, 1 finished."
    )
    assert second == "The recorded code runs, with 1 registered name, 2 checkpoints, 7 earlier results."


@pytest.mark.parametrize(
    ("setup", "printed"),
    [("", "tune_resume INFO: 100%\n"), ("logging.basicConfig()", "INFO:tune_resume.part:100%\n")],
)
def test_a_message_has_our_name_and_its_level_and_is_printed_once(setup, printed):
    code = f"import logging, tune_resume\n{setup}\nlogging.getLogger('tune_resume.part').info('100%')"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == printed

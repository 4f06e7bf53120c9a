"""The comparison of steps that run again with their first run, and what the log and `status` say of it."""

import json
import logging
from types import SimpleNamespace

import numpy as np
import pytest

from tests.synthetic import point, row, run, write
from tune_resume._experiment.summary import read_journal
from tune_resume._plan.plan import TrialPlan
from tune_resume._record.events import TrialRealigned, TrialRewound, to_json
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record
from tune_resume._results.repeats import comparable, differences
from tune_resume._run.self_check import MOST_LINES, SelfCheck

NAN = float("nan")
TUNES = """
    time_total_s time_this_iter_s timestamp date pid hostname node_ip done trial_id config/lr
    perf/cpu_util_percent perf/vram_util_percent1 iterations_since_restore timesteps_since_restore
    checkpoint_dir_name should_checkpoint
""".split()  # noqa: SIM905
RLLIBS = """
    timers/training_step env_runners/sample evaluation/env_runners/sample
    env_runners/time_between_sampling env_runners/env_step_timer env_runners/episode_duration_sec_mean
    env_runners/env_to_module_connector/timers/connectors/my_connector
    env_runners/num_env_steps_sampled_lifetime_throughput
    env_runners/num_env_steps_sampled_lifetime_throughput/throughput_since_last_reduce
    learners/__all_modules__/num_env_steps_trained_throughput
    learners/rival/num_module_steps_trained_lifetime_throughput/throughput_since_last_restore
    num_in_flight_async_reqs env_runner_group/actor_manager_num_outstanding_async_reqs
    fault_tolerance/num_healthy_workers sampler_perf/mean_inference_ms
    evaluation/sampler_results/connector_metrics/StateBufferConnector_ms
    evaluation_results/sampler_perf/mean_env_wait_ms evaluation_results/num_in_flight_async_reqs
    evaluation_results/env_runner_results/episode_duration_sec_mean
    info/learner/rival/learner_stats/allreduce_latency
""".split()  # noqa: SIM905
USERS = """
    survival_time epoch_time wall_s samples_per_sec gpu_mem perf perf/accuracy model/config job/pid date/year
    timesteps_total timers_left env_runners/survival_time env_runners/sample/size mine/env_runners/sample
    learners/rival/throughput learners/a/b/num_module_steps_trained_lifetime_throughput
    evaluation_results/episode_len_mean
""".split()  # noqa: SIM905


def nested(path):
    head, _, rest = path.partition("/")
    return {head: nested(rest) if rest else 1}


def difference(first, again):
    found = differences(3, comparable(first, rllib=False), comparable(again, rllib=False))
    return next(map(str, found.values()), None)


@pytest.mark.parametrize("shape", [nested, lambda path: {path: 1}])
@pytest.mark.parametrize(("rllib", "expected"), [(True, USERS), (False, RLLIBS + USERS)])
def test_only_rays_own_paths_are_left_out(shape, rllib, expected):
    compared = [name for path in TUNES + RLLIBS + USERS for name in comparable(shape(path), rllib=rllib)]
    assert compared == expected


@pytest.mark.parametrize(
    ("first", "again", "expected"),
    [
        ({"a": NAN, "b": [NAN], "c": 1, "d": NAN}, {"c": 1.0, "b": [NAN], "a": NAN}, None),
        ({"a": "<Net at 0x7f01>"}, {"a": "<Net at 0x7f99>"}, None),
        (
            {"a": 0.1 + 0.2, "b": 1},
            {"a": 0.3, "b": 2},
            "a at iteration 3 was 0.30000000000000004 and is now 0.3",
        ),
        ({"a": {"b": [1, 2]}}, {"a": {"b": [1, 3]}}, "a/b[1] at iteration 3 was 2 and is now 3"),
        ({"a": 1.5}, {"a": NAN}, "a at iteration 3 was 1.5 and is now NaN"),
        ({}, {"a": "x"}, 'a at iteration 3 was absent and is now "x"'),
    ],
)
def test_the_first_difference_is_named_with_both_values(first, again, expected):
    assert difference(first, again) == expected


def resumed(path, trials="a", **metrics):
    """Trials that are rolled back from step 4 to step 2, their self-check, and what that journals."""
    facts = [point(trial) for trial in trials] + [point(trial, step=2) for trial in trials]
    rows = [row(trial, step, loss=step / 2, **metrics) for trial in trials for step in range(1, 5)]
    write(path, facts + rows)
    experiment, journaled = read_journal(Record.read(Folder.at(path))), []
    plans = [TrialPlan(trial, "resume", trial.points[-1], ()) for trial in experiment.in_order()]
    recorder = SimpleNamespace(add=journaled.append, noted=journaled.append)
    self_check = SelfCheck(experiment.record, plans, recorder)
    experiment.apply([TrialRewound(plan.trial.id, plan.point) for plan in plans], 1)
    return experiment, self_check, journaled


def report(self_check, *steps, trial="a", error=0, **metrics):
    for step in steps:
        loss = np.float32(step / 2 + error)
        self_check.see_result(trial, {"training_iteration": step, "loss": loss, **metrics})


def test_identical_steps_get_one_line(tmp_path, caplog):
    _, self_check, journaled = resumed(tmp_path)
    report(self_check, 3, 3, 4, 5)  # a retry runs step 3 a third time
    self_check.close()
    assert [(event.steps, event.iteration, event.metric) for event in journaled] == [(1, 3, ""), (2, 4, "")]
    assert [(r.levelno, r.message) for r in caplog.records] == [
        (logging.INFO, "Trial a: 2 steps repeated, identical in 1 metric.")
    ]


def test_the_comparison_goes_on_past_a_difference(tmp_path, caplog):
    _, self_check, _ = resumed(tmp_path, survival_time=200, returns=[1, 2], lr=0.1)
    report(self_check, 3, survival_time=9, returns=[3, 4], lr=0.1)
    report(self_check, 4, error=1, survival_time=200, returns=[1, 2], lr=0.1)
    assert caplog.messages[0].startswith(
        "Trial a: 2 steps repeated, but survival_time at iteration 3 was 200 and is now 9. "
        "Also different: returns, loss. Identical: 1 of 4 metrics. "
    )


def test_many_differences_are_counted_and_status_says_the_same(tmp_path, caplog):
    names = "abcdefgh"
    _, self_check, journaled = resumed(tmp_path, ["t"], **dict.fromkeys(names, 1))
    report(self_check, 3, 4, trial="t", **dict.fromkeys(names, 2))
    write(tmp_path, [to_json(event) for event in journaled])
    expected = "is now 2. Also different: b, c, d, e, f and 2 more. Identical: 1 of 9 metrics."
    assert expected in caplog.text
    assert expected in " ".join(run("status", tmp_path).split())


def test_a_trial_that_ends_early_is_logged_at_the_end(tmp_path, caplog):
    _, self_check, _ = resumed(tmp_path)
    report(self_check, 3)
    assert not caplog.text
    self_check.close()
    assert "1 step repeated, identical" in caplog.text


@pytest.mark.parametrize(("rows", "steps", "compared"), [(0, (1, 2, 3, 4), 4), (4, (5, 6), 0)])
def test_the_comparison_follows_where_the_trial_really_went_on(tmp_path, rows, steps, compared):
    experiment, self_check, journaled = resumed(tmp_path)
    experiment.apply([TrialRealigned("a", rows)], 1)
    report(self_check, *steps)
    assert [event.metric for event in journaled] == [""] * compared


@pytest.mark.parametrize(("first", "is_named"), [({}, True), ({"loss": 1}, False), ({"summary": 1}, False)])
def test_a_metric_that_the_first_new_result_lacks_is_named(tmp_path, first, is_named):
    experiment, self_check, journaled = resumed(tmp_path)
    experiment.apply([TrialRealigned("a", 4)], 1)
    self_check.see_result("a", {"training_iteration": 5, **first})
    assert ["after the resume lacks loss, which" in note for note in journaled] == [True] * is_named


def test_many_trials_do_not_flood_the_log(tmp_path, caplog):
    trials = [f"t{n}" for n in range(100)]
    _, self_check, _ = resumed(tmp_path, trials)
    for trial in trials:
        report(self_check, 3, 4, trial=trial, error=trial == "t99")
    self_check.close()
    assert len(caplog.messages) == MOST_LINES + 2
    assert "Trial t99: 2 steps repeated, but" in caplog.messages[-2]
    assert "identical in 99 of 100 trials" in caplog.messages[-1]


def test_status_gives_each_attempts_outcome_with_differences_first(tmp_path):
    """The events are those of an older release, which counted no metrics."""

    def repeat(trial, steps, **difference):
        return {"type": "repeat", "trial": trial, "steps": steps, "iteration": steps + 2, **difference}

    trials = [f"t{n:02}" for n in range(12)]
    write(tmp_path, [point(trial) for trial in trials])
    write(tmp_path, [repeat("t11", 1, metric="loss", first="NaN", again="2.5")])
    write(tmp_path, [repeat(trial, steps) for trial in trials for steps in (1, 2)])
    lines = run("status", tmp_path).partition("Steps that ran again\n")[2].splitlines()
    assert lines[0] == "  t11 in attempt 2: 1 step repeated, but loss at iteration 3 was NaN and is now 2.5."
    assert lines[1] == "  t00 in attempt 3: 2 steps repeated, identical."
    assert lines[10] == "  --all lists the other 3, of which 3 are identical."
    uncounted = {"identical": 0, "differing": 0, "others": []}
    assert json.loads(run("status", tmp_path, "--json"))["trials"][11]["repeats"] == [
        {
            "attempt": 2,
            "steps": 1,
            "difference": {"iteration": 3, "metric": "loss", "first": "NaN", "again": "2.5"},
            **uncounted,
        },
        {"attempt": 3, "steps": 2, "difference": None, **uncounted},
    ]

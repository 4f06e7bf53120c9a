"""The comparison of steps that run again with their first run, and what the log and `status` say of it."""

import json
import logging
from types import SimpleNamespace

import numpy as np
import pytest

from tests.synthetic import point, row, run, write
from tune_resume._plan.plan import TrialPlan
from tune_resume._plan.repeats import comparable, first_difference
from tune_resume._plan.summary import read_journal
from tune_resume._record.events import TrialRealigned, TrialRewound
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record
from tune_resume._run.self_check import MOST_LINES, SelfCheck

NAN = float("nan")
INCIDENTAL = """
    time_total_s time_this_iter_s timestamp date pid hostname node_ip done trial_id config/lr
    perf/cpu_util_percent iterations_since_restore timesteps_since_restore checkpoint_dir_name
    should_checkpoint timers/training_step env_runners/sample evaluation/env_runners/sample
    env_runners/time_between_sampling env_runners/env_step_timer env_runners/episode_duration_sec_mean
    learners/all/num_env_steps_trained_throughput
    env_runners/num_env_steps_sampled_lifetime_throughput/throughput_since_last_reduce
    num_in_flight_async_reqs env_runner_group/actor_manager_num_outstanding_async_reqs
    fault_tolerance/num_healthy_workers sampler_perf/mean_inference_ms
    connector_metrics/StateBufferConnector_ms learner_stats/allreduce_latency
    num_env_steps_sampled_per_second epochTime wall_s samples_per_sec gpu_mem
""".split()  # noqa: SIM905
COMPARED = """
    timesteps_total agent_timesteps_total time_steps num_env_steps_sampled_lifetime
    env_runners/episode_len_mean info/last_target_update_ts num_target_updates update rms sample second_loss
    items model/config s replay_buffer/env_step_utilization performance skip_rate
""".split()  # noqa: SIM905


def nested(path):
    head, _, rest = path.partition("/")
    return {head: nested(rest) if rest else 1}


def difference(first, again):
    found = first_difference(3, comparable(first), comparable(again))
    return found and str(found)


@pytest.mark.parametrize("shape", [nested, lambda path: {path: 1}])
def test_times_and_machine_statistics_are_told_by_whole_words(shape):
    assert [path for path in INCIDENTAL if comparable(shape(path))] == []
    assert [path for path in COMPARED if comparable(shape(path)) != {path: 1}] == []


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


def resumed(path, trials="a"):
    """Trials that are rolled back from step 4 to step 2, their self-check, and what that journals."""
    facts = [point(trial) for trial in trials] + [point(trial, step=2) for trial in trials]
    write(path, facts + [row(trial, step, loss=step / 2) for trial in trials for step in range(1, 5)])
    experiment, journaled = read_journal(Record.read(Folder.at(path))), []
    plans = [TrialPlan(trial, "resume", trial.points[-1], ()) for trial in experiment.in_order()]
    recorder = SimpleNamespace(repeated=journaled.append, noted=journaled.append)
    self_check = SelfCheck(experiment.record, plans, recorder)
    experiment.apply([TrialRewound(plan.trial.id, plan.point) for plan in plans], 1)
    return experiment, self_check, journaled


def report(self_check, *steps, trial="a", error=0):
    for step in steps:
        self_check.see_result(trial, {"training_iteration": step, "loss": np.float32(step / 2 + error)})


def test_identical_steps_get_one_line(tmp_path, caplog):
    _, self_check, journaled = resumed(tmp_path)
    report(self_check, 3, 3, 4, 5)  # a retry runs step 3 a third time
    self_check.close()
    assert [(event.steps, event.iteration, event.metric) for event in journaled] == [(1, 3, ""), (2, 4, "")]
    assert [(r.levelno, r.message) for r in caplog.records] == [
        (logging.WARNING, "Trial a: 2 steps repeated, identical.")
    ]


def test_the_comparison_ends_at_the_first_difference(tmp_path, caplog):
    _, self_check, journaled = resumed(tmp_path)
    report(self_check, 3, 4, error=1)
    assert len(journaled) == 1
    assert "Trial a: 1 step repeated, but loss at iteration 3 was 1.5 and is now 2.5." in caplog.text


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
    assert "Trial t99: 1 step repeated, but" in caplog.messages[-2]
    assert "identical in 99 of 100 trials" in caplog.messages[-1]


def test_status_gives_each_attempts_outcome_with_differences_first(tmp_path):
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
    assert json.loads(run("status", tmp_path, "--json"))["trials"][11]["repeats"] == [
        {
            "attempt": 2,
            "steps": 1,
            "difference": {"iteration": 3, "metric": "loss", "first": "NaN", "again": "2.5"},
        },
        {"attempt": 3, "steps": 2, "difference": None},
    ]

"""How long a stop waits after each signal, and what it says of the saves that it has missed."""

import json
import signal
from datetime import timedelta

import numpy
import pytest

from tests.lab import PROJECTS
from tune_resume._run.signals.grace_period import seconds_by_signal
from tune_resume._run.signals.handlers import StopRequest
from tune_resume._run.signals.unsaved import UnsavedWork


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (None, {}),
        (0, {"SIGTERM": 0, "SIGUSR1": 0, "SIGINT": 0}),
        (numpy.int64(50), {"SIGTERM": 50, "SIGUSR1": 50, "SIGINT": 50}),
        (timedelta(minutes=1), {"SIGTERM": 60, "SIGUSR1": 60, "SIGINT": 60}),
        ({signal.SIGTERM: 5, "usr1": timedelta(minutes=4)}, {"SIGTERM": 5, "SIGUSR1": 240}),
        *(({key: 2.5}, {"SIGTERM": 2.5}) for key in ("SIGTERM", "TERM", "sigterm", 15, "15")),
    ],
)
def test_a_grace_period_is_taken_as_people_type_it(given, stored):
    problems = []
    assert json.loads(json.dumps(seconds_by_signal(given, problems))) == stored
    assert not problems


@pytest.mark.parametrize(
    ("given", "text"),
    [
        *((value, "is no duration") for value in ("soon", -1, True, float("nan"), float("inf"), [20, 100])),
        ({"SIGTERM": None}, "save_within_s['SIGTERM']=None is no duration"),
        ({"SIGUSR2": 5}, "Did you mean 'SIGUSR1'?"),
        *(({key: 5}, "Use 'SIGTERM', 'SIGUSR1' or 'SIGINT'") for key in (signal.SIGHUP, 999, None)),
        ({"TERM": 5, 15: 6}, "two values for SIGTERM"),
    ],
)
def test_a_grace_period_that_cannot_be_used_is_named(given, text):
    problems = []
    seconds_by_signal(given, problems)
    assert len(problems) == 1 and text in problems[0]


def stopped_by(*names, **save_within_s):
    stop = StopRequest({}, save_within_s)
    for name in names:
        stop.request(signal_name=name)
    return stop


def test_of_two_signals_the_earlier_deadline_counts():
    assert stopped_by("SIGUSR1").grace_period_s == 100
    assert (
        stopped_by("SIGUSR1", "SIGTERM").grace_period_s
        == stopped_by("SIGTERM", "SIGUSR1").grace_period_s
        == 20
    )
    assert stopped_by("SIGUSR1", "SIGTERM", SIGUSR1=0).is_overdue


def work_of(**steps):
    work = UnsavedWork()
    for trial, count in steps.items():
        work.begin_step(trial)
        for _ in range(count):
            work.finish_step(trial)
    return work


def test_a_late_save_is_named_once_with_its_steps_and_the_option():
    work, stop = work_of(a=3, b=0, saved=2), stopped_by("SIGUSR1", SIGUSR1=0)
    work.forget("saved")
    work.finish_step("never saves")
    note = work.give_up(stop)
    assert ": a (3 finished steps), b (the step in flight). " in note
    assert "raise save_within_s for SIGUSR1" in note
    assert work.give_up(stop) is None


def test_a_trial_that_died_is_named_only_if_it_loses_a_finished_step_to_a_signal():
    note = work_of(a=1, b=0).give_up(stopped_by("SIGTERM"))
    assert ": a (1 finished step). " in note and "save_within_s" not in note
    assert work_of(b=0).give_up(stopped_by("SIGTERM")) is None
    assert work_of(a=1).give_up(stopped_by()) is None


def run_stuck(lab, *names, expect, **options):
    env = {"OPTIONS": json.dumps(options)}
    return lab.run(PROJECTS / "signals/stuck.py", *names, env=env, expect=expect)


@pytest.mark.lengthy
def test_a_sigterm_after_advance_notice_forces_the_exit_even_if_storage_hangs(lab):
    options = {"save_within_s": {"SIGTERM": 0}, "storage_hangs_s": 600}
    assert run_stuck(lab, "SIGUSR1", "SIGTERM", expect=143, **options).answer == ["SIGTERM", True]


@pytest.mark.lengthy
def test_sigusr1_forces_an_exit_only_on_a_loop_that_has_not_ended(lab):
    options = {"save_within_s": {"SIGUSR1": 0.1}}
    run_stuck(lab, "SIGUSR1", expect=128 + signal.SIGUSR1, is_loop=True, **options)
    run_stuck(lab, "SIGUSR1", expect=0, lives_s=0.5, **options)
    run_stuck(lab, "SIGUSR1", expect=0, lives_s=0.5, is_loop=True, has_ended=True, **options)

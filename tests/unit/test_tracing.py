"""Our tracing beside a debugger's and coverage's, and the writing of a running function's variables."""

import io
import pdb
import sys

import coverage
import pytest

from tune_resume._trainables.frames import FrameVariables
from tune_resume._trainables.tracing import Trace


def double(number):
    return 2 * number


def work(seen, is_traced=True):
    trace = is_traced and Trace([sys._getframe()], lambda frame, _: seen.append(frame.f_locals.get("total")))
    total = double(1)
    total = double(total)
    if trace:
        trace.stop()
    return double(total)


def events_of_another_tracer(is_traced):
    events = []

    def tracer(frame, event, _):
        if frame.f_code in (work.__code__, double.__code__):
            events.append((event, frame.f_lineno))
            return tracer
        return None

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        work([], is_traced)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    return events


def test_another_tracer_gets_all_its_events_and_is_put_back():
    stopping = ("line", work.__code__.co_firstlineno + 5)
    assert [
        event for event in events_of_another_tracer(True) if event != stopping
    ] == events_of_another_tracer(False)


@pytest.mark.parametrize("core", ["ctrace", "pytrace"])
@pytest.mark.filterwarnings("error")
def test_coverage_sees_every_line_and_so_do_we(core):
    measuring, seen = coverage.Coverage(data_file=None, include=__file__), []
    measuring.set_option("run:core", core)
    measuring.start()
    work(seen)
    measuring.stop()
    first = work.__code__.co_firstlineno
    assert set(measuring.get_data().lines(__file__)) >= {first - 3, *range(first + 1, first + 7)}
    assert seen == [None, 2, 4, 4]


def test_a_debugger_steps_through_a_traced_function():
    output, seen = io.StringIO(), []
    commands = io.StringIO("next\nnext\np total * 100\ncontinue\n")
    before = sys.gettrace()
    try:
        assert pdb.Pdb(stdin=commands, stdout=output, nosigint=True, readrc=False).runcall(work, seen) == 8
    finally:
        sys.settrace(before)
    assert "200" in output.getvalue() and seen[:2] == [None, 2]


def test_tracing_gives_up_after_its_calls():
    gave_up = []
    before = sys.gettrace()
    Trace([sys._getframe()], lambda *_: None, most_calls=10, on_giving_up=lambda: gave_up.append(True))
    for number in range(20):
        double(number)
    assert gave_up == [True] and sys.gettrace() is before


def test_variables_and_cells_of_a_running_function_are_set():
    def fill(frame):
        variables = FrameVariables()
        variables.show([frame])
        shown = variables.copy()
        variables["train.best"], variables["train.count"] = 1.5, 7
        return shown

    def train():
        best, count, scratch = 0.0, 0, "read no more"
        double(scratch)
        return fill(sys._getframe()), best, (lambda: count)()

    shown, best, count = train()
    assert (best, count) == (1.5, 7) and shown["train.best"] == 0.0 and "train.scratch" not in shown

"""What is read from a function's bytecode must mean the same on every Python."""

import textwrap

import pytest

from tune_resume._trainables.bytecode import flow_of


def flow(body):
    namespace = {}
    exec("def function(items, given):\n" + textwrap.indent(textwrap.dedent(body).strip(), "    "), namespace)
    return flow_of(namespace["function"].__code__)


@pytest.mark.parametrize(
    ("body", "lines"),
    [
        ("for a in items:\n  f(a)", [2]),
        ("for a in items:\n  for b in a:\n    f(b)\n  f(a)", [2, 3]),
        ("for a in items:\n  f(a)\nfor b in items:\n  f(b)", [2, 4]),
        ("for a in items:\n  if a:\n    continue\n  if f(a):\n    break\n  g(a)", [2]),
        ("with f():\n  for a in items:\n    try:\n      f(a)\n    except E:\n      g(a)", [3]),
        ("while f():\n  for b in items:\n    g(b)\n  g()", [2, 3]),
        ("for a in items:\n" + "  f(a, a, a)\n" * 200, [2]),
        ("f(items)", []),
    ],
)
def test_each_loop_is_found_once_with_its_line(body, lines):
    assert [loop.line for loop in flow(body).loops] == lines


@pytest.mark.parametrize(
    ("target", "names"), [("a", ["a"]), ("a, b", ["a", "b"]), ("a, (b, c)", ["a", "b", "c"]), ("given.a", [])]
)
def test_the_targets_of_a_for_are_only_those_of_its_header(target, names):
    found = flow(f"for {target} in items:\n  other = given")
    assert found.targets_of(found.loops[0]) == names


def test_a_variable_outlives_a_pass_only_if_it_may_be_read_before_it_is_set():
    found = flow(
        """
        total = best = unused = after = on_error = 0
        for item in items:
            loss = f(item)
            total += loss
            if loss:
                best = loss
            try:
                after = g(best)
            except E:
                g(on_error)
        return after
        """
    )
    assert found.live_at(found.loops[0].head) == {"total", "best", "after", "on_error"}


def test_the_header_of_a_for_has_what_decides_where_it_begins():
    found = flow("start = f(given)\nfor epoch in range(\n  start,\n  len(items),\n):\n  g(given)")
    assert found.variables_in(found.header_of(found.loops[0]), "LOAD") == {"start", "items"}

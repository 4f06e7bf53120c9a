"""The library turns its own failures into warnings. A test that meets one fails, unless it expects it.

To expect one, mark the test with `contained("a regular expression")`.
"""

import logging
import re

import pytest

_WARNING = re.compile(r".*, because\s+of\s.*")  # the command wraps its lines
_found = []


def look_through(text):
    """Note the warnings in a program's output."""
    if "because" in text:
        _found.extend(_WARNING.findall(text))


def take_unexpected(patterns=()):
    """Return the warnings since the last call that none of the patterns matches."""
    unexpected = [text for text in _found if not any(re.search(pattern, text) for pattern in patterns)]
    _found.clear()
    return sorted(set(unexpected))


def _look_at(record):
    look_through(record.getMessage())
    return True


def pytest_configure():
    logging.getLogger("tune_resume._common.containment").addFilter(_look_at)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    yield
    patterns = [pattern for marker in item.iter_markers("contained") for pattern in marker.args]
    if unexpected := take_unexpected(patterns):
        pytest.fail("\n".join(["tune_resume failed, and only warned:", *unexpected]), pytrace=False)

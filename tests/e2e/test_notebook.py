"""Definitions in a notebook's cells have no file."""

import pytest

from tests.counting import elsewhere, hold, kill_at, steps
from tests.lab import PROJECTS

PROGRAMS = PROJECTS / "notebook"


@pytest.mark.slow
def test_a_run_from_a_killed_kernel_resumes_from_a_script(lab):
    marker = hold(lab, 1)
    kill_at(lab, lab.start(PROGRAMS / "kernel.py", PROGRAMS / "cells.py"), marker)
    lab.delete_project()
    assert elsewhere(lab, "start()\nanswer(summary(safe_restore(EXP).fit()))").answer[0]["value"] == 7
    assert steps(lab) == [1, 1]

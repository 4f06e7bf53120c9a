"""Experiments that earlier releases recorded.

Each was made by the `launch.py` in its own source, under Python 3.11 and Ray 2.8.0, and killed at step 4.
"""

import importlib.metadata
import shutil
import sys
from pathlib import Path

import pytest

from tests.counting import elsewhere, expected
from tune_resume import IncompatibleRecord, safe_restore
from tune_resume._plan.plan import Choices, make_plan
from tune_resume._plan.reading import read_experiment
from tune_resume._record.folder import Folder
from tune_resume._record.record import FORMAT

IS_THEIR_MACHINE = importlib.metadata.version("ray") == "2.8.0" and sys.version_info[:2] == (3, 11)


@pytest.mark.every_ray
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_experiment_opens_and_resumes_or_names_the_ray_that_it_needs(lab, version):
    shutil.unpack_archive(Path(__file__).parent / f"stored/format-{version}.tar.gz", lab.results)
    folder = Folder.at(lab.experiment)
    plan = make_plan(read_experiment(folder), folder.sizes(), Choices())
    assert [(trial.action, trial.point.iteration) for trial in plan.trials] == [
        ("finished", 6),
        ("resume", 3),
    ]

    if not IS_THEIR_MACHINE:
        with pytest.raises(IncompatibleRecord):
            safe_restore(lab.experiment)
        return
    results = elsewhere(lab, "start()\nanswer(summary(safe_restore(EXP).fit()))").answer
    assert [result["value"] for result in results] == [expected(10 * x, 6) for x in (1, 2, 3)]

"""Which trials count as having failed since their last checkpoint."""

from unittest import mock

import pytest

from tests.synthetic import failed, point, write
from tune_resume._common.containment import Containment
from tune_resume._experiment.summary import read_journal
from tune_resume._experiment.trial import TrialState
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record
from tune_resume._run.marks import RestoreMarks

FAILURE, SAVE = failed("a", "boom")[0], point("a", step=2) | {"checksums": {}}


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ([SAVE, FAILURE], True),
        ([FAILURE, SAVE], False),
        ([SAVE, FAILURE | {"node_lost": True}], False),
        ([SAVE, FAILURE, FAILURE | {"node_lost": True}], True),
        ([SAVE, FAILURE, point("a", {"lr": 2}, step=2)], True),  # a new config is no new checkpoint
    ],
)
def test_a_resume_marks_what_the_journal_shows(tmp_path, facts, expected):
    write(tmp_path, [point("a"), *facts])
    kv = mock.Mock()
    RestoreMarks(kv, read_journal(Record.read(Folder.at(tmp_path))).in_order(), Containment())
    assert kv.mock_calls == [mock.call.put("failed/a", "1")] * expected


def test_a_trial_that_has_not_failed_by_its_own_fault_costs_no_request():
    kv = mock.Mock()
    marks = RestoreMarks(kv, [], Containment())
    marks.failed("a", RuntimeError("The actor's node has died."))
    marks.saved("a", {})
    assert kv.mock_calls == []


def test_a_functions_seed_outlasts_the_checkpoint_that_it_wrote_before_it_was_reseeded():
    kv, first = mock.Mock(), {"checkpoint_dir_name": "checkpoint_000003", "iterations_since_restore": 1}
    marks = RestoreMarks(kv, [TrialState("a", folder="a", seed="7")], Containment())
    marks.saved("a", first)
    assert kv.mock_calls == [mock.call.put("seed/a", "7")]
    marks.saved("a", first | {"iterations_since_restore": 2})
    assert kv.mock_calls[1:] == [mock.call.remove("seed/a")]

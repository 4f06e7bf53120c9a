"""Records that are written by hand, and the command run on them in this process."""

import dataclasses
import platform
from unittest import mock

from click.testing import CliRunner

from tune_resume._cli import main
from tune_resume._record.attempt import Attempt
from tune_resume._record.events import Point
from tune_resume._record.folder import Folder
from tune_resume._record.journal import JournalWriter
from tune_resume._record.record import Record

TIME = "2026-03-01T10:00:00+00:00"


def point(trial, config=None, step=0, files=None, folder=None):
    saved = (f"{trial}/checkpoint_{step - 1:06d}", files or {}, step - 1, step, step) if step else ()
    fields = dataclasses.asdict(Point(step, "tag", "", *saved))
    who = {"trial": trial, "name": trial, "folder": folder or trial, "ordinal": 0}
    return {"type": "point", **who, "point": fields, "config": config or {}}


def row(trial, step, **values):
    values = {"training_iteration": step, **values}
    return {"type": "row", "trial": trial, "position": step - 1, "values": values, "judged": True}


def ended(trial, status="TERMINATED"):
    return {"type": "status", "trial": trial, "status": status}


def failed(trial, text):
    return [{"type": "failure", "trial": trial, "time": TIME, "text": text}, ended(trial, "ERROR")]


def add_json(journal, *facts):
    """Journal events as format 1 spells them, or anything else, without our classes in between."""
    with mock.patch("tune_resume._record.journal.to_json", lambda fact: fact):
        for fact in facts:
            journal.add(fact)


def write(path, facts, *, source=None, **attempt):
    """Add an attempt with these facts. `source` makes its source from the record's blobs."""
    record = Record.read(Folder.at(path)) or Record.new(Folder.at(path))
    number = record.next_number()
    sources = [record.blobs.add(source(record.blobs).to_json())] if source else []
    usual = {"python": platform.python_version(), "trainable": "train", "sources": sources}
    record.add(Attempt.of(number=number, first_entry=number, **usual | attempt))
    journal = JournalWriter(record, 0, lambda: True)
    add_json(journal, *facts)
    journal.commit()
    journal.close()
    return path


def run(*arguments, expect=0, **env):
    result = CliRunner().invoke(
        main, list(map(str, arguments)), env={"COLUMNS": None, **env}, catch_exceptions=False
    )
    assert result.exit_code == expect, result.output
    return result.output

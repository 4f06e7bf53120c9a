"""Grow a real experiment of two trials, by copying the finished one under new ids."""

import json
import os
import shutil
from pathlib import Path

from tune_resume._experiment.summary import summarize
from tune_resume._record.entries import JournalReader
from tune_resume._record.events import from_json, to_json
from tune_resume._record.folder import Folder
from tune_resume._record.journal import JournalWriter
from tune_resume._record.record import Record


def grow(experiment: Path, size: int) -> None:
    [state_file] = experiment.glob("experiment_state-*.json")
    state = json.loads(state_file.read_text())
    model = state["trial_data"][0]
    old, folder = (json.loads(model[0])[key] for key in ("trial_id", "relative_logdir"))
    ids = {number: f"{old[:-5]}{number:05d}" for number in range(2, size)}
    for new in ids.values():
        shutil.copytree(experiment / folder, experiment / folder.replace(old, new), copy_function=os.link)
        state["trial_data"].append([_renamed(text, old, new) for text in model])
    state_file.write_text(json.dumps(state))
    if record := Record.read(Folder.at(experiment)):
        _grow_journal(record, old, ids)


def _renamed(text: str, old: str, new: str) -> str:
    """Tune's state holds pickles in hex."""
    return text.replace(old, new).replace(old.encode().hex(), new.encode().hex())


def _grow_journal(record: Record, old: str, ids: dict[int, str]) -> None:
    entries = [list(map(to_json, entry.events)) for entry in JournalReader(record)]
    own = ([event for event in events if event.get("trial", old) == old] for events in entries)
    model = json.dumps([events for events in own if any("trial" in event for event in events)])
    record.journal.delete_tree()
    record.summaries.delete_tree()
    journal = JournalWriter(record, 0.0, lambda: True, lambda up_to: summarize(record, up_to))

    def write(entries: list[list[dict]]) -> None:
        for events in entries:
            for event in from_json(events):
                journal.add(event)
            journal.commit()

    for number, new in ids.items():
        write(json.loads(model.replace(old, new).replace('"ordinal": 0', f'"ordinal": {number}')))
    write(entries)
    journal.close()

"""A summary stores the `Experiment` as of some entry, so that a reader parses only the later entries.

A summary is only a cache. One that is damaged, or that no longer fits the journal's files, is passed over.
Its file has a line with a checksum, and then zstd frames: the experiment with each trial's outline, and the
details of each trial.
"""

import dataclasses
import functools
import json
import logging
import re
import time
import zlib
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

from tune_resume._experiment.experiment import PER_ENTRY, Experiment, baseline_events
from tune_resume._experiment.trial import TrialState, TrialStatus
from tune_resume._experiment.trial_status import default_metric
from tune_resume._experiment.trial_summary import SummarizedTrial, summary_of
from tune_resume._record import events
from tune_resume._record.compression import compressed, decompressed
from tune_resume._record.entries import EntryFinder, JournalFile, JournalReader, list_files
from tune_resume._record.folder import LARGEST_READ
from tune_resume._record.record import Record
from tune_resume.errors import DamagedRecord

logger = logging.getLogger(__name__)

_NAME = re.compile(r"\d+\.summary")
_FIRST_LINE = 22  # bytes: the checksum, and the size of the first frame
_AFTER_FAILURE_S = 1.0  # the time that a failed summary counts for, which delays the next try
# The fields of `Experiment` that JSON stores as they are.
_PLAIN = ("closed", "elapsed_s", "clock", "baseline_clock", "last_entry", "last_attempt", "lost_entries")
# A release that knows other events or fields adds the same journal up to something else.
_SUMMARIZED = (TrialState, events.Point, events.StepRepeated)
_FIELDS = [field.name for cls in _SUMMARIZED for field in dataclasses.fields(cls)]
_SHAPE = [1, *events.TYPES, *_FIELDS, *TrialStatus._fields]

Files = dict[str, tuple[int, int]]  # the journal's, each with its size and its CRC-32


def read_journal(record: Record, *, verify: bool = False) -> Experiment:
    """Return what a record's events add up to. Old rows are read only when they are used.

    With `verify`, a summary on a disk counts only if the files behind it still have their checksums.
    """
    experiment, _ = _newest(record, verify)
    experiment.apply_entries(JournalReader(record, after=experiment.last_entry), record.latest.number)
    return experiment


def summarize(record: Record, up_to: int) -> float:
    """Write the summary up to an entry whose file is final, and delete the others. This never raises.

    Returns the processor time that it took, apart from that for the new entries.
    """
    started = time.thread_time()
    try:
        is_attempts_first = up_to < record.latest.first_entry
        experiment, files = _newest(record, verify=is_attempts_first)
        if experiment.last_entry < up_to:
            reading_started = time.thread_time()
            journal = JournalReader(record, after=experiment.last_entry, up_to=up_to)
            begun = [attempt.number for attempt in record.attempts if attempt.first_entry <= up_to]
            experiment.apply_entries(journal, max(begun))
            started += time.thread_time() - reading_started

            name = f"{experiment.last_entry:09d}.summary"
            record.summaries.write(name, _encoded(experiment, files | journal.files))
            for other in _summary_names(record) - {name}:
                record.summaries.delete(other)
    except Exception:  # readers only take longer
        logger.debug("Cannot write a summary.", exc_info=True)
        return _AFTER_FAILURE_S
    return time.thread_time() - started


def _summary_names(record: Record) -> set[str]:
    return set(filter(_NAME.fullmatch, record.summaries.names()))


def _encoded(experiment: Experiment, files: Files) -> bytes:
    metric = default_metric(experiment)
    trials = [summary_of(trial, metric) for trial in experiment.trials.values()]
    others: list[events.Event] = [*experiment.callback_snapshots, *experiment.searcher_snapshots]
    head = {name: getattr(experiment, name) for name in _PLAIN} | {
        "shape": _SHAPE,
        "files": files,
        "notes": experiment.notes,
        "snapshots": [(clock, event.name, event.digest) for clock, event in experiment.snapshots],
        "others": list(map(events.to_json, others)),
        "trials": [outline for outline, _ in trials],
        "sizes": [len(details) for _, details in trials],
    }
    first = compressed(json.dumps(head).encode())
    body = b"".join([b"%012d\n" % len(first), first, *(details for _, details in trials)])
    return b"%08x " % zlib.crc32(body) + body


def _newest(record: Record, verify: bool) -> tuple[Experiment, Files]:
    """Return the newest summary that holds, or else an empty experiment."""
    tried: set[str] = set()
    # Listed anew each time, since a live driver may have replaced it.
    while names := _summary_names(record) - tried:
        name = max(names)
        tried.add(name)
        try:
            data = memoryview(record.summaries.read(name) or b"")
        except (OSError, DamagedRecord):
            continue
        if len(data) <= _FIRST_LINE or data[:9] != b"%08x " % zlib.crc32(data[9:]):
            continue

        end = _FIRST_LINE + int(data[9:_FIRST_LINE])
        head = json.loads(decompressed(data[_FIRST_LINE:end], LARGEST_READ))
        if head.get("shape") == _SHAPE and (files := _files_behind(record, head, verify)):
            return _decoded(record, head, data[end:], files), head["files"]
    return Experiment(record), {}


def _files_behind(record: Record, head: dict[str, Any], verify: bool) -> list[JournalFile]:
    """Return the journal's files that a summary was made from, or none if the record has changed there."""
    last_entry = head["last_entry"]
    last_attempt = head["last_attempt"]
    if last_attempt > record.latest.number:
        return []
    if any(later.number > last_attempt and later.first_entry <= last_entry for later in record.attempts):
        return []  # a displaced driver wrote it

    files = [file for file in list_files(record) if file.first <= last_entry and file.attempt <= last_attempt]
    expected: Files = head["files"]
    if {file.name: file.size for file in files} != {name: size for name, (size, _) in expected.items()}:
        return []
    needs_check = verify and record.folder.is_local  # an object store keeps checksums of its own
    if needs_check and any(record.journal.checksum(name) != crc for name, (_, crc) in expected.items()):
        return []
    return files


def _decoded(record: Record, head: dict[str, Any], rest: memoryview, files: list[JournalFile]) -> Experiment:
    event_at = _event_finder(record, head["last_attempt"], files)
    details = (rest[start:end] for start, end in pairwise(accumulate(head["sizes"], initial=0)))
    trials = (SummarizedTrial(*pair, event_at) for pair in zip(head["trials"], details, strict=True))
    others = events.from_json(head["others"])
    return Experiment(
        record,
        trials={trial.id: trial for trial in trials},
        snapshots=[(clock, events.SnapshotSaved(*saved)) for clock, *saved in head["snapshots"]],
        callback_snapshots=[event for event in others if isinstance(event, events.CallbacksSaved)],
        searcher_snapshots=[event for event in others if isinstance(event, events.SearcherSaved)],
        notes=head["notes"],
        **{name: head[name] for name in _PLAIN},
    )


def _event_finder(
    record: Record, last_attempt: int, files: list[JournalFile]
) -> Callable[[int], events.ResultReported]:
    """Return a function that reads the event at a row's place. The baseline's places count as entry 0."""
    finder = EntryFinder(record, files)
    attempts = [attempt for attempt in record.attempts if attempt.baseline and attempt.number <= last_attempt]
    baseline = functools.cache(lambda: baseline_events(record, attempts[-1].baseline))

    def event_at(place: int) -> events.ResultReported:
        entry, index = divmod(place - 1, PER_ENTRY)
        event = finder.events_of(entry)[index] if entry else baseline()[index]
        assert isinstance(event, events.ResultReported)
        return event

    return event_at

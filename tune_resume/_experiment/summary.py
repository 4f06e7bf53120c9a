"""A summary is what the journal adds up to as far as some entry, so that a reader begins after that one.

It is only a cache. One that is damaged, or that no longer fits the journal's files, is passed over.
After a line with its checksum come zstd frames: the experiment with each trial's outline, and then the
details of each trial.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import logging
import re
import time
import zlib
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

from tune_resume._experiment.experiment import PER_ENTRY, Experiment, baseline_events
from tune_resume._experiment.trial import TrialState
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
_LINE = 22  # the length of the first: the checksum, and the size of the first frame
_AFTER_FAILURE_S = 1.0
_PLAIN = ("closed", "elapsed_s", "clock", "baseline_clock", "last_entry", "last_attempt", "lost_entries")
# A release that knows other events or fields adds the same journal up to something else.
_SUMMARIZED = (TrialState, events.Point, events.StepRepeated)
_SHAPE = [1, *events.TYPES, *(field.name for cls in _SUMMARIZED for field in dataclasses.fields(cls))]

Files = Mapping[str, tuple[int, int]]  # the journal's, each with its size and its CRC-32


def read_journal(record: Record, *, verify: bool = False) -> Experiment:
    """Return what a record's events add up to. Old rows are read only when they are used.

    With `verify`, a summary counts only if the files behind it still have their checksums. That is left to
    an object store, which keeps its own.
    """
    experiment, _ = _newest(record, verify and record.folder.is_local)
    experiment.take_in(JournalReader(record, after=experiment.last_entry), record.latest.number)
    return experiment


def summarize(record: Record, up_to: int) -> float:
    """Write the summary up to an entry whose file is final, and delete the others. This never raises.

    Returns the processor time that it took, apart from that for the new entries.
    """
    overhead_s = -time.thread_time()
    try:
        is_first = up_to < record.latest.first_entry  # in this attempt
        experiment, files = _newest(record, verify=is_first and record.folder.is_local)
        if experiment.last_entry < up_to:
            overhead_s += time.thread_time()
            journal = JournalReader(record, after=experiment.last_entry, up_to=up_to)
            experiment.take_in(journal, max(a.number for a in record.attempts if a.first_entry <= up_to))
            overhead_s -= time.thread_time()
            name = f"{experiment.last_entry:09d}.summary"
            record.summaries.write(name, _encoded(experiment, {**files, **journal.files}))
            for other in set(filter(_NAME.fullmatch, record.summaries.names())) - {name}:
                record.summaries.delete(other)
    except Exception:  # readers only take longer
        logger.debug("Cannot write a summary.", exc_info=True)
        return _AFTER_FAILURE_S
    return overhead_s + time.thread_time()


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
    tried = set[str]()
    # Listed anew each time, since a live driver may have replaced it.
    while names := set(filter(_NAME.fullmatch, record.summaries.names())) - tried:
        tried.add(name := max(names))
        try:
            data = memoryview(record.summaries.read(name) or b"")
        except (OSError, DamagedRecord):
            continue
        if len(data) > _LINE and data[:9] == b"%08x " % zlib.crc32(data[9:]):
            end = _LINE + int(data[9:_LINE])
            head = json.loads(decompressed(data[_LINE:end], LARGEST_READ))
            if head.get("shape") == _SHAPE and (files := _files_behind(record, head, verify)):
                return _decoded(record, head, data[end:], files), head["files"]
    return Experiment(record), {}


def _files_behind(record: Record, head: dict[str, Any], verify: bool) -> list[JournalFile]:
    """Return the journal's files that a summary was made from, or none if the record has changed there."""
    last, attempt = head["last_entry"], head["last_attempt"]
    later = [one.first_entry for one in record.attempts if one.number > attempt]
    files = [file for file in list_files(record) if file.first <= last and file.attempt <= attempt]
    is_same = (
        attempt <= record.latest.number
        and min(later, default=last + 1) > last  # else a displaced driver wrote it
        and {file.name: file.size for file in files} == {name: n for name, (n, _) in head["files"].items()}
        and not (verify and any(record.journal.checksum(n) != crc for n, (_, crc) in head["files"].items()))
    )
    return files if is_same else []


def _decoded(record: Record, head: dict[str, Any], rest: memoryview, files: list[JournalFile]) -> Experiment:
    event_at = _EventsByPlace(record, head["last_attempt"], files)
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


class _EventsByPlace:
    """Finds a row's event in the journal, or in the baseline, whose places come before the first entry's."""

    def __init__(self, record: Record, attempt: int, files: list[JournalFile]) -> None:
        self._record, self._finder = record, EntryFinder(record, files)
        self._baselines = [one.baseline for one in record.attempts if one.baseline and one.number <= attempt]

    @functools.cached_property
    def _baseline(self) -> list[events.Event]:
        return baseline_events(self._record, self._baselines[-1])

    def __call__(self, place: int) -> events.ResultReported:
        entry, index = divmod(place - 1, PER_ENTRY)
        event = (self._finder.events_of(entry) if entry else self._baseline)[index]
        assert isinstance(event, events.ResultReported)
        return event

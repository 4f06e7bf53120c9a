"""Every failure of an experiment, dated and grouped by its cause."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tune_resume._cli.reports.remedies import remedy_for
from tune_resume._common.tracebacks import Frame, cause_of
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.progress import Progress
from tune_resume._experiment.tune_state import session_of
from tune_resume._record.record import RECORD, Record
from tune_resume._record.source import Source
from tune_resume.errors import ResumeError

_HEADING = re.compile(r"^Failure # \d+ \(occurred at (.*)\)\r?$", re.M)
_TUNES_TIME = re.compile(r"(\d{4}-\d\d-\d\d)_(\d\d)-(\d\d)-(\d\d)")


@dataclass(frozen=True)
class Occurrence:
    """One failure of one trial."""

    trial: str
    attempt: int | None  # None if only Tune saw it
    time: str  # ISO 8601; without a zone where it is Tune's local time
    is_current: bool  # whether it happened in the newest attempt
    text: str


@dataclass(frozen=True)
class FailureGroup:
    """The failures with one cause. The fields are those in `doctor --json`."""

    when: str  # "this attempt" or "earlier"
    exception: str
    raised_as: str | None
    frame: Frame | None
    remedy: str | None
    count: int
    trials: list[str]
    still_failed: list[str]  # the failed trials whose last failure this is
    attempts: list[int]
    first: str
    last: str


def failure_groups(progress: Progress) -> list[FailureGroup]:
    """Group the failures by cause: this attempt's first, and among them the most frequent first."""
    experiment = progress.experiment
    origins = list(_origins(experiment.record))
    failures = _occurrences(progress)
    failures.sort(key=lambda failure: (failure.is_current, failure.attempt or 0, failure.time))

    by_cause: dict[object, list[Occurrence]] = defaultdict(list)
    final = {}  # the last failure of each trial that is still failed
    for failure in failures:
        by_cause[failure.is_current, cause_of(failure.text, origins).key].append(failure)
        if experiment.trials[failure.trial].has_failed:
            final[failure.trial] = failure

    groups = []
    for members in sorted(by_cause.values(), key=lambda members: (not members[0].is_current, -len(members))):
        newest = members[-1]
        cause = cause_of(newest.text, origins)
        group = FailureGroup(
            when="this attempt" if newest.is_current else "earlier",
            exception=cause.exception,
            raised_as=cause.raised_as,
            frame=cause.frame,
            remedy=remedy_for(newest.text),
            count=len(members),
            trials=sorted({failure.trial for failure in members}),
            still_failed=sorted(failure.trial for failure in members if final.get(failure.trial) is failure),
            attempts=sorted({failure.attempt for failure in members if failure.attempt}),
            first=members[0].time,
            last=newest.time,
        )
        groups.append(group)
    return groups


def _origins(record: Record) -> Iterator[str]:
    """Yield each folder that source was recorded from, to which the paths in tracebacks are made relative."""
    for digest in {digest for attempt in record.attempts for digest in attempt.sources}:
        with contextlib.suppress(ResumeError):  # reported as damage, if a resume needs it
            yield Source.read(digest, record.blobs).origin


def _occurrences(progress: Progress) -> list[Occurrence]:
    """Return the journal's failures, and those from runs without our callback, which only error.txt has."""
    experiment = progress.experiment
    failures = list(_from_journal(progress))
    if experiment.tune_state or any(attempt.baseline for attempt in experiment.record.attempts):
        journaled = {(failure.trial, failure.text) for failure in failures}
        # A repair moves error.txt aside, and Tune may upload its own copy again, so files repeat each other.
        for failure in dict.fromkeys(_from_files(experiment)):
            if (failure.trial, failure.text) not in journaled:
                failures.append(failure)
    return failures


def _from_journal(progress: Progress) -> Iterator[Occurrence]:
    latest = progress.experiment.latest
    saved = progress.experiment.tune_state
    current = latest.number if latest and (saved is None or saved.name == latest.state_file) else None
    for trial in progress.experiment.trials.keys() & progress.journaled.trials.keys():
        for attempt, failure in progress.journaled.trials[trial].failures:
            if failure.time:  # the others are copies of error.txt, made when the trial was taken over
                yield Occurrence(trial, attempt, failure.time, attempt == current, failure.text.strip())


def _from_files(experiment: Experiment) -> Iterator[Occurrence]:
    """Yield the failures in each trial's error.txt, and in the copies that repairs have set aside."""
    began = _iso(session_of(experiment.tune_state.name)) if experiment.tune_state else None
    replaced = f"{RECORD}/experiment-{experiment.record.generation}/replaced/"
    trials = {f"{trial.folder}/error.txt": trial for trial in experiment.trials.values()}
    for path in experiment.files:
        original_path = path.split("/", 4)[-1] if path.startswith(replaced) else path
        if trial := trials.get(original_path):
            blocks = _blocks((experiment.folder.read(path) or b"").decode(errors="replace"))
            for time, text in blocks:
                # Tune's times are whole seconds, so one attempt can fail in the second that the next begins.
                is_final = trial.has_failed and (time, text) == blocks[-1]
                is_current = began is not None and (time > began or (time == began and is_final))
                yield Occurrence(trial.id, None, time, is_current, text)


def _blocks(content: str) -> list[tuple[str, str]]:
    """Return the time and the text of each failure that Tune has appended to an error.txt."""
    parts = ["", *_HEADING.split(content)]
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [(_iso(time), text.strip()) for time, text in pairs if text.strip()]


def _iso(tunes_time: str) -> str:
    return _TUNES_TIME.sub(r"\1T\2:\3:\4", tunes_time)

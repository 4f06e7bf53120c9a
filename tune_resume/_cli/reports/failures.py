"""Every failure of an experiment, dated and grouped by its cause."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from tune_resume._cli.reports.progress import Progress
from tune_resume._cli.reports.remedies import remedy_for
from tune_resume._common.tracebacks import Frame, cause_of
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.tune_state import session_of
from tune_resume._record.record import RECORD

_HEADING = re.compile(r"^Failure # \d+ \(occurred at (.*)\)\r?$", re.M)
_TUNES_TIME = re.compile(r"(\d{4}-\d\d-\d\d)_(\d\d)-(\d\d)-(\d\d)")


@dataclass(frozen=True)
class Occurrence:
    """One failure of one trial."""

    trial: str
    attempt: int | None  # None if only Tune saw it
    time: str  # ISO 8601; without a zone where it is Tune's local time
    is_current: bool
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
    still_failed: list[str]  # the trials for which this was the last word
    attempts: list[int]
    first: str
    last: str


def failure_groups(progress: Progress, files: Collection[str], origins: Sequence[str]) -> list[FailureGroup]:
    """Group the failures by cause: this attempt's first, and among them the most frequent first."""
    occurrences = sorted(_occurrences(progress, files), key=lambda o: (o.is_current, o.attempt or 0, o.time))
    last_words = {o.trial: o for o in occurrences if progress.experiment.trials[o.trial].has_failed}
    by_cause: dict[object, list[Occurrence]] = defaultdict(list)
    for occurrence in occurrences:
        by_cause[occurrence.is_current, cause_of(occurrence.text, origins).key].append(occurrence)
    groups = []
    for members in sorted(by_cause.values(), key=lambda members: (not members[0].is_current, -len(members))):
        newest = members[-1]
        cause = cause_of(newest.text, origins)
        groups.append(
            FailureGroup(
                when="this attempt" if newest.is_current else "earlier",
                exception=cause.exception,
                raised_as=cause.raised_as,
                frame=cause.frame,
                remedy=remedy_for(newest.text),
                count=len(members),
                trials=sorted({o.trial for o in members}),
                still_failed=sorted(o.trial for o in members if last_words.get(o.trial) is o),
                attempts=sorted({o.attempt for o in members if o.attempt}),
                first=members[0].time,
                last=newest.time,
            )
        )
    return groups


def _occurrences(progress: Progress, files: Collection[str]) -> Iterator[Occurrence]:
    journaled = list(_from_journal(progress))
    yield from journaled
    experiment = progress.experiment
    if not experiment.tune_state and not any(attempt.baseline for attempt in experiment.record.attempts):
        return  # the journal has seen everything
    known = {(o.trial, o.text) for o in journaled}
    # A repair moves error.txt aside, and Tune may upload its own copy again, so files repeat each other.
    yield from dict.fromkeys(o for o in _from_files(experiment, files) if (o.trial, o.text) not in known)


def _from_journal(progress: Progress) -> Iterator[Occurrence]:
    latest, saved = progress.experiment.latest, progress.experiment.tune_state
    current = latest.number if latest and (saved is None or saved.name == latest.state_file) else None
    for trial in progress.experiment.trials.keys() & progress.journaled.trials.keys():
        for attempt, failure in progress.journaled.trials[trial].failures:
            if failure.time:  # the others are copies of error.txt, made when the trial was taken over
                yield Occurrence(trial, attempt, failure.time, attempt == current, failure.text.strip())


def _from_files(experiment: Experiment, files: Collection[str]) -> Iterator[Occurrence]:
    record, saved = experiment.record, experiment.tune_state
    began = _iso(session_of(saved.name)) if saved else None
    replaced = f"{RECORD}/experiment-{record.generation}/replaced/"
    trials = {f"{trial.folder}/error.txt": trial for trial in experiment.trials.values()}
    for path in files:
        if trial := trials.get(path.split("/", 4)[-1] if path.startswith(replaced) else path):
            blocks = _blocks((experiment.folder.read(path) or b"").decode(errors="replace"))
            for time, text in blocks:
                # Tune's times are whole seconds, so one attempt can fail in the second that the next begins.
                is_last_word = trial.has_failed and (time, text) == blocks[-1]
                is_current = began is not None and (time > began or (time == began and is_last_word))
                yield Occurrence(trial.id, None, time, is_current, text)


def _blocks(content: str) -> list[tuple[str, str]]:
    """Return the time and the text of each failure that Tune has appended to an error.txt."""
    parts = ["", *_HEADING.split(content)]
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [(_iso(time), text.strip()) for time, text in pairs if text.strip()]


def _iso(tunes_time: str) -> str:
    return _TUNES_TIME.sub(r"\1T\2:\3:\4", tunes_time)

"""One trial in a summary: an outline that every reader parses, and details that wait until they are used."""

import dataclasses
import json
from collections import ChainMap
from collections.abc import Callable
from typing import Any

from tune_resume._experiment.rows import Run, StoredRows, runs_of
from tune_resume._experiment.trial import TrialState, TrialStatus
from tune_resume._experiment.trial_status import trial_status_of
from tune_resume._record import events
from tune_resume._record.compression import compressed, decompressed
from tune_resume._record.events import ResultReported
from tune_resume._record.folder import LARGEST_READ

_OUTLINE = ("id", "folder", "ordinal", "status", "reason", "was_rewound", "repeats", "cached_status")
_DETAILS = tuple(field.name for field in dataclasses.fields(TrialState) if field.name not in _OUTLINE)
_POINT = tuple(field.name for field in dataclasses.fields(events.Point))


class SummarizedTrial(TrialState):
    """A trial that is read from its `details` when anything beyond its outline is first asked for."""

    __slots__ = ("_config_event", "_event_at", "details")
    _config_event: tuple[int, ResultReported]  # the last that was needed, with its place

    def __init__(self, outline: list[Any], details: memoryview, at: Callable[[int], ResultReported]) -> None:
        self.id, self.folder, self.ordinal, self.status, self.reason, self.was_rewound, *rest = outline
        self.repeats = {attempt: events.StepRepeated(*fields) for attempt, fields in rest[0]}
        self.cached_status = rest[1] and TrialStatus(*rest[1])
        self.details: memoryview | None = details  # None once they are read, since they may then change
        self._event_at = at

    def __getattr__(self, name: str) -> Any:
        if name not in _DETAILS:
            raise AttributeError(name)
        self._read_details()
        return object.__getattribute__(self, name)

    def apply(self, event: events.TrialEvent, clock: int, attempt: int) -> None:
        self._read_details()
        super().apply(event, clock, attempt)

    def _read_details(self) -> None:
        if self.details is None:
            return
        stored, self.details = json.loads(decompressed(self.details, LARGEST_READ)), None
        self._config_event = 0, ResultReported(self.id, 0, {}, False)
        configs, cut = stored["configs"], dict(self._rows(stored["cut"]))
        by_place = {row.place: row for row in cut.values()}  # a row can be both cut and undone
        stored |= {
            "points": [events.Point(n, tag, configs[at], *rest) for n, tag, at, *rest in stored["points"]],
            "rows": ChainMap({}, self._rows(stored["rows"])),  # type: ignore[arg-type]
            "cut": cut,
            "undone": [by_place.get(row.place, row) for row in self._rows(stored["undone"]).values()],
            "failures": [(attempt, events.TrialFailed(*fields)) for attempt, fields in stored["failures"]],
            "exact_metrics": dict(stored["exact_metrics"]),
            "result_keys": set(stored["result_keys"]),
            "log_ends": {name: tuple(end) for name, end in stored["log_ends"].items()},
        }
        for name in _DETAILS:
            setattr(self, name, stored[name])

    def _rows(self, runs: list[list[Any]]) -> StoredRows:
        return StoredRows((Run(*run) for run in runs), self._events_of_row)

    def _events_of_row(self, place: int, config_place: int) -> tuple[ResultReported, ResultReported]:
        if not config_place:
            return self._event_at(place), ResultReported(self.id, 0, {"config": self.config}, False)
        if self._config_event[0] != config_place:  # it may be many files back
            self._config_event = config_place, self._event_at(config_place)
        return self._event_at(place), self._config_event[1]


def summary_of(trial: TrialState, metric: str | None) -> tuple[list[object], bytes | memoryview]:
    """Return a trial's outline and its details."""
    # That of a running trial would be outdated by its next row.
    cached_status = (
        trial_status_of(trial, metric) if trial.status != events.RUNNING and trial.is_whole_enough else None
    )
    repeats = [(attempt, dataclasses.astuple(event)) for attempt, event in trial.repeats.items()]
    outline = [*(getattr(trial, name) for name in _OUTLINE[:-2]), repeats, cached_status]
    if isinstance(trial, SummarizedTrial) and trial.details is not None:
        return outline, trial.details
    configs: dict[str, int] = {}  # each point has a pickle of the config, and nearly all have the same
    points = [[getattr(point, name) for name in _POINT] for point in trial.points]
    for point in points:
        point[2] = configs.setdefault(point[2], len(configs))
    details = {name: getattr(trial, name) for name in _DETAILS} | {
        "configs": list(configs),
        "points": points,
        "rows": runs_of(trial.rows.items()),
        "cut": runs_of(trial.cut.items()),
        "undone": runs_of(enumerate(trial.undone)),
        "failures": [(attempt, dataclasses.astuple(event)) for attempt, event in trial.failures],
        "exact_metrics": list(trial.exact_metrics.items()),
        "result_keys": sorted(trial.result_keys),
    }
    return outline, compressed(json.dumps(details, separators=(",", ":")).encode())

"""Turns a trial's history up to a point into the events of a fork's baseline, and into its result.json."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tune_resume._experiment.rows import Row
from tune_resume._experiment.trial import TrialState
from tune_resume._record import events
from tune_resume._record.events import Event, Point


def baseline_of(trial: TrialState, points: Sequence[Point], checksums: Mapping[str, dict[str, int]]) -> bytes:
    """Return the events of a trial that has only these points, of which the last is its end."""
    identity = trial.id, trial.name, trial.folder, 0
    start, *saved = (
        events.PointReached(*identity, point, exact=trial.exact_metrics.get(point.serial)) for point in points
    )

    rows = _rows_up_to(trial, points[-1])
    config = rows[max(rows)].values.get("config") if rows else None  # PBT may have changed it since
    if isinstance(config, dict):
        config = {key: config.get(key, value) for key, value in trial.config.items()}

    happened: list[Event] = [
        replace(start, config=config or trial.config, bracket=trial.bracket),
        *_results(trial.id, rows),
        *(replace(event, checksums=checksums.get(str(event.point.checkpoint))) for event in saved),
    ]
    if trial.ends_at(points[-1]):
        # With no other trial to lose against, a new stopping rule may let it go on.
        reason = events.BY_RULE if trial.reason == events.BY_SCHEDULER else trial.reason
        happened.append(events.StatusChanged(trial.id, trial.status, reason, trial.pickled_result))
    return json.dumps(list(map(events.to_json, happened))).encode()


def result_log(trial: TrialState, end: Point) -> bytes:
    """Return the lines of result.json. Tune's other logs need Ray, so the first resume writes them."""
    return "".join(json.dumps(row.values) + "\n" for row in _rows_up_to(trial, end).values()).encode()


def _rows_up_to(trial: TrialState, end: Point) -> dict[int, Row]:
    """Return the rows before a point. The last is not marked as done if the trial goes on from there."""
    rows = {position: row for position, row in sorted(trial.rows.items()) if position < end.rows}
    if rows and not trial.ends_at(end):
        last = rows[max(rows)]
        if last.is_done:
            values = last.values | {"done": False}
            rows[max(rows)] = Row(last.clock, values, last.judged, last.exact, last.exact_config)
    return rows


def _results(trial: str, rows: Mapping[int, Row]) -> Iterator[Event]:
    for position, row in rows.items():
        before = rows.get(position - 1)
        config = row.values.get("config")
        is_same = bool(before and config and config is before.values.get("config"))
        values = row.values | {"config": None} if is_same else row.values
        exact_config = "" if is_same else row.exact_config
        yield events.ResultReported(trial, position, values, row.judged, is_same, row.exact, exact_config)

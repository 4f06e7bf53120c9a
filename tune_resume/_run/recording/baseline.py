"""This module turns trials that only Tune knows into the events that a journal would hold of them.

Those events are the baseline of an experiment that had no record, or that Ray's own restore has resumed.
"""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ray.tune.schedulers import FIFOScheduler
from ray.tune.utils import flatten_dict

from tune_resume._checkpoints.inspection import by_folder
from tune_resume._checkpoints.iterations import iteration_of, named_in
from tune_resume._checkpoints.names import folder_name, index_of
from tune_resume._checkpoints.set_aside import last_kept_in_place
from tune_resume._experiment.catch_up import identity_of
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.rows import Row, read_rows
from tune_resume._experiment.trial import TrialState
from tune_resume._pickles.configs import ConfigPickler
from tune_resume._ray.protocols import Trial
from tune_resume._ray.trials import folder_of, relative_path, tracked_checkpoints
from tune_resume._record import events
from tune_resume._record.events import BY_ITSELF, BY_RULE, BY_SCHEDULER, ERROR, TERMINATED, Event, Point
from tune_resume._record.folder import Folder
from tune_resume._results.encoding import as_json, without_config
from tune_resume._run.recorder import point_reached, status_changed


def store_baseline(
    experiment: Experiment,
    trials: Sequence[Trial],
    configs: ConfigPickler,
    scheduler: object,
    look_ahead: bool,
) -> str:
    """Make Tune's trials the experiment's, and return the hash of the blob that holds them as events.

    With `look_ahead`, checkpoints that are newer than Tune's state count, if they are surely whole.
    """
    files = by_folder(experiment.folder.sizes())
    has_scheduler = type(scheduler) is not FIFOScheduler
    starts = []
    rows: list[events.ResultReported] = []
    ends: list[Event] = []
    for ordinal, trial in enumerate(sorted(trials, key=_number_of)):
        trial.relative_logdir = folder_of(trial)
        folder = experiment.folder / trial.relative_logdir
        known = experiment.trials.get(trial.trial_id)
        history = _history(read_rows(folder), known.history if known else [], look_ahead)
        found = _TunesTrial(trial, folder, history, files, has_scheduler)

        start = Point(0, trial.experiment_tag, configs.dumps(trial))
        branch = known.branch if known else 0
        starts.append(replace(point_reached(trial, ordinal, start), config=trial.config, branch=branch))
        rows += found.results()

        points = list(found.points(start, look_ahead))
        ends += [point_reached(trial, ordinal, point) for point in points]
        if known and trial.status != ERROR and _has_failed_after(known, points):
            ends.append(replace(known.failures[-1][1], time="", node_lost=False))
        ends += found.ending()

    rows.sort(key=lambda event: event.values.get("timestamp") or 0)
    text = as_json([events.to_json(event) for event in (*starts, *rows, *ends)])
    digest = experiment.record.blobs.add(text.encode())
    experiment.rebase(digest, experiment.record.next_number())
    return digest


def _history(logged: list[dict[str, object]], journaled: list[Row], look_ahead: bool) -> list[Row]:
    """Return the log's rows, in their own types where the journal has them, and those not yet uploaded."""
    positions = {identity_of(row.values): position for position, row in enumerate(journaled)}
    rows = []
    position: int | None = -1
    for line in logged:
        position = positions.get(identity_of(line))
        rows.append(Row(0, line, False) if position is None else journaled[position])
    if look_ahead and position is not None:
        rows += journaled[position + 1 :]
    return rows


def _has_failed_after(known: TrialState, points: Sequence[Point]) -> bool:
    """Tell whether the journal has a failure after these points. Tune forgets one as it retries the trial."""
    return known.failed_since_checkpoint and all(point.index <= known.highest_index for point in points)


def _number_of(trial: Trial) -> int:
    match = re.match(r"\d+", trial.experiment_tag or "")
    return int(match[0]) if match else 0


@dataclass(frozen=True)
class _TunesTrial:
    """One of Tune's trials, with what its folder holds."""

    trial: Trial
    folder: Folder
    rows: list[Row]
    files: Mapping[str, Mapping[str, int]]  # of every trial, as PBT borrows checkpoints
    has_scheduler: bool

    @functools.cached_property
    def history(self) -> list[dict[str, Any]]:
        return [row.values for row in self.rows]

    def results(self) -> Iterator[events.ResultReported]:
        by_scheduler = self._why_it_ended() == BY_SCHEDULER
        for position, row in enumerate(self.rows):
            judged = by_scheduler or not row.values.get("done")
            yield events.ResultReported(
                self.trial.trial_id, position, row.values, judged, False, row.exact, row.exact_config
            )

    def ending(self) -> Iterator[Event]:
        if self.trial.status == ERROR:
            text = (self.folder.read("error.txt") or b"").decode(errors="replace")
            yield events.TrialFailed(self.trial.trial_id, "", text)
        yield status_changed(self.trial, self._why_it_ended())
        yield events.LogsWritten(self.trial.trial_id, {})  # its logs are all that we know, so they are whole

    def points(self, start: Point, look_ahead: bool) -> Iterator[Point]:
        """Yield a point for each checkpoint. One that PBT has borrowed from another trial comes last."""
        metrics = {}  # by the checkpoint's path
        latest = ""
        for save in tracked_checkpoints(self.trial):
            if save.checkpoint:
                latest = relative_path(save.checkpoint)
                metrics[latest] = save.metrics
        borrowed = "" if latest.startswith(f"{self.folder.name}/") else latest
        if look_ahead and not borrowed and self.trial.status != TERMINATED:
            metrics = self._named_in_rows() | self._saved_by_frequency(latest) | metrics

        last_rows = {row.get("training_iteration"): count for count, row in enumerate(self.history, 1)}
        for serial, path in enumerate(sorted(metrics, key=lambda path: (path == borrowed, path)), 1):
            iteration = metrics[path].get("training_iteration", 0)
            is_own = path != borrowed
            yield Point(
                serial,
                start.tag,
                start.pickled_config,
                path,
                self._files_of(path) or {"(deleted)": 0},
                index_of(path) if is_own else self.trial.storage.current_checkpoint_index,
                last_rows.get(iteration, len(self.rows)) if is_own else len(self.rows),
                iteration,
                without_config(metrics[path]),
            )

    def _named_in_rows(self) -> dict[str, dict[str, object]]:
        """Return the checkpoints that a function's rows name, which they do only once those are whole."""
        return {self._path_of(index): dict(row) for index, row in named_in(self.history).items()}

    def _saved_by_frequency(self, latest: str) -> dict[str, dict[str, object]]:
        """Return a class's whole checkpoints: a later one is begun, or the one before has been deleted."""
        if self.has_scheduler or self.trial.restore_path:
            return {}
        files = self.files[self.folder.name]
        newest = index_of(latest)
        result = self.trial.latest_checkpoint_result
        known = {newest: result.metrics.get("training_iteration", 0)} if latest and result else {}
        present = {index_of(name.partition("/")[0]) for name in files}
        last_kept = last_kept_in_place(files)
        rows = {row.get("training_iteration"): row for row in self.history}

        found = {}
        for index in present:
            is_whole = index + 1 in present or (index > 0 and index - 1 not in present)
            iteration = iteration_of(index, known, self.trial.checkpoint_freq, last_kept)
            if index > newest and is_whole and iteration:
                found[self._path_of(index)] = rows.get(iteration, {"training_iteration": iteration})
        return found

    def _path_of(self, index: int) -> str:
        return f"{self.folder.name}/{folder_name(index)}"

    def _files_of(self, path: str) -> dict[str, int]:
        owner, _, name = path.partition("/")
        files = self.files[owner].items()
        return {file[len(name) + 1 :]: size for file, size in files if file.startswith(f"{name}/")}

    def _why_it_ended(self) -> str | None:
        if self.trial.status != TERMINATED:
            return None
        result = flatten_dict(self.trial.run_metadata.last_result)
        rule = self.trial.stopping_criterion
        if any(key in result and result[key] >= limit for key, limit in rule.items()):
            return BY_RULE
        if not self.history or not self.history[-1].get("done"):  # a function returned
            return BY_ITSELF
        if self.has_scheduler:
            return BY_SCHEDULER
        return BY_ITSELF if rule else BY_RULE

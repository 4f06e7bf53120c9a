"""Adds the results and checkpoints that a trial's folder has and the journal lacks.

The journal is behind where it is damaged, and in a copy of the experiment that was made while it ran.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from tune_resume._checkpoints.inspection import by_folder, is_complete
from tune_resume._checkpoints.iterations import iteration_of, named_in
from tune_resume._checkpoints.names import folder_name, index_of
from tune_resume._checkpoints.set_aside import last_kept_in_place
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.rows import read_rows
from tune_resume._experiment.trial import TrialState
from tune_resume._record import events
from tune_resume._record.attempt import Attempt, RunSummary
from tune_resume._record.events import Event, Point

_SIZE_TOLERANCE = 0.9  # a checkpoint that is smaller than this share of the one before may be cut short


def catch_up(experiment: Experiment) -> None:
    """Add the rows and checkpoints that would be lost, and keep their events for a resume to journal."""
    folders = by_folder(experiment.files)
    last = experiment.latest or Attempt()
    notes = experiment.notes_on_files

    def add(new: Iterator[Event]) -> None:
        found = list(new)  # all of them first, since each changes the trial
        experiment.apply(found, last.number)
        experiment.caught_up += found

    for trial in experiment.in_order():
        files = folders[trial.folder]
        has_ended = trial.was_concluded or trial.has_finished
        lacks_checkpoint = not has_ended and not is_complete(trial.points[-1], experiment.files)

        if "result.json" in files and (lacks_checkpoint or experiment.lost_entries or trial.missing_rows):
            add(_logged_rows(trial, read_rows(experiment.folder / trial.folder)))

        if lacks_checkpoint:
            later = _UnjournaledCheckpoints(trial, files, last.run)
            if point := later.newest_whole():
                add(_events_for(trial, point, last.run.iteration_limit))
                notes.append(
                    f"The journal is behind the folder of trial {trial.name}, as in a copy of a running "
                    f"experiment. {point.checkpoint} looks whole, though nothing proves it, "
                    f"and is taken for iteration {point.iteration}."
                )
            elif unusable := later.beyond_next():
                notes.append(
                    f"Tune cannot restore trial {trial.name} from {unusable}: the journal does not have it, "
                    "and the files do not show that it is whole and which iteration it holds."
                )

        if trial.missing_rows:
            notes.append(
                f"The history of trial {trial.name} lacks {trial.missing_rows} rows that no file holds."
            )


def identity_of(row: Mapping[str, object]) -> str:
    """Return what tells one result of a trial from its others, and from the same step in another attempt."""
    return repr([row.get(key) for key in ("training_iteration", "timestamp", "time_total_s")])


def _logged_rows(trial: TrialState, lines: list[dict[str, object]]) -> Iterator[Event]:
    """Yield the lines of result.json that fall into a gap of the journal, or after its end."""
    positions = {identity_of(row.values): position for position, row in trial.rows.items()}
    rolled_back = {identity_of(row.values) for row in trial.cut.values()}
    position = -1
    for line in lines:
        identity = identity_of(line)
        position = positions.get(identity, position + 1)
        if position not in trial.rows and line.get("trial_id") == trial.id and identity not in rolled_back:
            yield events.ResultReported(trial.id, position, line, judged=not line.get("done"), from_log=True)


def _events_for(trial: TrialState, point: Point, iteration_limit: int) -> Iterator[Event]:
    """Yield the events that give a trial an unjournaled checkpoint, and end it if its last row is done."""
    yield events.PointReached(trial.id, trial.name, trial.folder, trial.ordinal, point, checksums={})
    if trial.last_row.is_done:
        is_at_limit = iteration_limit and trial.iteration >= iteration_limit
        reason = events.BY_RULE if is_at_limit else events.BY_SCHEDULER
        yield events.StatusChanged(trial.id, events.TERMINATED, reason)


class _UnjournaledCheckpoints:
    """A trial's checkpoint folders that the journal does not have, and that no repair has set aside."""

    def __init__(self, trial: TrialState, files: Mapping[str, int], run: RunSummary) -> None:
        self._trial = trial
        self._run = run
        self._last_kept = last_kept_in_place(files)
        self._highest = max(trial.highest_index, self._last_kept)

        self._folders: dict[int, dict[str, int]] = defaultdict(dict)  # index -> file -> size
        for path, size in files.items():
            folder, _, name = path.partition("/")
            if name and index_of(folder) > self._highest:
                self._folders[index_of(folder)][name] = size

        # The iterations of the checkpoints that a function's rows name, by their indexes.
        named = named_in(row.values for row in trial.rows.values())
        self._named = {index: int(row.get("training_iteration", 0)) for index, row in named.items()}

    def newest_whole(self) -> Point | None:
        """Return the point of the newest folder that looks whole and whose iteration can be told."""
        iterations = {index: iteration for index in self._folders if (iteration := self._iteration_of(index))}
        if not iterations or not self._is_ahead(min(iterations.values())):
            return None

        usable = list(filter(self._looks_whole, iterations))
        # A step from the last iteration would be one too many, unless the rows show that the trial has ended.
        if self._run.iteration_limit and not self._trial.last_row.is_done:
            usable = [index for index in usable if iterations[index] < self._run.iteration_limit]
        if not usable:
            return None
        index = max(usable, key=lambda index: (index in self._named, index))  # a row's word is more certain
        return self._point(index, iterations[index])

    def beyond_next(self) -> str | None:
        """Return the newest folder, if it is beyond the one that a kill can catch before it is journaled."""
        index = max(self._folders, default=-1)
        return self._path_of(index) if index > self._highest + 1 else None

    def _path_of(self, index: int) -> str:
        return f"{self._trial.folder}/{folder_name(index)}"

    def _is_ahead(self, first_iteration: int) -> bool:
        """Tell whether this is more than a kill leaves: one folder, before the trial's next step."""
        has_gone_on = self._trial.iteration > first_iteration
        return has_gone_on or self._trial.points[-1].checkpoint is not None or self.beyond_next() is not None

    def _iteration_of(self, index: int) -> int | None:
        trial = self._trial
        known = {point.index: point.iteration for point in trial.points if point.checkpoint} | self._named
        iteration = iteration_of(index, known, self._frequency(known), self._last_kept)
        if iteration and trial.last_row.is_done:  # the last save comes at the end
            return min(iteration, trial.iteration)
        return iteration

    def _frequency(self, known: Mapping[int, int]) -> int:
        """Return how many iterations apart the checkpoints are, or 0 if the known ones are irregular."""
        asked = self._run.checkpoint_frequency
        if self._last_kept >= 0:  # the numbers have a gap, so only the newest tells
            newest = known[max(known)] if known else 0
            return asked if asked and newest % asked == 0 else 0
        strides = {iteration / (index + 1) for index, iteration in known.items() if index >= 0}
        stride = strides.pop() if strides else asked
        return int(stride) if not strides and stride % 1 == 0 else 0

    def _looks_whole(self, index: int) -> bool:
        """Tell whether a folder has as many files as the checkpoint before it, and nearly as many bytes."""
        journaled = [point.files for point in self._trial.points if point.files]
        unjournaled = [files for other, files in sorted(self._folders.items()) if other < index]
        earlier = journaled or unjournaled
        # The sizes of the files that are not empty.
        expected = list(filter(None, earlier[-1].values())) if earlier else []
        found = list(filter(None, self._folders[index].values()))
        return len(found) >= max(len(expected), 1) and sum(found) >= _SIZE_TOLERANCE * sum(expected)

    def _point(self, index: int, iteration: int) -> Point:
        trial = self._trial
        positions = [
            at for at, row in trial.rows.items() if row.values.get("training_iteration") == iteration
        ]
        lost_rows = max(iteration - trial.iteration, 0)
        rows = max(positions) + 1 if positions else trial.next_position + lost_rows
        before = trial.points[-1]
        saved = self._path_of(index), self._folders[index], index, rows, iteration
        return Point(before.serial + 1, before.tag, before.pickled_config, *saved)

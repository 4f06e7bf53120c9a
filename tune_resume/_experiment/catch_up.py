"""What a trial's own folder knows and the journal does not.

That happens where the journal is damaged, and in a copy of the experiment that was made while it ran.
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
from tune_resume._record.attempt import Attempt
from tune_resume._record.events import BY_RULE, BY_SCHEDULER, TERMINATED, Event, Point

_SIZE_TOLERANCE = 0.9  # a checkpoint that is smaller than this share of the one before may be cut short
Listing = Mapping[str, int]


def catch_up(experiment: Experiment) -> None:
    """Add the rows and checkpoints that would be lost, and keep them for a resume to journal."""
    files = experiment.files
    notes = experiment.notes_on_files
    folders, last = by_folder(files), experiment.latest or Attempt()

    def add(new: Iterator[Event]) -> None:
        found = list(new)  # all of them first, since each changes the trial
        experiment.apply(found, last.number)
        experiment.caught_up += found

    for trial in experiment.in_order():
        is_stranded = not (trial.was_concluded or trial.has_finished or is_complete(trial.points[-1], files))
        if "result.json" in folders[trial.folder] and (
            is_stranded or experiment.lost_entries or trial.missing_rows
        ):
            add(_logged_rows(trial, read_rows(experiment.folder / trial.folder)))
        later = _UnjournaledCheckpoints(trial, folders[trial.folder], last) if is_stranded else None
        if later and (point := later.newest_whole()):
            add(_adopting(trial, point, last))
            notes.append(
                f"The journal is behind the folder of trial {trial.name}, as in a copy of a running "
                f"experiment. {point.checkpoint} looks whole, though nothing proves it, "
                f"and is taken for iteration {point.iteration}."
            )
        elif later and (unusable := later.beyond_next()):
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
    positions, position = {identity_of(row.values): at for at, row in trial.rows.items()}, -1
    rolled_back = {identity_of(row.values) for row in trial.cut.values()}
    for line in lines:
        position = positions.get(identity_of(line), position + 1)
        if (
            position not in trial.rows
            and line.get("trial_id") == trial.id
            and identity_of(line) not in rolled_back
        ):
            yield events.ResultReported(trial.id, position, line, judged=not line.get("done"), from_log=True)


class _UnjournaledCheckpoints:
    """A trial's checkpoint folders that the journal has never heard of, and that no repair has set aside."""

    def __init__(self, trial: TrialState, own: Listing, last: Attempt) -> None:
        self._trial, self._last, self._last_kept = trial, last, last_kept_in_place(own)
        self._highest = max(trial.highest_index, self._last_kept)
        self._folders: dict[int, dict[str, int]] = defaultdict(dict)
        for path, size in own.items():
            folder, _, name = path.partition("/")
            if name and index_of(folder) > self._highest:
                self._folders[index_of(folder)][name] = size
        named = named_in(row.values for row in trial.rows.values())
        self._named = {index: int(row.get("training_iteration", 0)) for index, row in named.items()}

    def newest_whole(self) -> Point | None:
        iterations = {index: at for index in self._folders if (at := self._iteration_of(index))}
        if not iterations or not self._is_ahead(iterations):
            return None
        # A step from the last iteration would be one too many, unless the rows show that the trial has ended.
        limit = None if self._trial.last_row.values.get("done") else self._last.run.iteration_limit
        usable = (n for n, at in iterations.items() if self._looks_whole(n) and not (limit and at >= limit))
        index = max(usable, key=lambda index: (index in self._named, index), default=None)
        return None if index is None else self._point(index, iterations[index])

    def beyond_next(self) -> str | None:
        """Return the newest folder, if it is beyond the one that a kill can catch before it is journaled."""
        index = max(self._folders, default=-1)
        return self._path_of(index) if index > self._highest + 1 else None

    def _path_of(self, index: int) -> str:
        return f"{self._trial.folder}/{folder_name(index)}"

    def _is_ahead(self, iterations: Mapping[int, int]) -> bool:
        """Tell whether this is more than a kill leaves: one folder, before the trial's next step."""
        has_gone_on = self._trial.iteration > min(iterations.values())
        return has_gone_on or self._trial.points[-1].checkpoint is not None or self.beyond_next() is not None

    def _iteration_of(self, index: int) -> int | None:
        known = {point.index: point.iteration for point in self._trial.points if point.checkpoint}
        known |= self._named
        iteration = iteration_of(index, known, self._frequency(known), self._last_kept)
        if iteration and self._trial.last_row.values.get("done"):  # the last save comes at the end
            return min(iteration, self._trial.iteration)
        return iteration

    def _frequency(self, known: Mapping[int, int]) -> int:
        """Return how many iterations apart the checkpoints are, or 0 if the known ones are irregular."""
        asked = self._last.run.checkpoint_frequency
        if self._last_kept >= 0:  # the numbers have a gap, so only the newest tells
            return asked if asked and known.get(max(known, default=-1), 0) % asked == 0 else 0
        strides = {iteration / (index + 1) for index, iteration in known.items() if index >= 0} or {asked}
        stride = strides.pop()
        return int(stride) if not strides and stride % 1 == 0 else 0

    def _looks_whole(self, index: int) -> bool:
        journaled = [point.files for point in self._trial.points if point.files]
        earlier = [files for at, files in sorted(self._folders.items()) if at < index]
        model, own = (journaled or earlier or [{}])[-1], self._folders[index]
        counts = [sum(size > 0 for size in files.values()) for files in (own, model)]
        return counts[0] >= max(counts[1], 1) and sum(own.values()) >= _SIZE_TOLERANCE * sum(model.values())

    def _point(self, index: int, iteration: int) -> Point:
        trial, before = self._trial, self._trial.points[-1]
        at = [p for p, row in trial.rows.items() if row.values.get("training_iteration") == iteration]
        rows = max(at) + 1 if at else max(trial.rows, default=-1) + 1 + max(iteration - trial.iteration, 0)
        saved = self._path_of(index), self._folders[index], index, rows, iteration
        return Point(before.serial + 1, before.tag, before.pickled_config, *saved)


def _adopting(trial: TrialState, point: Point, last: Attempt) -> Iterator[Event]:
    yield events.PointReached(trial.id, trial.name, trial.folder, trial.ordinal, point, checksums={})
    if trial.last_row.values.get("done"):
        limit = last.run.iteration_limit
        reason = BY_RULE if limit and trial.iteration >= limit else BY_SCHEDULER
        yield events.StatusChanged(trial.id, TERMINATED, reason)
